"""Self-contained HTML pages. The types of their data are declared in `viewer/viewer.js`."""

import json
from base64 import b64encode
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any

from ..cards import SUIT_SYMBOLS, format_card
from .view import View

_VIEWER_DIRECTORY = Path(__file__).with_name("viewer")
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'">
<title>Steal Pile</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</html>
"""
# A notebook that distrusts an output removes `onload`, which leaves the image.
_NOTEBOOK_OUTPUT = """<img alt="{text}" src="{image}" data-page="{page}" onload="
const frame = Object.assign(document.createElement('iframe'), {{
  title: 'Steal Pile', sandbox: 'allow-scripts', srcdoc: this.dataset.page,
  style: 'width: 100%; height: 680px; border: 0' }});
this.replaceWith(frame)">"""


def describe_game(views: Iterable[View], seat: int | None, turn: int = 0) -> dict[str, Any]:
    """Return a game that opens at `turn`, as `seat` sees it. It contains only what `views` show."""
    views = list(views)
    first, rules = views[0], views[0].rules
    return {
        "names": first.seat_names,
        "partners": [max({*rules.get_team_seats(x)} - {x}, default=None) for x in rules.seats],
        "canChooseSeat": first.viewer is None,
        "seat": seat,
        "turn": turn,
        "frames": [*map(_describe_view, views)],
    }


def _describe_view(view: View) -> dict[str, Any]:
    move = view.last_move
    return {
        "hands": [_format_cards(hand) for hand in view.hands],
        "table": _format_cards(view.table),
        "tops": _format_cards(view.tops),
        "scores": [_format_score(view, seat) for seat in view.rules.seats],
        "stockSize": view.stock_size,
        "player": view.current_player,
        "winners": view.winners,
        "story": view.story(),
        "status": view.format_status(),
        "move": move
        and {
            "seat": move.seat,
            "card": format_card(move.card, SUIT_SYMBOLS),
            "isDiscard": move.is_discard,
            "captured": _format_cards(move.captured_cards),
            "victim": move.victim_seat,
        },
    }


def _format_score(view: View, seat: int) -> str:
    team_score = f"\nTeam: {view.count_team_cards(seat)}" * (view.rules.teams == "partners")
    return f"Pile: {view.pile_sizes[seat]}{team_score}"


def _format_cards(cards: Iterable[int | None]) -> list[str | None]:
    return [None if card is None else format_card(card, SUIT_SYMBOLS) for card in cards]


def format_page(**data: Any) -> str:
    """Return the page of a `game`, a `report` or a `live` game."""
    style, script = (
        (_VIEWER_DIRECTORY / name).read_text("utf-8") for name in ("viewer.css", "viewer.js")
    )
    # Without "<", no name or reply can end the script element.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
    return _PAGE.format(style=style, script=script, data=text)


def format_notebook_output(page: str, view: View) -> str:
    """Return the image of `view`, which replaces itself by `page` where scripts may run."""
    image = format_image_url(view._repr_png_())
    return _NOTEBOOK_OUTPUT.format(text=escape(view.story()), image=image, page=escape(page))


def format_image_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"
