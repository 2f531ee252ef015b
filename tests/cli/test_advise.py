import pytest

ADVISE_COMMAND = "advise", "--samples", 100, "--hand"


def test_output_is_independent_of_card_notation(cli):
    expected = cli(*ADVISE_COMMAND, "10 K 7 2", "--table", "K 3 5 9")
    assert expected.count("% (") == 4 + 3
    assert cli(*ADVISE_COMMAND, "2c,t;K♠ 7H", "--table", " 9d;5,3,kh") == expected


def test_values_are_exact_without_hidden_cards(cli):
    position = "--ranks", 3, "--hand-size", 2, "--table", "3 4", "--piles", "2:2 4:4"
    output = cli(*ADVISE_COMMAND, "4 2", *position, "--seen", "3 3")
    assert "exact" in output
    assert output.splitlines()[3].split()[:2] == ["4", "100.0%"]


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
