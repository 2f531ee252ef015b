"""Tests for parsing the selected card from a language model's reply."""

import pytest

from steal_pile_agents.text import parse_action
from steal_pile_env.cards import RANKS

EARLIER_LINES = "Play 7 (captures nothing)\nI play the 7.\n7\n"
KING_SPELLINGS = [
    *["K", "k", "king", "KING!", "K.", "[K]", "**K**", " 'K'\r\n", "K♠", "Kh", "_K_", "`K`"],
    *["the king of spades", "I play the K", "I play a king.", r"$\boxed{K}$", "K<|im_end|>"],
]
KING_ANSWERS = [
    r"Answer: \(\boxed{K}\)",
    r"$$\textbf{Answer:}~\text{K}\spadesuit$$",
    "- Answer: K",
    "1. **Answer**: K",
    "> ### __Final answer__: *K*",
    "<b>Answer</b>: K",
    '{"answer": "K"}',
    "| Answer: | K |",
    "```\nAnswer: K\n```",
    "**Final answer:**\n\n$$\n\\boxed{K}\n$$",
    "Answer: 7\nWait.\nAnswer: K",
    "Answer: K\nThe second best move is the 7.",
    "So the answer is 9. Let me check.\nAnswer: K",
    "If I play the 7 they may hold one. ANSWER : K",
    "Answer: K\n<think>Answer: 7",
    "Answer: 7</think>K",
]


@pytest.mark.parametrize(
    "ending", [*KING_SPELLINGS, *(f"Answer: {text}" for text in KING_SPELLINGS), *KING_ANSWERS]
)
def test_deciding_line_overrides_earlier_lines(ending):
    assert RANKS[parse_action(EARLIER_LINES + ending)] == "K"


@pytest.mark.parametrize(
    ("reply", "expected_card"),
    [("T", "10"), ("Ten", "10"), ("10h", "10"), ("a", "A"), ("I play an ace", "A"), ("2", "2")],
)
def test_rank_names(reply, expected_card):
    assert RANKS[parse_action(reply)] == expected_card


@pytest.mark.parametrize(
    "ending",
    [
        *["Answer: 13", "Answer: 7.5", "Answer: K or 7", "Answer: not K", "Answer: K?"],
        *["Answer: ~~K~~", "Answer: K. Actually, the 7.", "Answer:", "Answer:\nK\n7"],
        *["Answer: K\nAnswer: pass", "Answer: <K>\nThanks", "<K>", "11", "2, 7, K", "..."],
        *["Don't play K.", "I play the K if it steals.", "Cards to avoid:\n- K", "Good luck!"],
    ],
)
def test_invalid_deciding_line_is_rejected_and_earlier_lines_are_not_used(ending):
    with pytest.raises(ValueError, match="is not just one card"):
        parse_action(EARLIER_LINES + ending)


@pytest.mark.parametrize(
    ("reply", "message"),
    [("", "last line"), ("<think>I play the K", "last line"), ("queen", "you hold no Q")],
)
def test_error_names_the_cause(reply, message):
    with pytest.raises(ValueError, match=message):
        parse_action(reply, [rank != 10 for rank in range(13)])


@pytest.mark.parametrize("mask", [[3, 11], [[True] * 13]])
def test_ranks_or_a_batch_in_place_of_the_mask_are_rejected(mask):
    with pytest.raises(TypeError, match="one game's action mask"):
        parse_action("K", mask)
