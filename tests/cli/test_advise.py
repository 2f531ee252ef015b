import pytest

from helpers import create_game_after_moves
from steal_pile_agents import Oracle
from steal_pile_env.cards import RANKS

ADVISE_COMMAND = "advise", "--samples", 100, "--hand"


def test_output_is_independent_of_card_notation(cli):
    expected = cli(*ADVISE_COMMAND, "10 K 7 2", "--table", "K 3 5 9")
    assert "solution" in expected and expected.count("47.8%") == 4
    assert cli(*ADVISE_COMMAND, "2c,t;K♠ 7H", "--table", " 9d;5,3,kh") == expected


def test_values_are_exact_without_hidden_cards(cli):
    position = "--ranks", 3, "--hand-size", 2, "--table", "4 4 4", "--piles", "2:3 3:3"
    output = cli(*ADVISE_COMMAND, "2 3", *position)
    assert "exact" in output
    assert output.splitlines()[3].split()[:2] == ["3", "100.0%"]


def test_unreachable_start_of_a_deal_is_rejected(cli):
    position = "--ranks", 3, "--hand-size", 2, "--table", "3 4", "--piles", "2:2 4:4"
    output = cli(*ADVISE_COMMAND, "4 2", *position, "--seen", "3 3", exit_code=1)
    assert "no game leads to this position" in output


@pytest.mark.parametrize(
    ("moves", "hand", "table", "piles"),
    [("3", "2 4 5", "2", "- 3:2"), ("3 2", "4 4", "", "3:2 2:2")],
)
def test_position_in_the_first_deal_has_the_oracle_values(cli, moves, hand, table, piles):
    game = create_game_after_moves("2 3", ["3 4 4", "2 4 5"], moves, num_ranks=4)
    observation = game.observe(observation="history")[0]
    values = Oracle(game.rules).evaluate([observation]).action_values[0]
    flags = "--ranks", 4, "--hand-size", 3, "--table-size", 2, "--table", table, "--piles", piles
    rows = [line.split()[:2] for line in cli(*ADVISE_COMMAND, hand, *flags).splitlines()[3:-1]]
    assert dict(rows) == {card: f"{values[RANKS.index(card)]:.1%}" for card in hand.split()}


@pytest.mark.parametrize(
    "position",
    [
        ("10 K 7 2", "--table", "K 3 5 9 7"),  # any table card may have been the first move
        ("10 K 7 2", "--table", "K 3 5 9", "--piles", "4:4 8:4"),  # unknown cards in the piles
    ],
)
def test_undetermined_deal_is_sampled(cli, position):
    assert cli(*ADVISE_COMMAND, *position).count("% (") == 4 + 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["K K K 2", "--table", "K K 5 9"], "5 cards of rank K"),
        (["Ks 3 4 2", "--table", "K♠ 3 5 9"], "KS is named 2 times"),
        (["K 7 2", "--table", "K 3 5 9"], "must have 4 cards, got 3"),
        (["K 7 2 3", "--table", "K 3"], "inconsistent card counts"),
        (["K 7 2 X", "--table", "K 3 5 9"], "'X' is not a card"),
        (["K 7 2", "--table", "3 5", "--piles", "9:2 9:2"], "same rank on top"),
        (["K 7 2", "--table", "3 5", "--piles", "9:4"], "must list 2 piles, got 1"),
        (["K 7 2", "--table", "3 5", "--piles", "9 -"], "a pile must be TOP:SIZE"),
        (["K K K", "--table", "3 5", "--piles", "K:4 -"], "five of that rank"),
        (["K 7", "--table", "3 5 8 J", "--piles", "9:4 -", "--seen", "4 6"], "in pairs"),
        (["K 7 2 3", "--table", "4 5 9", "--piles", "8:2 -"], "you have not yet played"),
        (["K 7 2 3", "--table", "4 5 9", "--piles", "- 8:2 -", "--players", 3], "player 1 after"),
        (["K 7 2 3", "--table", "4", "--piles", "- K:4"], "no game leads"),
        (["K 7 2", "--table", "3 3", "--piles", "3:2 9:2"], "while two are on the table"),
        (["K 7 2", "--table", "3 3 4 4 5 5"], "only the 4 dealt at the start"),
        (["K 7 2", "--piles", "9:6 -"], "the last card played"),
        (["K 7 2", "--table", "3 5", "--piles", "9:4 -", "--seen", "4 4"], "moved twice"),
        (["K 7 2 3", "--table", "K 3 5 9", "--seen", "4"], "pile sizes sum to 0"),
    ],
)
def test_invalid_position_is_rejected_with_reason(cli, arguments, message):
    assert message in cli(*ADVISE_COMMAND, *arguments, exit_code=1)
