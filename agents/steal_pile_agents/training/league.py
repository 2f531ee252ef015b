"""The learner's opponents: itself, its snapshots, its exploiters and fixed policies."""

from dataclasses import dataclass, field

import numpy as np

from steal_pile_env import Policy

MAX_POOL_SIZE = 16


@dataclass(eq=False)
class LeagueOpponent:
    name: str
    policy: Policy
    learner_win_share: float  # exponential moving average, against this opponent

    @property
    def entrant(self) -> tuple[str, Policy]:
        return self.name, self.policy

    def update_win_share(self, learner_win_share: float) -> None:
        self.learner_win_share += 0.2 * (learner_win_share - self.learner_win_share)


@dataclass
class League:
    fixed_opponents: list[LeagueOpponent]
    fixed_fraction: float  # of all games
    pool_fraction: float = 0.0  # of the games that are not against `fixed_opponents`
    pool: list[LeagueOpponent] = field(default_factory=list)  # snapshots and exploiters
    partner: LeagueOpponent | None = None  # in the other seat of each of the learner's teams

    @property
    def named_players(self) -> list[LeagueOpponent]:
        return [*self.fixed_opponents, *filter(None, [self.partner])]

    def sample_opponents(
        self, num_games: int, rng: np.random.Generator
    ) -> list[tuple[LeagueOpponent | None, int]]:
        """Split `num_games` into (opponent, game count) pairs. None means self-play."""
        fixed_game_count = _count_share(num_games, self.fixed_fraction * bool(self.fixed_opponents))
        remaining_game_count = num_games - fixed_game_count
        pool_game_count = _count_share(remaining_game_count, self.pool_fraction * bool(self.pool))
        groups = [
            (self.fixed_opponents, fixed_game_count),
            (self.pool, pool_game_count),
            (None, remaining_game_count - pool_game_count),
        ]
        return [
            (_sample_prioritized_opponent(opponents, rng) if opponents else None, game_count)
            for opponents, game_count in groups
            if game_count
        ]

    def add_opponent(self, opponent: LeagueOpponent) -> None:
        """Add `opponent` to the pool. If the pool is full, evict its weakest opponent."""
        if len(self.pool) == MAX_POOL_SIZE:
            self.pool.remove(max(self.pool, key=lambda member: member.learner_win_share))
        self.pool.append(opponent)


def _count_share(game_count: int, fraction: float) -> int:
    """Round, but not to 0: with many processes, each may have very few games."""
    return max(round(game_count * fraction), int(game_count * fraction > 0))


def _sample_prioritized_opponent(
    opponents: list[LeagueOpponent], rng: np.random.Generator
) -> LeagueOpponent:
    """Sample by prioritized fictitious self-play (PFSP), which favors the strongest opponents."""
    weights = np.array([(1 - opponent.learner_win_share) ** 2 + 1e-6 for opponent in opponents])
    return opponents[rng.choice(len(opponents), p=weights / weights.sum())]
