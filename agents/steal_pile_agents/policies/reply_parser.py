"""A parser for the card that a language model's reply selects.

One line decides: the last that contains `Answer:`, or else the last line of the reply.
"""

import re
from typing import Any

import numpy as np

from steal_pile_env.cards import RANKS, SUIT_SYMBOLS

_RANK_WORDS = "two three four five six seven eight nine ten jack queen king ace".split()  # noqa: SIM905
_RANK_BY_NAME = {
    name.lower(): rank for names in (RANKS, _RANK_WORDS) for rank, name in enumerate(names)
} | {"t": 8}
_CARD = (
    rf"(?:the |an? )?({'|'.join(_RANK_BY_NAME)})"
    rf"(?: ?[cdhs{SUIT_SYMBOLS}]| of (?:clubs|diamonds|hearts|spades))?"
)
_CHOICE = re.compile(rf"(?:i play )?{_CARD}")
_REASONING = re.compile(r"(?s)^.*</(?:think|thinking|reasoning)>|<(?:think|thinking|reasoning)>.*")
# Tags, LaTeX commands and punctuation. The other characters, such as `?`, may negate a card.
_MARKUP = re.compile(
    r"</?\w+>|<\|\w+\|>|\\[a-z]+|\\:|(?<!~)~(?!~)"
    r"""|[#*_`|$\\()\[\]{}"'.,;!\u2018\u2019\u201c\u201d\ufe0f]"""
)
_LABEL = re.compile(r"answer ?:")


def parse_action(reply: str, mask: Any = None) -> int:
    """Return the rank that `reply` chooses. `mask` (num_ranks,) marks the legal ones, if passed.

    Raises:
        ValueError: If the deciding line is not one card, or the rank is illegal. The message can be
            sent to the model.
    """
    if mask is not None and (np.ndim(mask) != 1 or np.max(mask) > 1):
        raise TypeError(f"mask must be one game's action mask of shape (num_ranks,), got {mask}")
    lines = _REASONING.sub("", reply.lower()).strip().splitlines() or [""]
    lines = [" ".join(_MARKUP.sub(" ", line).split()) for line in lines]
    _, *answers = _LABEL.split("\n".join(lines))
    if answers:
        line, _, later_lines = answers[-1].partition("\n")
        choice = line.strip() or later_lines  # The label may be a heading.
    else:
        choice = lines[-1]
    if not (match := _CHOICE.fullmatch(choice.strip())):
        raise ValueError(f"its {'answer' if answers else 'last line'} is not just one card")
    rank = _RANK_BY_NAME[match[1]]
    if mask is not None and rank not in np.flatnonzero(mask):
        raise ValueError(f"you hold no {RANKS[rank]}")
    return rank
