"""The solver of the two-player game.

Between deals no card is hidden, so each of the `states` there has one value, and a `deal` is a
small zero-sum game whose `payoffs` are the values of the next deal's states. Its `tree` merges the
ranks that are interchangeable, `cfr` solves it, and `backward` computes the values of all states
from the last deal to the first. Every value is seat 0's win share. The states, the
tree and the induction support any number of players, for the package `best_response`.

Only `limits`, `patterns` and `shapes` can be imported without loading Numba.
"""
