"""The value table of a solved game, and its file: a NumPy `.npz` archive without pickles."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from zipfile import ZIP_LZMA, ZIP_STORED

import msgspec
import numpy as np

from steal_pile_env import Rules
from steal_pile_env.game import ENVIRONMENT_VERSION
from steal_pile_env.utils import Array, report_corruption

from ..utils.archives import (
    check_environment_version,
    detect_corruption,
    read_archive,
    write_archive,
)
from .keys import compute_keys, create_index
from .patterns import TWO_SEAT_CODE_COUNT
from .payoffs import Continuation
from .states import StateSpace

FORMAT_VERSION = 1
VALUE_SCALE = 65534  # a stored bound is a win share times this. It is even, so that a tie is exact
_MAX_BYTES = 2**30  # of the file, and of its uncompressed content


class Header(msgspec.Struct, tag="steal-pile-values", tag_field="format", kw_only=True):
    version: int = FORMAT_VERSION
    environment_version: int = ENVIRONMENT_VERSION
    rules: dict[str, Any]
    tolerance: float
    lower: float  # of seat 0's win share in the whole game
    upper: float
    completed_tasks: Annotated[int, msgspec.Meta(ge=0)] | None = None  # only in a checkpoint


class TableLevel(NamedTuple):
    """The states at the start of one deal, or at the end of the game."""

    patterns: Array  # in the order of their keys
    is_possible: Array  # (patterns, pile sizes)
    bounds: Array  # float32 (patterns, pile sizes, 2)


@dataclass(frozen=True, eq=False)
class ValueTable:
    """Certified bounds on seat 0's win share in every state between deals.

    Attributes:
        rules: The rules of the game.
        tolerance: The tolerance with which the game was solved.
        lower: The win share that seat 0's certified strategy gets against any opponent.
        upper: The most that seat 0 can get against seat 1's certified strategy.
        levels: The states before each deal, and after the last.
        completed_tasks: The progress of an unfinished run, or None.
    """

    rules: Rules
    tolerance: float
    lower: float
    upper: float
    levels: list[TableLevel]
    completed_tasks: int | None = None

    @property
    def best_response_share(self) -> float:
        """The most that any opponent wins against the certified strategy, over both seats."""
        return (self.upper + 1 - self.lower) / 2

    @cached_property
    def continuations(self) -> list[Continuation]:
        """An index and the bounds of each level."""
        weights = StateSpace(self.rules).key_weights
        return [Continuation(create_index(weights, x.patterns), x.bounds) for x in self.levels]

    @cached_property
    def midpoints(self) -> list[Continuation]:
        """`continuations`, with both bounds replaced by their mean."""
        return [x._replace(bounds=(x.bounds + x.bounds[..., ::-1]) / 2) for x in self.continuations]


def save_table(table: ValueTable, path: Path) -> None:
    """Write `table` atomically. The same table gives the same bytes."""
    header = Header(
        rules=asdict(table.rules),
        tolerance=table.tolerance,
        lower=table.lower,
        upper=table.upper,
        completed_tasks=table.completed_tasks,
    )
    arrays = {}
    for number, level in enumerate(table.levels):
        order = np.lexsort(level.patterns.T[::-1])
        bounds = level.bounds[order][level.is_possible[order]]
        arrays[f"patterns_{number}"] = level.patterns[order]
        arrays[f"is_possible_{number}"] = level.is_possible[order]
        arrays[f"bounds_{number}"] = np.rint(bounds * VALUE_SCALE).astype("<u2")
    compression = ZIP_LZMA if table.completed_tasks is None else ZIP_STORED
    write_archive(path, header, arrays, compression)


@report_corruption("restore it, or delete it and run steal-pile solve again")
def load_table(path: Path) -> ValueTable:
    """Read a table or a checkpoint. Raise `ValueError` if the file is not a valid one."""
    header, arrays = read_archive(path, Header, FORMAT_VERSION, _MAX_BYTES)
    check_environment_version(path, header.environment_version)
    with detect_corruption(path):
        space = StateSpace(Rules().replace_options(**header.rules))
        turns = [*(deal.start for deal in space.rules.deal_turns), space.rules.num_moves]
        levels = [_read_level(arrays, space, number, turn) for number, turn in enumerate(turns)]
    return ValueTable(
        space.rules, header.tolerance, header.lower, header.upper, levels, header.completed_tasks
    )


def _get_array(arrays: dict[str, Array], name: str, dtype: str) -> Array:
    if arrays[name].dtype.str[1:] != dtype:
        raise ValueError(f"{name} has dtype {arrays[name].dtype}")
    return arrays[name]


def _read_level(arrays: dict[str, Array], space: StateSpace, number: int, turn: int) -> TableLevel:
    """Read one level, and check the shapes and codes on which the kernels rely."""
    patterns = _get_array(arrays, f"patterns_{number}", "u1")
    is_possible = _get_array(arrays, f"is_possible_{number}", "b1")
    stored_bounds = _get_array(arrays, f"bounds_{number}", "u2")
    if (
        patterns.shape[1:] != (space.rules.num_ranks + 1,)
        or is_possible.shape != (len(patterns), space.rules.table_size + turn + 1)
        or stored_bounds.shape != (is_possible.sum(), 2)
        or patterns.max(initial=0) >= TWO_SEAT_CODE_COUNT
    ):
        raise ValueError(f"the arrays of level {number} do not fit the rules")
    bounds = create_trivial_bounds(is_possible.shape)
    bounds[is_possible] = stored_bounds / VALUE_SCALE
    order = np.argsort(compute_keys(space.key_weights, patterns))
    return TableLevel(patterns[order], is_possible[order], bounds[order])


def create_trivial_bounds(shape: tuple[int, ...]) -> Array:
    return np.tile(np.array([0, 1], np.float32), (*shape, 1))
