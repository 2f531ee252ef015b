"""Tests for the features that are derived from observations."""

from helpers import create_game_after_moves
from steal_pile_agents.policies.features import Features


def test_unseen_counts_for_visible_observation_exclude_visible_cards_and_pile_top_pairs():
    game = create_game_after_moves("2C 3C", ["2S 3S 4S", "5D 5H 6D"], "2 5")
    unseen = Features(game.rules, game.observe(None, "visible")[0][None], "visible").unseen_counts
    assert unseen[:6, 0].tolist() == [2, 2, 3, 3, 4, 4]
