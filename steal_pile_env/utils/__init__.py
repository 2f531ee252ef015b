"""Utilities that are independent of the game."""

from .arrays import Array
from .extras import require_extra
from .files import (
    CorruptFileError,
    check_file_size,
    decode_versioned,
    format_json,
    read_text,
    report_corruption,
    write_atomically,
    write_files,
)
from .fonts import escape_missing_glyphs
from .text import escape_control_characters, escape_for_stdout
from .validation import validate_float, validate_option

__all__ = [
    "Array",
    "CorruptFileError",
    "check_file_size",
    "decode_versioned",
    "escape_control_characters",
    "escape_for_stdout",
    "escape_missing_glyphs",
    "format_json",
    "read_text",
    "report_corruption",
    "require_extra",
    "validate_float",
    "validate_option",
    "write_atomically",
    "write_files",
]
