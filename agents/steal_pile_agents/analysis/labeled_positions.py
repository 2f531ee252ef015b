"""Positions with the oracle's labels, and their files: `.npz`, or JSON Lines with prompts."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypedDict
from zipfile import ZIP_DEFLATED

import msgspec
import numpy as np

from steal_pile_env import Rules
from steal_pile_env.game import ENVIRONMENT_VERSION, layout_of
from steal_pile_env.utils import Array, read_text, report_corruption, write_atomically

from ..policies.prompts import format_prompt
from ..utils.archives import (
    check_environment_version,
    detect_corruption,
    read_archive,
    write_archive,
)
from ..utils.flags import format_rule_flags
from .oracle import compute_regrets

FORMAT_VERSION = 1
BUNDLED_POSITIONS = {"test-v1": Path(__file__).with_name("test-v1.npz")}
_MAX_COUNT_BY_SUFFIX = {".npz": 10_000_000, ".jsonl": 1_000_000}
_MAX_BYTES = 2**32
_DTYPES = {"observations": "i1", "action_values": "f4", "probabilities": "f4", "game_indices": "i4"}


class Header(msgspec.Struct, tag="steal-pile-positions", tag_field="format", kw_only=True):
    version: int = FORMAT_VERSION
    environment_version: int = ENVIRONMENT_VERSION
    rules: dict[str, Any]


class _StoredRow(TypedDict):
    """What is loaded from a line. Every line has the header, since a data set has only rows."""

    action_values: list[float | None]
    probabilities: list[float]
    observation: list[int]
    game_index: int
    rules: dict[str, Any]
    version: Literal[1]
    environment_version: int


class Row(_StoredRow):
    prompt: str
    turn: int


@dataclass(frozen=True, eq=False)
class LabeledPositions:
    """Positions of a two-player game, with one row each in every array.

    Attributes:
        rules: The rules of the game.
        observations: The current player's "history" observation, int8 (positions, size).
        action_values: Each rank's win share, float32 (positions, ranks); NaN if it is illegal.
        probabilities: The probability that `nash` plays each rank, float32 (positions, ranks).
        game_indices: The game that the position is from, int32 (positions,).
    """

    rules: Rules
    observations: Array
    action_values: Array
    probabilities: Array
    game_indices: Array

    def __len__(self) -> int:
        return len(self.observations)

    def __getitem__(self, rows: slice | Array) -> LabeledPositions:
        if isinstance(rows, int | np.integer):
            raise TypeError(f"index positions with a slice or an array, such as [[{rows}]]")
        return LabeledPositions(self.rules, *(getattr(self, name)[rows] for name in _DTYPES))

    @property
    def turns(self) -> Array:
        return layout_of(self.rules, "history").get_turn(self.observations)

    @property
    def regrets(self) -> Array:
        """The best action's value minus each action's, (positions, ranks); NaN if it is illegal."""
        return compute_regrets(self.action_values)

    def to_rows(self) -> list[Row]:
        """Return a dict for each position, with its `prompt` and the reward's `action_values`."""
        return [*self._generate_rows()]

    def save(self, path: str | PathLike[str]) -> None:
        """Write a `.npz` or `.jsonl` file atomically, replacing any existing one."""
        if validate_suffix(Path(path), len(self)) == ".jsonl":
            lines = (msgspec.json.encode(row) + b"\n" for row in self._generate_rows())
            write_atomically(Path(path), lines)
        else:
            arrays = {name: getattr(self, name) for name in _DTYPES}
            write_archive(Path(path), Header(rules=asdict(self.rules)), arrays, ZIP_DEFLATED)

    def _generate_rows(self) -> Iterator[Row]:
        for row, turn in enumerate(self.turns.tolist()):
            values = self.action_values[row].astype(float).round(6)
            yield Row(
                prompt=format_prompt(self.observations[row], self.rules),
                action_values=np.where(np.isnan(values), np.array(None), values).tolist(),
                probabilities=self.probabilities[row].astype(float).round(6).tolist(),
                observation=self.observations[row].tolist(),
                game_index=int(self.game_indices[row]),
                turn=turn,
                rules=asdict(self.rules),
                version=1,
                environment_version=ENVIRONMENT_VERSION,
            )


