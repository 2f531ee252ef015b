"""Tests for parsing the selected card from a language model's reply."""

import pytest

from steal_pile_agents.policies.reply_parser import parse_action
from steal_pile_env.cards import RANKS

ALL_RANKS = list(range(13))


@pytest.mark.parametrize(
    ("reply", "expected_card"),
    [
        *(
            (reply, "K")
            for reply in [
                "K",
                "k",
                "king",
                "KING!",
                "K.",
                "[K]",
                "**K**",
                " 'K'\r\n",
                "K♠",
                "Kh",
                "_K_",
            ]
        ),
        ("the king of spades", "K"),
        ("I'll play a king", "K"),
        ("A good move would be K.", "K"),
        ("The 7 takes only 2 cards, so I play the queen.", "Q"),
        ("K, because it steals a pile", "K"),
        ("With odds of 0.5 or 7%, J is safe.\nAnswer: J", "J"),
        ("My opponent's top card is 7. I play the K.", "K"),
        ("Answer: 7\nThe second best move is K.", "7"),
        ("<think>Answer: K</think>\nI play the 7.", "7"),
        ("Answer: K</think>7", "7"),
        ("I play the 7. No, wait.\n\n**Final answer:**\nK", "K"),
        ("1. The 7 is safe.\n2. The K steals.\nAnswer: K", "K"),
        ("Since the table has a 7, I\u2019ll play the 7 to capture it.", "7"),
        ("I think the K is the best move", "K"),
        ("$\\boxed{10}$", "10"),
        ("Answer: \\boxed{\\text{K}}<|im_end|>", "K"),
        ("Answer: K (captures the 7)", "K"),
        ("Answer: K\nThere is no need to wait. However, the 7 is also reasonable.", "K"),
        ("Turn 2\nMy hand: K\nI put down the 7.", "7"),
        ("T", "10"),
        ("Ten", "10"),
        ("a", "A"),
        ("I play A", "A"),
        ("I play A because it captures", "A"),
        ("My sevens", "7"),
        ("Answer: 7\nConfidence: 10", "7"),
        ('{"card":"K","confidence":7}', "K"),
        ("**7**\n\nThis lets me hold on to my king.", "7"),
        pytest.param("K. " + "This is safe. " * 400, "K", id="long"),
        ("I play K, not 7.", "K"),
        ("I play the K, which wins me 5.", "K"),
        ("Play the 9 and save the K.", "9"),
        ("If I play the 7 they may hold a 7. I won't play 2 either. Answer: **Q**", "Q"),
        ("The 7 and the 2 are risky.\n\nJ\n", "J"),
    ],
)
def test_parse_action_returns_selected_rank(reply, expected_card):
    assert RANKS[parse_action(reply, ALL_RANKS)] == expected_card


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("", "no card"),
        ("I am a language model.", "no card"),
        ("11", "no card"),
        ("K or 7", "not choose"),
        ("2, 7, K", "not choose"),
        ("Your hand: 2 7 K", "not choose"),
        ("I could play the K, but the 7", "not choose"),
        ("Play the 7 or the K.", "not choose"),
        ("K is better than the 7", "not choose"),
        ("K takes the 5", "not choose"),
        ("I play 7. Next turn I will play K.", "not choose"),
        ("Don't play K.", "not choose"),
        ("I should avoid playing the K.", "not choose"),
        ("My opponent's top card is 7.", "not choose"),
        ("The K is too risky", "not choose"),
        ("Anything but the K", "not choose"),
        ("Cards to avoid:\nK", "not choose"),
        ("Should I play the K?", "not choose"),
        ("I play the K if it steals.", "not choose"),
        ("Answer: K\nAnswer: 7", "not choose"),
        ("Answer: K or 7", "not choose"),
        ("Answer: not K", "not choose"),
        ("Answer: K. Actually, the 7.", "not choose"),
        ("I would play the K. But the 7 is better.", "not choose"),
        ("<think>I play the K", "no card"),
        ("The K is the best card to keep.", "not choose"),
        ("Cards to avoid:\n- K\n- 10", "not choose"),
        ("Answer: K\n\nEdit: 7", "not choose"),
        ("Answer: K (or the 7)", "not choose"),
        ("The format is e.g. Answer: K", "not choose"),
        ("queen", "you hold no Q"),
    ],
)
def test_parse_action_rejects_ambiguous_or_illegal_reply(reply, message):
    with pytest.raises(ValueError, match=message):
        parse_action(reply, [0, 3, 5, 11])
