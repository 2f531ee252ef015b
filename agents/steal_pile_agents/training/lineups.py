"""Who plays each seat of each game in an update."""

from collections.abc import Sequence
from itertools import product
from math import ceil

import numpy as np
import torch
from torch import Tensor

from steal_pile_env import Rules

LEARNER, PARTNER, FIRST_OPPONENT = range(3)


class Lineup:
    """The players of a batch, as indices into (learner, partner, *opponents).

    Args:
        game_counts: (is_self_play, count) for each opponent. A count is rounded up, so that the
            learner has each of its seatings equally often.

    Attributes:
        players: The player (games, seats).
        seats: For each seat, the game indices of each of its players. None selects all games.
    """

    def __init__(
        self,
        rules: Rules,
        has_partner: bool,
        device: torch.device,
        game_counts: Sequence[tuple[bool, int]],
    ) -> None:
        blocks = []
        for opponent, (is_self_play, count) in enumerate(game_counts, FIRST_OPPONENT):
            seatings = _list_seatings(rules, is_self_play, has_partner)
            rows = [_assign_seats(rules, seats, opponent) for seats in seatings]
            blocks.append(np.repeat(rows, ceil(count / len(rows)), axis=0))
        self.players = np.concatenate(blocks)
        self.seats = [_group_games(torch.tensor(column), device) for column in self.players.T]

    def compute_mean_return(self, returns: Tensor, opponent: int) -> float:
        """Return the learner's mean of `returns` (games, seats) in the games against `opponent`."""
        has_opponent = (self.players == opponent).any(axis=1, keepdims=True)
        return float(returns.cpu().numpy()[has_opponent & (self.players == LEARNER)].mean())


def _list_seatings(rules: Rules, is_self_play: bool, has_partner: bool) -> Sequence[Sequence[int]]:
    """Return each set of seats that the learner can have."""
    if is_self_play:
        return [*product(*rules.team_seats)] if has_partner else [rules.seats]
    return [(seat,) for seat in rules.seats] if has_partner else rules.team_seats


def _assign_seats(rules: Rules, learner_seats: Sequence[int], opponent: int) -> list[int]:
    team_seats = {seat for x in learner_seats for seat in rules.get_team_seats(x)}
    players = dict.fromkeys(team_seats, PARTNER) | dict.fromkeys(learner_seats, LEARNER)
    return [players.get(seat, opponent) for seat in rules.seats]


def _group_games(players: Tensor, device: torch.device) -> dict[int, Tensor | None]:
    groups = {x: (players == x).nonzero()[:, 0].to(device) for x in sorted(set(players.tolist()))}
    return {**groups} if len(groups) > 1 else dict.fromkeys(groups)