def concatenate_positions(parts: Iterable[LabeledPositions]) -> LabeledPositions:
    """Join at least one part, and convert the arrays to their documented dtypes."""
    parts = [*parts]
    arrays = (np.concatenate([getattr(x, k) for x in parts], dtype=_DTYPES[k]) for k in _DTYPES)
    return LabeledPositions(parts[0].rules, *arrays)


def validate_suffix(path: Path, position_count: int) -> str:
    """Return the suffix of `path`, or raise `ValueError` if it cannot store that many positions."""
    if (suffix := path.suffix.lower()) not in _MAX_COUNT_BY_SUFFIX:
        raise ValueError(f"a file of positions must end in .npz or .jsonl, got {path}")
    if position_count > (limit := _MAX_COUNT_BY_SUFFIX[suffix]):
        raise ValueError(
            f"up to {position_count:,} positions exceed the limit of {limit:,} for a {suffix} "
            "file: write several files, with fewer games and different seeds"
        )
    return suffix


def resolve_positions(
    source: LabeledPositions | str | PathLike[str], rules: Rules | None
) -> LabeledPositions:
    """Load `source` if necessary. Raise `ValueError` if it is empty or is not for `rules`."""
    positions = source if isinstance(source, LabeledPositions) else load_positions(source)
    if not len(positions):
        raise ValueError("there are no positions: generate more games, or lower the minimum spread")
    if rules and (difference := positions.rules.format_differences(rules)):
        flags = format_rule_flags(positions.rules) or "the standard rules"
        raise ValueError(f"the positions are for {difference}: use {flags}, or other positions")
    return positions


@report_corruption("restore it, or create it again with this version's steal-pile dataset")
def load_positions(name_or_path: str | PathLike[str]) -> LabeledPositions:
    """Load the bundled test set "test-v1", or a file from `steal-pile dataset`.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If the name is unknown, or the file is corrupt or has another format.
    """
    path = BUNDLED_POSITIONS.get(str(name_or_path).strip().lower(), Path(name_or_path))
    if not path.suffix:
        raise ValueError(f"positions must be test-v1, or a .npz or .jsonl file, got {name_or_path}")
    if validate_suffix(path, 0) == ".jsonl":
        header, arrays = _read_rows(path)
    else:
        header, arrays = read_archive(path, Header, FORMAT_VERSION, _MAX_BYTES)
    check_environment_version(path, header.environment_version)
    with detect_corruption(path):
        rules = Rules().replace_options(**header.rules)
        _check_arrays(positions := concatenate_positions([LabeledPositions(rules, **arrays)]))
    return positions


def _read_rows(path: Path) -> tuple[Header, dict[str, Array]]:
    text = read_text(path, _MAX_BYTES)
    with detect_corruption(path):
        rows = msgspec.json.Decoder(_StoredRow).decode_lines(text)
        if not rows or any(row["rules"] != rows[0]["rules"] for row in rows):
            raise ValueError("its rows have different rules" if rows else "it has no rows")
        keys = "observation", "action_values", "probabilities", "game_index"
        columns = ([row[key] for row in rows] for key in keys)  # type: ignore[literal-required]
        arrays = {k: np.array(x, _DTYPES[k]) for k, x in zip(_DTYPES, columns, strict=True)}
    return msgspec.convert(rows[0], Header), arrays


def _check_arrays(positions: LabeledPositions) -> None:
    layout, values = layout_of(positions.rules, "history"), positions.action_values
    masks = layout.field(positions.observations, "hand") > 0
    if not (
        masks.shape == values.shape == positions.probabilities.shape
        and positions.game_indices.shape == masks.shape[:1]
        and (positions.observations.view(np.uint8) <= layout.high).all()
        and np.isfinite(positions.probabilities).all()
        and np.where(masks, (values >= 0) & (values <= 1), np.isnan(values)).all()
    ):
        raise ValueError("its observations, labels and rules are inconsistent")
