"""Play one batch of decks with the entrants in each seating."""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from time import perf_counter
from typing import NamedTuple

import numpy as np

from steal_pile_env import Games, IllegalActionError, Policy, Rules
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.utils import Array

from ..policies.errors import ErrorContextWrapper, add_illegal_action_context
from ..utils.replies import count_replies

Entrant = tuple[str, Policy]  # the display name and the policy


class MatchResult(NamedTuple):
    """The outcome of one batch of decks in one seating."""

    seating: tuple[int, ...]  # the entrant index of each seat
    games: Games
    seconds: list[float]  # the time spent in each seat's policy
    reply_counts: list[Counter[str]]  # for each seat; empty unless it has a text policy


class _MeasuredPolicy(ErrorContextWrapper):
    """Adds each call's time and replies to `seconds` and `reply_counts`."""

    def __init__(self, name: str, policy: Policy, rules: Rules) -> None:
        super().__init__(name, policy, rules)
        self.seconds, self.reply_counts = 0.0, Counter[str]()

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        with count_replies(self.reply_counts):
            start_time = perf_counter()
            actions = super().__call__(observation, mask, rng)
            self.seconds += perf_counter() - start_time
        return actions


def create_lineup(rules: Rules, entrant_by_team: Sequence[int]) -> tuple[int, ...]:
    """Return the sorted entrant indices, one per seat, when each team is a single entrant."""
    return tuple(sorted(entrant_by_team[team] for team in rules.team_indices))


def list_seatings(rules: Rules, lineup: Sequence[int]) -> list[tuple[int, ...]]:
    """Return each distinct seating of `lineup` in which its last entrant occupies an entire team.

    Rotations are not enough, because a player's result depends on who moves before it.
    """
    last_entrant = lineup[-1]
    return [
        seating
        for seating in sorted(set(permutations(lineup)))
        if all(
            seating[seat] == last_entrant
            for seat in rules.get_team_seats(seating.index(last_entrant))
        )
    ]


def create_dealt_games(
    rules: Rules, num_games: int, seed_sequence: np.random.SeedSequence
) -> Games:
    games = Games(rules, num_games, seed_sequence)
    games.reset()
    return games


def concatenate_games(batches: list[Games]) -> Games:
    """Merge newly reset batches into one, which uses the first batch's `rng`."""
    first_batch, *other_batches = batches
    if not other_batches:
        return first_batch
    games = Games(first_batch.rules, sum(batch.num_games for batch in batches), first_batch.rng)
    games.reset_unchecked(np.vstack([batch.decks for batch in batches if batch.decks is not None]))
    return games


def play_match(
    dealt_games: Games, entrants: Sequence[Entrant], seating: tuple[int, ...]
) -> MatchResult:
    """Play a copy of `dealt_games` to termination, with `entrants[seating[i]]` in seat `i`."""
    games = dealt_games.copy()
    # Common random numbers: a seat gets the same stream in every seating, which reduces the
    # variance of the difference between similar policies.
    rngs = [np.random.default_rng(seed) for seed in games.rng.integers(2**63, size=len(seating))]
    runner = PolicyRunner(
        games, [_MeasuredPolicy(*entrants[i], games.rules) for i in seating], rngs
    )
    try:
        runner.run()
    except IllegalActionError as error:
        name, observation = entrants[seating[games.seat]][0], games.observe()[0][error.game]
        raise add_illegal_action_context(name, games.layout, observation, error) from None
    policies = [policy for policy in runner.policies if isinstance(policy, _MeasuredPolicy)]
    seconds = [policy.seconds for policy in policies]
    return MatchResult(seating, games, seconds, [policy.reply_counts for policy in policies])


def compute_win_shares(
    dealt_games: Games, entrant: Entrant, opponent: Entrant, partner: Entrant | None = None
) -> Array:
    """Return the win share of `entrant` against copies of `opponent`, averaged over seatings.

    The shape is `(num_games,)`. `entrant` plays every seat of its team unless `partner` is set.
    """
    rules = dealt_games.rules
    entrants = [entrant, partner or entrant, opponent]
    lineup = (
        (0, 1, 2, 2) if partner else create_lineup(rules, [0] + [2] * (len(rules.team_seats) - 1))
    )
    matches = (
        play_match(dealt_games, entrants, seating) for seating in list_seatings(rules, lineup)
    )
    win_shares = [match.games.win_shares[:, match.seating.index(0)] for match in matches]
    return np.asarray(np.mean(win_shares, axis=0))
