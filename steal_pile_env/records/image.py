"""Rendering of a `View` as an image, with the viewer at the bottom and the others clockwise."""

from collections.abc import Iterable, Sequence
from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..utils.arrays import Array
from .sprites import (
    CARD_HEIGHT,
    CARD_WIDTH,
    GOLD,
    draw_badge,
    draw_card_back,
    draw_card_face,
    draw_label,
    draw_panel,
)

if TYPE_CHECKING:
    from .view import View

WIDTH, HEIGHT = 880, 528  # multiples of 16, the block size of video codecs
_PANEL_HEIGHT = 140
_TABLE_Y, _BOTTOM_Y, _CAPTION_Y = 192, 326, 476
_WHITE, _LABEL_COLOR, _PANEL_COLOR = "#ffffff", "#bfe0cc", "#12432d"
_TEAM_COLORS = "#8fd0ff", "#ffb3a0"
_SUIT_NAMES = (" of clubs", " of diamonds", " of hearts", " of spades")


@cache
def _draw_background() -> Image.Image:
    background = Image.new("RGB", (WIDTH, HEIGHT), "#1f764b")
    background.paste("#10231b", (0, _CAPTION_Y, WIDTH, HEIGHT))
    return background


class _TableRenderer:
    """Draws `view` into the attribute `image` on construction. Coordinates are in pixels."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.image = _draw_background().copy()
        num_players = view.rules.num_players
        bottom_seat = view.viewer or 0
        self._draw_player(bottom_seat, (WIDTH - 400) // 2, _BOTTOM_Y, 400)
        for offset, seat in enumerate(view.rules.get_seats_from(bottom_seat)[1:], 1):
            center = WIDTH * (2 * offset - 1) // (2 * num_players - 2)
            width = min(400, WIDTH // (num_players - 1) - 12)
            self._draw_player(seat, center - width // 2, 10, width)
        self._draw_center()
        self._draw_text(view.story(_SUIT_NAMES), 14, _CAPTION_Y + 5, 16, _WHITE, WIDTH - 28)
        self._draw_text(view.format_status(), 14, _CAPTION_Y + 27, 16, GOLD, WIDTH - 28)

    def _paste_sprite(self, sprite: Image.Image, x: int, y: int) -> None:
        self.image.paste(sprite, (x, y), sprite)

    def _draw_text(
        self, text: str, x: int, y: int, size: int, color: str, max_width: int = 200
    ) -> None:
        self._paste_sprite(draw_label(text, size, color, max_width), x, y)

    def _draw_card(self, card: int | None, x: int, y: int) -> None:
        """Draw `card`, or a card back for None. The card of the last move is highlighted."""
        if (move := self.view.last_move) and card == move.card:
            self._paste_sprite(draw_panel(CARD_WIDTH + 8, CARD_HEIGHT + 8, GOLD), x - 4, y - 4)
        self._paste_sprite(draw_card_back() if card is None else draw_card_face(card), x, y)

    def _draw_card_row(self, cards: Sequence[int | None], x: int, y: int, max_width: int) -> None:
        spacing = min(CARD_WIDTH + 6, (max_width - CARD_WIDTH) // max(1, len(cards) - 1))
        for index, card in enumerate(cards):
            self._draw_card(card, x + index * spacing, y)

    def _draw_pile(self, top_card: int | None, size: int, x: int, y: int) -> None:
        if not size:
            self._paste_sprite(draw_panel(CARD_WIDTH, CARD_HEIGHT, None, "#4f9673"), x, y)
            return
        for depth in range(min(3, (size + 2) // 4), 0, -1):
            self._paste_sprite(
                draw_panel(CARD_WIDTH, CARD_HEIGHT, "#d8d5c8"), x + 2 * depth, y + depth
            )
        self._draw_card(top_card, x, y)
        self._paste_sprite(draw_badge(str(size), _WHITE), x + CARD_WIDTH - 20, y - 14)

    def _draw_player(self, seat: int, x: int, y: int, width: int) -> None:
        view = self.view
        is_highlighted = seat == view.current_player or seat in view.winners
        self._paste_sprite(
            draw_panel(width, _PANEL_HEIGHT, _PANEL_COLOR, GOLD if is_highlighted else None), x, y
        )
        indent = 0
        if seat == view.rules.dealer:
            self._paste_sprite(draw_badge("D", GOLD), x + 10, y + 6)
            indent = 32
        self._draw_text(
            view.seat_names[seat],
            x + 12 + indent,
            y + 9,
            17,
            GOLD if is_highlighted else _WHITE,
            width - 140,
        )
        pile_x = x + width - CARD_WIDTH - 16
        self._draw_card_row(view.hands[seat], x + 12, y + 38, width - CARD_WIDTH - 42)
        if view.rules.teams == "partners":
            color = _TEAM_COLORS[view.rules.team_indices[seat]]
            self._draw_text(f"team {view.count_team_cards(seat)}", pile_x - 10, y + 6, 14, color)
        else:
            self._draw_text("pile", pile_x + 4, y + 14, 14, _LABEL_COLOR)
        self._draw_pile(view.tops[seat], view.pile_sizes[seat], pile_x, y + 38)

    def _draw_center(self) -> None:
        """Draw the stock, the table cards and the cards that the last move captured."""
        view = self.view
        max_width = 570
        self._draw_text("stock", 22, _TABLE_Y - 24, 14, _LABEL_COLOR)
        self._draw_pile(None, view.stock_size, 20, _TABLE_Y)
        row_width = min(max_width, len(view.table) * (CARD_WIDTH + 6) - 6)
        self._draw_card_row(
            view.table,
            min((WIDTH - row_width) // 2, 130 + max_width - row_width),
            _TABLE_Y,
            max_width,
        )
        if (move := view.last_move) and move.captured_cards:
            self._draw_text("just taken", WIDTH - 138, _TABLE_Y - 24, 14, _LABEL_COLOR)
            self._draw_card_row(move.captured_cards, WIDTH - 140, _TABLE_Y, 120)


def render_rgb(view: View) -> Array:
    """Return `view` as an RGB image, uint8 (HEIGHT, WIDTH, 3)."""
    return np.array(_TableRenderer(view).image)


def encode_png(view: View) -> bytes:
    """Return `view` as a palette PNG, which is a third of the size of an RGB one."""
    file = BytesIO()
    _TableRenderer(view).image.quantize(method=Image.Quantize.FASTOCTREE).save(file, "PNG")
    return file.getvalue()


def encode_gif(views: Iterable[View]) -> bytes:
    """Return a looping GIF with a frame for each view. The last frame has a longer duration."""
    frames = [_TableRenderer(view).image for view in views]
    # One palette for all frames lets the file store only what changes.
    sampled_frames = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames[::8]]))
    palette = sampled_frames.quantize(method=Image.Quantize.FASTOCTREE)
    first_frame, *other_frames = (
        frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames
    )
    file = BytesIO()
    durations = [1100] * len(other_frames) + [4000]  # milliseconds
    first_frame.save(
        file, "GIF", save_all=True, append_images=other_frames, duration=durations, loop=0
    )
    return file.getvalue()
