"""A worked example of each rule of play, and the validation of `Rules`."""

import numpy as np
import pytest

from helpers import create_deck, create_game_after_moves
from steal_pile_env import Game, Rules
from steal_pile_env.cards import format_rank_counts


def get_field(game, field, seat=0):
    return game.layout.field(game.observe(seat)[0], field)


def format_table(game):
    return format_rank_counts(get_field(game, "table"))


def format_pile_top(game, seat):
    return format_rank_counts(get_field(game, "tops")[:, seat])


def test_reset_deals_table_then_hands_round_robin():
    game = Game(Rules(num_players=3, hand_size=2))
    game.reset(np.arange(52))
    assert format_table(game) == "2 2 2 2"
    hands = [format_rank_counts(get_field(game, "hand", seat)) for seat in range(3)]
    assert hands == ["3 3", "3 4", "3 4"]
    assert game.seat == 0


def test_card_without_capture_stays_on_table():
    game = create_game_after_moves("2C 3C", ["7S 8D", "9H KD"], "7S")
    assert (format_table(game), game.pile_sizes.tolist(), game.seat) == ("2 3 7", [0, 0], 1)


@pytest.mark.parametrize(
    ("capture", "expected_table", "pile_size"), [("all", "3", 3), ("one", "3 7", 2)]
)
def test_card_captures_table_cards_of_same_rank(capture, expected_table, pile_size):
    game = create_game_after_moves("7C 7D 3C", ["7S 8D", "9H KD"], "7S", capture=capture)
    assert (format_table(game), game.pile_sizes[0], format_pile_top(game, 0)) == (
        expected_table,
        pile_size,
        "7",
    )


def test_matching_top_rank_steals_entire_pile():
    game = create_game_after_moves("7C 8C", ["7S 8D", "KD 8H"], "7S KD 8D 8H")
    assert game.pile_sizes.tolist() == [0, 5]
    assert (format_pile_top(game, 0), format_pile_top(game, 1)) == ("none", "8")


def test_matching_rank_below_top_steals_nothing():
    game = create_game_after_moves("7C 8C", ["7S 8D", "KD 7H"], "7S KD 8D 7H")
    assert (game.pile_sizes.tolist(), format_table(game)) == ([4, 0], "7 K")


def test_move_captures_table_card_and_steals_pile():
    game = create_game_after_moves("7C 3C", ["7S 7D", "KD 7H"], "7S KD 7D 7H")
    assert (game.pile_sizes.tolist(), format_table(game)) == ([0, 4], "3 K")


@pytest.mark.parametrize(
    ("own_pile", "expected_table", "pile_size"), [("discard", "7", 2), ("add", "none", 3)]
)
def test_own_pile_option_decides_destination_of_matching_card(own_pile, expected_table, pile_size):
    game = create_game_after_moves("7C 3C", ["7S 7D", "3D 9H"], "7S 3D 7D", own_pile=own_pile)
    assert (format_table(game), game.pile_sizes[0]) == (expected_table, pile_size)
    assert get_field(game, "last_capturer").tolist() == [0, 1]  # adding is not a capture


def test_new_deal_starts_at_seat_0_and_adds_no_table_cards():
    game = create_game_after_moves("2C", ["7S", "8D", "9H"], "7S 8D 9H")
    assert (game.seat, format_table(game), get_field(game, "hand_sizes").tolist()) == (
        0,
        "2 7 8 9",
        [1, 1, 1],
    )


def test_short_last_deal_leaves_remainder_undealt():
    game = create_game_after_moves("2C", ["2D 3C", "3D 3H"], "2 3 3 3", num_ranks=2)
    assert (get_field(game, "hand_sizes").tolist(), get_field(game, "stock_size")) == ([1, 1], 1)
    game.step(0)
    game.step(0)
    assert game.done
    assert format_rank_counts(get_field(game, "seen")) == "2 2 2 2 3 3 3"


@pytest.mark.parametrize(
    ("leftovers", "pile_sizes", "win_shares"),
    [("uncounted", [2, 2], [0.5, 0.5]), ("last_capturer", [2, 6], [0, 1])],
)
def test_leftovers_option_decides_final_piles_and_win_shares(leftovers, pile_sizes, win_shares):
    options = {"num_ranks": 2, "capture": "one", "leftovers": leftovers}
    game = create_game_after_moves("2C 2D 2H 3C 3D 3H", ["2S", "3S"], "2S 3S", **options)
    assert (game.pile_sizes.tolist(), game.win_shares.tolist()) == (pile_sizes, win_shares)
    assert game.returns.tolist() == [2 * win_share - 1 for win_share in win_shares]


def test_cards_reward_equals_change_in_lead():
    game = Game(Rules(3, hand_size=1, table_size=2), reward="cards")
    game.reset(create_deck("7C 7D", "7S", "7H", "2C"))
    game.step(5)
    assert [52 * reward for reward in game.compute_rewards()] == pytest.approx([3, -1.5, -1.5])
    game.step(5)
    assert [52 * reward for reward in game.compute_rewards()] == pytest.approx([-5, 5.5, -0.5])
    assert (game.leads.tolist(), 52 * game.returns) == ([-2, 4, -2], pytest.approx([-2, 4, -2]))


def test_win_reward_is_terminal_and_zero_sum_with_three_players():
    game = create_game_after_moves("2C 3C 3D 3H 3S", ["2S", "2D", "2H"], "2 2", num_ranks=2)
    assert game.compute_rewards() is None and not game.returns.any()
    game.step(0)
    assert game.compute_rewards().tolist() == [-0.5, -0.5, 1]


def test_rules_compute_deal_turns_and_hand_sizes():
    rules = Rules(3, num_ranks=4, hand_size=3, table_size=0)
    assert rules.deal_turns == (range(9), range(9, 15))
    assert [rules.get_hand_sizes(turn) for turn in (0, 4, 9, 14, 15)] == [
        [3] * 3,
        [1, 2, 2],
        [2] * 3,
        [0, 0, 1],
        [0] * 3,
    ]


def test_rules_compute_seat_order_dealer_and_baseline_win_share():
    rules = Rules(3, num_ranks=4, hand_size=3, table_size=0)
    assert rules.get_seats_from(1) == (1, 2, 0)
    assert rules.dealer == 2
    assert rules.baseline_win_share == 1 / 3


def test_passed_field_marks_declined_capture_until_next_deal():
    game = create_game_after_moves("7C 7D 3C", ["7S 3S", "KD QD"], "3S")
    assert format_rank_counts(get_field(game, "passed", seat=1)[:, 1]) == "7"
    game = create_game_after_moves("7C 7D 3C", ["7S 3S", "KD QD"], "3S KD 7S QD")
    assert not get_field(game, "passed").any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_players": 5}, "from 2 to 4"),
        ({"hand_size": 2.0}, "an integer"),
        ({"table_size": True}, "an integer"),
        ({"capture": "some"}, "'all' or 'one'"),
        ({"num_ranks": 2, "table_size": 7}, "cannot deal a card to each"),
        ({"players": 3}, "unknown rule option 'players'.*num_players"),
    ],
)
def test_invalid_rule_options_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        Rules().replace_options(**options)


def test_rules_normalize_numpy_integers_case_and_hyphens():
    assert Rules(np.int64(3), leftovers="Last-Capturer") == Rules(3, leftovers="last_capturer")
