"""Cached RGBA sprites of playing cards, labels, panels and badges."""

from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw

from ..cards import NUM_SUITS, RANKS
from ..utils.fonts import escape_missing_glyphs, load_card_font, load_text_font

CARD_WIDTH, CARD_HEIGHT = 66, 92
GOLD, RED, BLACK, NAVY = "#f2c14e", "#c8202f", "#1c1c24", "#27468c"
_SUPERSAMPLING = 4

_CORNER_PIPS = [(-1, -1), (1, -1)]
_EDGE_PIPS = [(-1, 0), (1, 0)]
_INNER_PIPS = [(-1, -1 / 3), (1, -1 / 3)]
# For each rank, the pip positions that are mirrored into the lower half, then those that are not.
_PIP_POSITIONS: dict[str, tuple[list[tuple[float, float]], ...]] = {
    "2": ([(0, -1)], []),
    "3": ([(0, -1)], [(0, 0)]),
    "4": ([*_CORNER_PIPS], []),
    "5": ([*_CORNER_PIPS], [(0, 0)]),
    "6": ([*_CORNER_PIPS], [*_EDGE_PIPS]),
    "7": ([*_CORNER_PIPS], [*_EDGE_PIPS, (0, -0.5)]),
    "8": ([*_CORNER_PIPS, (0, -0.5)], [*_EDGE_PIPS]),
    "9": ([*_CORNER_PIPS, *_INNER_PIPS], [(0, 0)]),
    "10": ([*_CORNER_PIPS, *_INNER_PIPS, (0, -2 / 3)], []),
}
_HAT_POLYGONS = {
    "J": [(24, 28), (25, 21), (41, 19), (45, 16), (42, 28)],
    "Q": [(26, 28), (25, 21), (30, 24), (33, 18), (36, 24), (41, 21), (40, 28)],
    "K": [(25, 28), (23, 17), (28, 22), (30, 16), (33, 21), (36, 16), (38, 22), (43, 17), (41, 28)],
}


