"""Tests of rendering a view as text and as an image."""

import io

import pytest
from PIL import Image

from helpers import (
    create_batch_at_turn,
    create_game_after_moves,
)
from steal_pile_env import Record, Rules
from steal_pile_env.records import image
from steal_pile_env.records.sprites import draw_card_face
from steal_pile_env.utils.fonts import escape_missing_glyphs


def test_story_describes_last_move():
    record = create_game_after_moves("7C 3C", ["7S 7D", "KD 7H"], "7S KD 7D 7H").record()
    assert [view.story() for view in record.views(0)][3:] == [
        "player_0 plays 7♦ to the table.",
        "player_1 plays 7♥ and takes 7♦ and steals 2 cards from player_0.",
    ]


def test_player_names_with_control_characters_render_safely():
    record = Record.of(Rules(), range(52), players=["\x1b[2J\n", "é" * 300])
    assert "\x1b" not in str(record.view(0))
    assert record.view(0).picture().shape == (image.HEIGHT, image.WIDTH, 3)


def test_distinct_non_ascii_names_render_distinct_images():
    names = "José", "Josè", "Иван", "Петр", "山田", "田中"
    pictures = (
        Record.of(Rules(), range(52), players=[name, "b"]).view(0).picture() for name in names
    )
    assert len({picture.tobytes() for picture in pictures}) == len(names)
    assert [*map(escape_missing_glyphs, names)] == [*names[:4], "\\u5c71\\u7530", "\\u7530\\u4e2d"]


@pytest.mark.parametrize("encoding", ["cp932", "cp1252"])
def test_human_render_uses_suit_letters_for_legacy_encodings(encoding, monkeypatch):
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), encoding))
    create_game_after_moves("7C 3H", ["7S 8D", "9H KD"], "").record().view(0).render("human")
    output.seek(0)
    assert "Table: 3H 7C" in output.read()


def test_card_faces_are_distinct():
    assert len({draw_card_face(card).tobytes() for card in range(52)}) == 52


@pytest.mark.parametrize("num_players", [2, 3, 4])
def test_rgb_png_and_gif_outputs_render_game(num_players):
    record = create_batch_at_turn(Rules(num_players), 6, num_games=1).record(0)
    pixels = record.view(0).picture()
    assert (pixels.min(axis=2) > 240).mean() > 0.03  # white card faces
    assert Image.open(io.BytesIO(record._repr_png_())).size == (image.WIDTH, image.HEIGHT)
    assert Image.open(io.BytesIO(image.encode_gif(record.views("spectator")))).n_frames == 7
