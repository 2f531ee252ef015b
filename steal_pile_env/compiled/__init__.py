"""The rules, compiled by Numba on first use, and the memory layout that they run on."""

from .jit import NUM_PLAYERS, kernel
from .random import sample_rank
from .storage import (
    LANES,
    get_game_offset,
    load_state_at_turn,
    load_turn_fields,
    pack_rules,
    unpack_rules,
)

__all__ = [
    "LANES",
    "NUM_PLAYERS",
    "get_game_offset",
    "kernel",
    "load_state_at_turn",
    "load_turn_fields",
    "pack_rules",
    "sample_rank",
    "unpack_rules",
]
