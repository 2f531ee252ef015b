"""The options, rules of play, scores and observation encoding. They depend only on NumPy."""

from .actions import create_illegal_action_error
from .bits import (
    NIBBLE_ONES,
    get_byte,
    get_nibble,
    pack_byte,
    pack_nibble,
    sum_bytes,
    sum_nibbles,
    where,
)
from .decks import shuffle_decks
from .encoding import extract_summary, layout_of
from .fields import OBSERVATION_TYPES
from .options import ENVIRONMENT_VERSION, MAX_TABLE_SIZE, resolve_rules, validate_rules
from .play import (
    compute_gain,
    compute_move_gain,
    end_deal,
    find_stolen_piles,
    get_legal_ranks,
    play_card,
)
from .scores import REWARD_TYPES, compute_win_share
from .state import flatten_state, unflatten_state

__all__ = [
    "ENVIRONMENT_VERSION",
    "MAX_TABLE_SIZE",
    "NIBBLE_ONES",
    "OBSERVATION_TYPES",
    "REWARD_TYPES",
    "compute_gain",
    "compute_move_gain",
    "compute_win_share",
    "create_illegal_action_error",
    "end_deal",
    "extract_summary",
    "find_stolen_piles",
    "flatten_state",
    "get_byte",
    "get_legal_ranks",
    "get_nibble",
    "layout_of",
    "pack_byte",
    "pack_nibble",
    "play_card",
    "resolve_rules",
    "shuffle_decks",
    "sum_bytes",
    "sum_nibbles",
    "unflatten_state",
    "validate_rules",
    "where",
]
