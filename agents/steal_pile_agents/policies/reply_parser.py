"""A parser for the card that a language model's reply selects.

A sentence selects a card only if it fully matches one of a few known patterns.
Any other wording is rejected and leads to a retry, so an unforeseen negation is never misread.
"""

import re

from steal_pile_env.cards import RANKS, SUIT_SYMBOLS

_RANK_WORDS = "two three four five six seven eight nine ten jack queen king ace".split()  # noqa: SIM905
_RANK_BY_NAME = {
    word: rank for names in (RANKS, _RANK_WORDS) for rank, word in enumerate(names)
} | {"T": 8}
_CARD = re.compile(
    rf"(?<![^\W_])(?<!\w')(?<!\d[.,])"
    rf"(?:({'|'.join(_RANK_WORDS)})(?:e?s)?|(10|[2-9TJQKA])[cdhs{SUIT_SYMBOLS}]?)"
    r"(?![^\W_]|[.,]\d|%| cards\b)(?: of (?:clubs|diamonds|hearts|spades))?",
    re.IGNORECASE,
)
_MARKED_CARD = re.compile(r"#(\d+)")
_REASONING_BLOCK = re.compile(
    r"(?s)^.*</(?:think|thinking|reasoning)>|<(?:think|thinking|reasoning)>.*"
)
_MARKUP = re.compile(r"""</?\w+>|<\|\w+\|>|\\[a-z]+|[#*_`"$\[\]{}]|\B'|'\B""")

_CARD_PHRASE = r"(?:the |an? |my )?#(\d+)"
_MOVE_NOUN = r"(?:move|choice|card|play|action|option)"
_CHOICE_PREFIX = (
    r"(?:(?:ok|okay|sure|well|now|i think|(?:since|because|given|to) .*,"
    r"|.*\b(?:so|therefore|thus)),? ){0,3}"
    r"(?:(?:let's|i(?:'ll|'d|'m| will| would| am| should)?(?: (?:going|like|want|choose) to)?) )?"
    r"(?:(?:play|choose|pick|select|discard|put down|go with)|playing|choosing|going with)"
)
_REASON_SUFFIX = (
    r"(?: now| here| this turn| from my hand)?(?:,? (?:because|since|as|which|instead of"
    r"|rather than|to (?:take|capture|steal|win)|and (?:take|capture|steal|save|keep))\b.*"
    r"|, not .*|, ?\w+ ?:.*| ?[(\u2013\u2014-].*)?"
)
_LABELED_CHOICE = re.compile(
    rf"(?:(?:so|my|the|final),? )*answer(?: is)? ?:? {_CARD_PHRASE}{_REASON_SUFFIX}"
)
_UNLABELED_CHOICE = re.compile(
    rf"(?:{_CHOICE_PREFIX} |(?:my|the best|my best|a good) {_MOVE_NOUN} (?:is|would be):? "
    rf"|{_MOVE_NOUN} ?: )"
    rf"{_CARD_PHRASE}{_REASON_SUFFIX}"
    rf"|(?:i think )?{_CARD_PHRASE}(?: it is| is (?:the )?best(?: {_MOVE_NOUN})?)?"
    r"(?:,? because .*)?"
)
_CONDITION = re.compile(r"\?|\b(?:if|unless|or|otherwise|maybe|perhaps|later|next|but)\b")
_RETRACTION = re.compile(
    r"(?:(?:but|oh|hmm),? )?(?:wait|actually|no(?=[,!.]|$)|sorry|correction|edit|oops"
    r"|scratch|never mind|just kidding|on second thought|i take (?:it|that) back|i changed?)\b"
)
_CONTRAST = re.compile(r"\b(?:but|however|better|prefer|switch|play|or|instead|rather)\b")


def parse_action(reply: str, legal_ranks: list[int]) -> int:
    """Return the rank that `reply` chooses.

    Raises:
        ValueError: If the reply is ambiguous or the rank is illegal. The message is sent
            to the model in the retry prompt.
    """
    sentences = _split_sentences(reply)
    if not any(map(_MARKED_CARD.search, sentences)):
        raise ValueError("it names no card")
    # Sentences before an "Answer: CARD" line are reasoning, so their choices are ignored.
    labeled_choices = _find_chosen_ranks(sentences, _LABELED_CHOICE)
    choices = _find_chosen_ranks(sentences, _UNLABELED_CHOICE) | labeled_choices
    start = min(labeled_choices or choices, default=0)
    ranks = {choices[index] for index in choices if index >= start}
    later_sentences = sentences[start + 1 :]
    if (
        len(ranks) != 1
        or any(map(_RETRACTION.match, later_sentences))
        or (
            not labeled_choices
            and any(
                _MARKED_CARD.search(sentence) and _CONTRAST.search(sentence)
                for sentence in later_sentences
            )
        )
    ):
        raise ValueError("it does not choose one card")
    if (rank := ranks.pop()) not in legal_ranks:
        raise ValueError(f"you hold no {RANKS[rank]}")
    return rank


def _find_chosen_ranks(sentences: list[str], pattern: re.Pattern[str]) -> dict[int, int]:
    """Map the index of each unconditional sentence that matches `pattern` to its rank."""
    return {
        index: int(next(filter(None, match.groups())))
        for index, sentence in enumerate(sentences)
        if len(sentence) < 500
        and not _CONDITION.search(sentence)
        and (match := pattern.fullmatch(sentence))
    }


def _split_sentences(reply: str) -> list[str]:
    """Return the sentences outside any reasoning block, in lower case, with each card as #rank."""
    text = _MARKUP.sub("", _REASONING_BLOCK.sub("", reply).replace("\u2019", "'"))
    text = re.sub(r"(?m)^[ \t]*\d+[.)][ \t]+(?=\S)", "- ", text)  # List numbers are not cards.
    text = re.sub(r":\s*", ": ", text)  # Join a heading to the line below it.
    sentences = re.split(
        r"(?<!e\.g)[.!;]+(?:\s+|$)|(?<=\?)\s+|\n", _CARD.sub(_format_rank_token, text).lower()
    )
    return [" ".join(sentence.split()) for sentence in sentences]


def _format_rank_token(match: re.Match[str]) -> str:
    """Return the token "#rank" for a `_CARD` match, or the text itself if it is not a card."""
    if _is_english_word(match):
        return match[0]
    return f"#{_RANK_BY_NAME[match[1].lower() if match[1] else match[2].upper()]}"


def _is_english_word(match: re.Match[str]) -> bool:
    """Return whether `match` is "as", "ah", "ad" or the article "a" rather than an ace."""
    start, end = match.span()
    before = match.string[max(0, start - 20) : start]
    after = match.string[end : end + 20]
    starts_sentence = not re.search(r"[\w,][ \t]*$", before)
    is_word = match[0].lower() in ("as", "ah", "ad") and match[0][1].islower()
    return bool(re.match(r"[ ,]+\w", after)) and (
        is_word or match[0] == "a" or (match[0] == "A" and starts_sentence and after[0] == " ")
    )
