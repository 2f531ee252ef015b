"""The pretrained policies in `networks/weights/`."""

import numpy as np
import pytest

from helpers import create_batch_at_turn, estimate_win_share
from steal_pile_agents import load
from steal_pile_agents.loading.loader import CHAMPIONS
from steal_pile_env import Rules


def test_logits_are_equivariant_under_rank_permutation():
    champion = load("champion")
    games = create_batch_at_turn(Rules(), 11)
    observations = games.observe()[0]
    permutation = np.random.default_rng(0).permutation(13)
    permuted = observations.copy()
    games.layout.block(permuted)[:] = games.layout.block(observations)[:, permutation]
    expected_logits = champion.evaluate(observations)[0][:, permutation]
    np.testing.assert_allclose(champion.evaluate(permuted)[0], expected_logits, atol=1e-3)


@pytest.mark.parametrize(("num_players", "min_win_share"), [(2, 0.72), (3, 0.58), (4, 0.51)])
@pytest.mark.slow
def test_standard_champions_exceed_win_share_thresholds(num_players, min_win_share):
    rules = Rules(num_players)
    assert estimate_win_share("champion", "greedy", rules, 12_000)["value"] > min_win_share
    assert estimate_win_share("champion", "counting", rules, 4000)["low"] > 1 / num_players + 0.05


@pytest.mark.parametrize("rules", CHAMPIONS, ids=CHAMPIONS.get)
def test_every_champion_beats_counting(rules):
    assert estimate_win_share("champion", "counting", rules, 2000)["low"] > rules.baseline_win_share


def test_missing_champion_error_includes_train_command():
    with pytest.raises(
        ValueError, match=r"trained for hand_size=3.*train --players 3 --hand-size 3"
    ):
        load("champion", Rules(3, hand_size=3))