@lru_cache(maxsize=1024)
def draw_label(text: str, size: int, color: str, max_width: int) -> Image.Image:
    """Return `text` on a transparent background, truncated to `max_width` pixels."""
    text = escape_missing_glyphs(text[:200])
    while load_text_font(size).getlength(text) > max_width:
        text = text[:-4] + "..."
    image = Image.new("RGBA", (int(load_text_font(size).getlength(text)) + 2, size * 3 // 2))
    ImageDraw.Draw(image).text((0, 0), text, color, load_text_font(size))
    return image


class _Canvas:
    """An image that is supersampled for antialiasing. Coordinates are in output pixels."""

    def __init__(self, width: int, height: int) -> None:
        self.size = width, height
        self.image = Image.new("RGBA", (width * _SUPERSAMPLING, height * _SUPERSAMPLING))
        self.draw = ImageDraw.Draw(self.image)

    def draw_rounded_rectangle(
        self,
        inset_x: float,
        inset_y: float,
        radius: float,
        fill: str | None,
        outline: str | None = None,
        outline_width: float = 1,
    ) -> None:
        corners = [inset_x, inset_y, self.size[0] - inset_x, self.size[1] - inset_y]
        corners = [value * _SUPERSAMPLING - (index > 1) for index, value in enumerate(corners)]
        self.draw.rounded_rectangle(
            corners, radius * _SUPERSAMPLING, fill, outline, int(outline_width * _SUPERSAMPLING)
        )

    def draw_polygon(self, points: object, fill: str) -> None:
        self.draw.polygon((np.array(points) * _SUPERSAMPLING).ravel().tolist(), fill)

    def draw_circle(self, x: float, y: float, radius: float, fill: str) -> None:
        self.draw.ellipse(
            [(center + sign * radius) * _SUPERSAMPLING for sign in (-1, 1) for center in (x, y)],
            fill,
        )

    def draw_text(self, x: float, y: float, text: str, size: int, fill: str) -> None:
        position = x * _SUPERSAMPLING, y * _SUPERSAMPLING
        self.draw.text(
            position, text, fill, load_card_font(size * _SUPERSAMPLING), "mm", stroke_width=1
        )

    def draw_pip(self, suit: int, x: float, y: float, radius: float) -> None:
        """Draw the symbol of `suit`, centered at (`x`, `y`)."""
        color = _get_suit_color(suit)
        angle = np.linspace(0, 2 * np.pi, 60)
        lobes = 13 * np.cos(angle) - 5 * np.cos(2 * angle) - 2 * np.cos(3 * angle)
        heart = np.c_[np.sin(angle) ** 3 * 0.95, -(lobes - np.cos(4 * angle) + 2.5) / 15]
        stem = np.array([(0, 0), (-0.1, 0.7), (-0.4, 1), (0.4, 1), (0.1, 0.7)])
        diamond = np.array([(0, -1), (0.78, 0), (0, 1), (-0.78, 0)])
        spade = heart * (0.92, -0.85) - (0, 0.2)
        for shape in [[stem], [diamond], [heart], [spade, stem]][suit]:
            self.draw_polygon(shape * radius + (x, y), color)
        for dx, dy in [(0, -0.52), (-0.5, 0.2), (0.5, 0.2), (0, 0)] if suit == 0 else []:
            self.draw_circle(
                x + dx * radius, y + dy * radius, radius * (0.46 if dy else 0.25), color
            )

    def overlay_rotated_copy(self) -> None:
        self.image.alpha_composite(self.image.rotate(180))

    def downsample(self) -> Image.Image:
        return self.image.resize(self.size, Image.Resampling.LANCZOS)


def _get_suit_color(suit: int) -> str:
    return RED if suit in (1, 2) else BLACK


def _create_blank_card() -> _Canvas:
    canvas = _Canvas(CARD_WIDTH, CARD_HEIGHT)
    canvas.draw_rounded_rectangle(0, 0, 6, "#fdfcf7", "#6b6b66")
    return canvas


def _draw_court_figure(canvas: _Canvas, rank: str, suit: int) -> None:
    """Draw the upper half of the figure on a double-headed jack, queen or king."""
    canvas.draw_polygon([(18, 14), (48, 14), (48, 46), (18, 46)], "#f5e9c6")
    canvas.draw_polygon([(20, 46), (23, 39), (43, 39), (46, 46)], RED if suit in (1, 2) else NAVY)
    canvas.draw_circle(33, 32, 8.5 if rank == "Q" else 7, "#8a5a2b")
    canvas.draw_circle(33, 32, 6, "#f7cfa6")
    if rank == "K":
        canvas.draw_polygon([(27.5, 34), (33, 35.5), (38.5, 34), (33, 43)], "#e8e8e8")
    for x in 30.7, 35.3:
        canvas.draw_circle(x, 31.5, 0.8, BLACK)
    canvas.draw_polygon(_HAT_POLYGONS[rank], _get_suit_color(suit) if rank == "J" else "#d9a017")


@cache
def draw_card_face(card: int) -> Image.Image:
    rank, suit = RANKS[card // NUM_SUITS], card % NUM_SUITS
    foreground = _Canvas(CARD_WIDTH, CARD_HEIGHT)
    foreground.draw_text(9.5, 11, rank, 13 if rank == "10" else 16, _get_suit_color(suit))
    foreground.draw_pip(suit, 9.5, 25, 5)
    if rank in _HAT_POLYGONS:
        _draw_court_figure(foreground, rank, suit)
    mirrored, unmirrored = _PIP_POSITIONS.get(rank, ([], []))
    for pips in mirrored, unmirrored:
        for x, y in pips:
            foreground.draw_pip(suit, CARD_WIDTH / 2 + 9.5 * x, CARD_HEIGHT / 2 + 27 * y, 5.8)
        if pips is mirrored:
            foreground.overlay_rotated_copy()
    if rank == "A":
        foreground.draw_pip(suit, CARD_WIDTH / 2, CARD_HEIGHT / 2, 15)
    canvas = _create_blank_card()
    canvas.image.alpha_composite(foreground.image)
    return canvas.downsample()


@cache
def draw_card_back() -> Image.Image:
    canvas = _create_blank_card()
    canvas.draw_rounded_rectangle(4, 4, 3, NAVY)
    for x in range(13, CARD_WIDTH - 10, 10):
        for y in range(14, CARD_HEIGHT - 10, 16):
            canvas.draw_polygon([(x, y - 7), (x + 4, y), (x, y + 7), (x - 4, y)], "#5f7fc7")
    return canvas.downsample()


@cache
def draw_panel(
    width: int, height: int, fill: str | None, outline: str | None = None
) -> Image.Image:
    canvas = _Canvas(width, height)
    canvas.draw_rounded_rectangle(0, 0, 9, fill, outline, 2.5)
    return canvas.downsample()


@cache
def draw_badge(text: str, fill: str) -> Image.Image:
    canvas = _Canvas(28, 28)
    canvas.draw_circle(14, 14, 13.5, BLACK)
    canvas.draw_circle(14, 14, 12.5, fill)
    canvas.draw_text(14, 14, text, 15, BLACK)
    return canvas.downsample()
