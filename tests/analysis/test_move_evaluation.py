from helpers import create_game_after_moves
from steal_pile_agents.analysis.move_evaluation import find_reviewable_turns


def test_reviewable_turns_exclude_hands_hidden_from_viewer():
    record = create_game_after_moves("2C", ["7S 8S 9S", "JD QD KD"], "7 J 8 Q 9").record()
    assert find_reviewable_turns(record, 0) == [0, 2]
    assert find_reviewable_turns(record, 1) == [0, 1, 2, 3]
    assert find_reviewable_turns(record, None) == [0, 1, 2, 3]
