"""Escaping of characters that a terminal or a font cannot display."""

import sys
from collections.abc import Callable

_ASCII_FALLBACKS = dict(zip("♣♦♥♠µ", "CDHSu", strict=True))


def escape_characters(text: str, is_displayable: Callable[[str], object]) -> str:
    """Replace each character that fails `is_displayable` by an ASCII letter or an escape."""
    return "".join(
        char if is_displayable(char) else _ASCII_FALLBACKS.get(char, ascii(char)[1:-1])
        for char in text
    )


def escape_control_characters(text: str) -> str:
    """Escape the control characters in untrusted `text`, so that a terminal cannot run them."""
    return escape_characters(text, str.isprintable)


def escape_for_stdout(text: str) -> str:
    """Escape the characters that stdout cannot encode, such as the suit symbols on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return escape_characters(text, lambda char: char.encode(encoding, "ignore"))
