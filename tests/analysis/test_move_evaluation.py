import numpy as np

from helpers import create_game_after_moves
from steal_pile_agents.analysis.move_evaluation import MoveEvaluator, find_reviewable_turns
from steal_pile_env import Record, Rules, parse_deck


def test_reviewable_turns_exclude_hands_hidden_from_viewer():
    record = create_game_after_moves("2C", ["7S 8S 9S", "JD QD KD"], "7 J 8 Q 9").record()
    assert find_reviewable_turns(record, 0) == [0, 2]
    assert find_reviewable_turns(record, 1) == [0, 1, 2, 3]
    assert find_reviewable_turns(record, None) == [0, 1, 2, 3]


def test_sampled_beliefs_exclude_ranks_that_are_all_visible():
    deck = parse_deck("2C 2D 2H 3C 2S 4C 5C 4D 5D 4H", 4)  # Seat 0 sees every 2.
    record = Record.of(rules := Rules(3, 4, 2), deck)
    review = MoveEvaluator(rules, 200).review_turn(record, 0, np.random.default_rng(0))
    assert [*review.beliefs] == [1, 2]
    # The 10 unseen cards have three 3s, so a hand of two has none with probability 21 / 45.
    np.testing.assert_allclose(review.beliefs[2][:2], [0, 24 / 45], atol=0.1)
