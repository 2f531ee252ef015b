"""Tests of saving, loading and replaying records."""

import json
import os

import numpy as np
import pytest

from helpers import (
    ALL_RULES,
    create_batch_at_turn,
    create_deck,
    format_rules_id,
)
from steal_pile_env import Record, Rules, parse_cards
from steal_pile_env.cards import Card


@pytest.mark.parametrize("rules", ALL_RULES[::3], ids=format_rules_id)
def test_loaded_record_and_its_views_match_engine(rules, tmp_path):
    games = create_batch_at_turn(rules, rules.num_moves, num_games=3)
    games.record(2).save(tmp_path / "game.json")
    record = Record.load(tmp_path / "game.json")
    assert record == games.record(2)
    assert (record.game().state() == games.state()[2]).all()
    for turn, view in enumerate(record.views(0)):
        fields = games.layout.split(record.game(turn).observe(0)[0])
        visible_cards = {"hand": view.hands[0], "table": view.table}
        for name, cards in visible_cards.items():
            assert [card // 4 for card in cards] == np.repeat(
                range(rules.num_ranks), fields[name]
            ).tolist()
        tops = [top.argmax() if top.any() else None for top in fields["tops"].T]
        assert [None if card is None else card // 4 for card in view.tops] == tops


@pytest.fixture
def saved_record(tmp_path):
    """Return a record of two moves and the path of its file."""
    deck = create_deck("7C 3C 4C 5C", "7S 7D 2C 2D", "KD 7H 2H 2S")
    record = Record.of(Rules(), deck, parse_cards("7D K"), dealer=0, players=["a", "b"])
    record.save(tmp_path / "game.json")
    return record, tmp_path / "game.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_accepts_unicode_encodings_and_card_spellings(saved_record, encoding):
    record, path = saved_record
    content = json.loads(path.read_text()) | {"moves": ["7♦", "k"]}
    content["deck"] = content["deck"].lower().replace("10", "t").replace(" ", ", ")
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding, newline="\r\n")
    assert Record.load(path) == record


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"moves": "7D AS"}, "move 2 plays AS, but seat 1 has KD 7H 2H 2S"),
        ({"moves": "7D X"}, "moves: 'X' is not a card"),
        ({"deck": "7C 3C"}, "deck: expected 52 cards, got 2"),
        ({"deck": "7C " * 52}, "deck: the 7C is named 52 times"),
        ({"dealer": 2}, "dealer must be"),
        ({"dealer": "x"}, "dealer"),
        ({"players": ["a"]}, "players must have 2 names"),
        ({"rules": {"hand_size": 9}}, "rules: hand_size"),
        ({"rules": {"jokers": 1}}, "rules: unknown rule option 'jokers'"),
        ({"version": 3}, "format version 3"),
        ({"format": "other"}, "has format 'other'"),
        ({"moves": " " * 200_000}, "over the limit"),
    ],
)
def test_load_error_identifies_invalid_field(saved_record, overrides, expected_message):
    path = saved_record[1]
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(ValueError, match=expected_message):
        Record.load(path)


def test_load_rejects_non_unicode_file(saved_record):
    path = saved_record[1]
    path.write_text(path.read_text().replace('"a"', '"José"'), "cp1252")
    with pytest.raises(ValueError, match=r"not Unicode text \(byte 0xe9 on line \d+\).*UTF-8"):
        Record.load(path)


def test_save_preserves_file_mode_and_symlink(saved_record):
    record, path = saved_record
    path.chmod(0o600)
    (link := path.with_name("link.json")).symlink_to(path)
    record.append_move(Card(5)).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert len(Record.load(path).moves) == 3


def test_save_rejects_named_pipe(saved_record):
    record, path = saved_record
    os.mkfifo(pipe := path.with_name("pipe"))
    with pytest.raises(OSError, match="not a regular file"):
        record.save(pipe)
