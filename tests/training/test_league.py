from collections import Counter

import numpy as np
import pytest

from steal_pile_agents.training.league import League, LeagueOpponent


def test_league_prioritizes_strong_opponents_and_evicts_weakest():
    league = League([LeagueOpponent("fixed", None, 0.7)], 0.2, 0.5)
    for name, learner_win_share in [("strong", 0.45), ("weak", 0.9), *[("average", 0.6)] * 15]:
        league.add_opponent(LeagueOpponent(name, None, learner_win_share))
    rng = np.random.default_rng(0)
    game_fractions = Counter()
    for _ in range(1000):
        for opponent, num_games in league.sample_opponents(10, rng):
            game_fractions[opponent.name if opponent else "self"] += num_games / 10_000
    expected = {"fixed": 0.2, "strong": 0.045, "average": 0.355, "self": 0.4}
    assert game_fractions == pytest.approx(expected, abs=0.01)


def test_pool_fraction_excludes_games_against_fixed_opponents():
    pool = [LeagueOpponent("snapshot", None, 0.5)]
    league = League([LeagueOpponent("fixed", None, 0.5)], 0.25, 0.4, pool)
    matchups = league.sample_opponents(100, np.random.default_rng(0))
    assert [num_games for _, num_games in matchups] == [25, 30, 45]


def test_learner_win_share_is_exponential_moving_average():
    opponent = LeagueOpponent("opponent", None, 0.5)
    opponent.update_win_share(0.25)
    assert opponent.learner_win_share == pytest.approx(0.45)


def test_every_group_with_a_positive_share_gets_a_game():
    league = League([LeagueOpponent("fixed", None, 0.5)], 0.1, 0.1, [LeagueOpponent("", None, 0.5)])
    assert [count for _, count in league.sample_opponents(3, np.random.default_rng(0))] == [1, 1, 1]
