"""Fonts bundled with Pillow and Matplotlib, so that rendering needs no system fonts."""

from functools import cache
from importlib.metadata import distribution
from typing import TYPE_CHECKING

from .text import escape_characters

if TYPE_CHECKING:
    from PIL import ImageFont


@cache
def load_card_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    from PIL import ImageFont

    return ImageFont.load_default(size)


@cache
def load_text_font(size: int) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans, the font of the plots, which covers Latin, Greek, Cyrillic and more."""
    from PIL import ImageFont

    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), size)


def escape_missing_glyphs(text: str) -> str:
    """Escape each character of `text` that the text font would render as an empty box."""
    return escape_characters(
        text, lambda char: char.isprintable() and _render_glyph(char) != _render_glyph("\uffff")
    )


@cache
def _render_glyph(char: str) -> bytes:
    return bytes(load_text_font(16).getmask(char))
