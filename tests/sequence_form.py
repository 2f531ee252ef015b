"""A whole small game in sequence form, without the solver's decomposition or symmetry."""

from functools import cache, cached_property
from itertools import product
from math import factorial, prod

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from steal_pile_env import Games


@cache
def list_rank_sequences(rank_count):
    """Return every order of the deck's ranks."""
    sequences = np.zeros((1, 0), np.int8)
    for _ in range(4 * rank_count):
        counts = (sequences[..., None] == np.arange(rank_count, dtype=np.int8)).sum(axis=1)
        rows, ranks = np.nonzero(counts < 4)
        sequences = np.column_stack([sequences[rows], ranks.astype(np.int8)])
    return sequences


def label_rows(array):
    """Return the first index of each distinct row, and each row's label."""
    rows = np.ascontiguousarray(array).view(f"V{array[0].nbytes}").ravel()
    return np.unique(rows, return_index=True, return_inverse=True)[1:]


@cache
class SequenceForm:
    """Has a terminal history for each deck, in which the cards are played as they were dealt."""

    def __init__(self, rules, is_opening_ordered=False):
        self.rules, ranks = rules, list_rank_sequences(rules.num_ranks)
        ranks = ranks[(np.diff(ranks[:, : rules.table_size]) >= 0).all(1) | is_opening_ordered]
        dealt = ranks.copy()
        for deal, seat in product(rules.deal_turns, rules.seats):
            dealt[:, rules.get_deal_slice(deal.start)][:, seat :: rules.num_players].sort()
        labels = label_rows(dealt)[1]
        table_counts = (ranks[:, : rules.table_size, None] == np.arange(rules.num_ranks)).sum(1)
        repeats = np.array([*map(factorial, range(5))])[table_counts].prod(axis=1)
        repeats = np.ones(len(ranks)) if is_opening_ordered else repeats
        chances = np.bincount(labels)[labels] / repeats
        chances /= (1 / repeats).sum()
        games = Games(rules, len(ranks), observation="history")
        games.reset(ranks.argsort(kind="stable").argsort())
        self.decisions, self.sizes = [[] for _ in rules.seats], [1] * rules.num_players
        sequences = np.zeros((rules.num_players, len(ranks)), int)  # 0 is the empty sequence
        for moves in ranks.T[rules.table_size :][: rules.num_moves]:
            seat, (observations, masks) = games.seat, games.observe()
            first, labels = label_rows(observations)
            actions = np.zeros(masks[first].shape, int)
            actions[masks[first]] = self.sizes[seat] + np.arange(masks[first].sum())
            self.decisions[seat].append((observations[first], actions, sequences[seat, first]))
            self.sizes[seat], sequences[seat] = actions.max() + 1, actions[labels, moves]
            games.step(moves)
        self.sequences, self.shares = sequences, chances * games.win_shares.T

    @cached_property
    def payoffs(self):
        """With two players, each seat's matrix (its sequences, the other seat's sequences)."""
        return [
            sparse.csr_array((shares, tuple(self.sequences[::order])), self.sizes[::order])
            for shares, order in zip(self.shares, (1, -1), strict=True)
        ]

    def count_information_sets(self):
        return sum(len(actions) for turns in self.decisions for _, actions, _ in turns)

    def compute_plan(self, probabilities, seat):
        """Return the reach of each sequence, from a function of "history" observations."""
        plan = np.ones(self.sizes[seat])
        for observations, actions, parents in self.decisions[seat]:
            reach = probabilities(observations, actions > 0) * plan[parents, None]
            plan[actions[actions > 0]] = reach[actions > 0]
        return plan

    def compute_share(self, seat, plans):
        """Return the win share of `seat` if each seat follows its plan."""
        return self._compute_values(seat, plans) @ plans[seat]

    def _compute_values(self, seat, plans):
        reach = prod(plans[x][self.sequences[x]] for x in self.rules.seats if x != seat)
        return np.bincount(self.sequences[seat], self.shares[seat] * reach, self.sizes[seat])

    def compute_response_share(self, seat, plans):
        """Return the win share of the best response in `seat` to the other seats' plans."""
        values = self._compute_values(seat, plans)
        for _, actions, parents in reversed(self.decisions[seat]):
            np.add.at(values, parents, np.where(actions > 0, values[actions], 0).max(axis=1))
        return values[0]

    def compute_response_shares(self, probabilities):
        plans = [self.compute_plan(probabilities, seat) for seat in self.rules.seats]
        return [self.compute_response_share(seat, plans) for seat in self.rules.seats]

    def solve_linear_program(self):
        """Return seat 0's win share at an equilibrium (Koller, Megiddo and von Stengel 1994)."""
        own, other = map(self._create_constraints, (0, 1))
        size, dual_size = self.sizes[0], other.shape[0]
        result = linprog(
            -np.eye(1, size + dual_size, size)[0],
            A_ub=sparse.hstack([-self.payoffs[0].T, other.T]),
            b_ub=np.zeros(self.sizes[1]),
            A_eq=sparse.hstack([own, sparse.csr_array((own.shape[0], dual_size))]),
            b_eq=np.eye(1, own.shape[0])[0],
            bounds=[(0, None)] * size + [(None, None)] * dual_size,
        )
        return -result.fun

    def _create_constraints(self, seat):
        """Return the matrix that says that each decision's actions add up to its parent."""
        blocks = [sparse.eye_array(1, self.sizes[seat])]
        for _, actions, parents in self.decisions[seat]:
            rows = np.append(actions.nonzero()[0], np.arange(len(parents)))
            columns = np.append(actions[actions > 0], parents)
            signs = np.append(np.ones(len(rows) - len(parents)), -np.ones(len(parents)))
            blocks.append(
                sparse.csr_array((signs, (rows, columns)), (len(parents), self.sizes[seat]))
            )
        return sparse.vstack(blocks)
