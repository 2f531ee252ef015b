"""Atomic writes, and reads with size, encoding and version checks."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

import msgspec

type _Content = bytes | str | Iterable[bytes]


class CorruptFileError(ValueError):
    """A file is damaged, or has another format. `report_corruption` adds the remedy."""


@contextmanager
def report_corruption(remedy: str) -> Iterator[None]:
    """Append `remedy` to a `CorruptFileError`, since only the caller knows what the file is for."""
    try:
        yield
    except CorruptFileError as error:
        raise ValueError(f"{error}: {remedy}") from None


class _VersionHeader(msgspec.Struct):
    version: int
    format: str | None = None


def write_atomically(path: Path, content: _Content) -> None:
    """Write `content` so that a crash or a full disk leaves either the old or the new content.

    A replaced file keeps its mode. If `path` is a symbolic link, its target is replaced.
    """
    write_files(Path(), {path: content})


def write_files(directory: Path, files: Mapping[Any, _Content]) -> None:
    """Write each file atomically, by its relative path. If one cannot be written, none is."""
    with ExitStack() as stack:
        for name, content in files.items():
            stack.enter_context(_stage_file(directory / name, content))


@contextmanager
def _stage_file(path: Path, content: _Content) -> Iterator[None]:
    """Write a temporary file, and rename it to `path` unless the block raises an exception."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{path} exists and is not a regular file: choose another path")
    # Resuming a training run deletes leftover temporary files by this suffix.
    temporary_path = target.with_name(f".{token_hex(8)}.draft")
    try:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                content = content.encode() if isinstance(content, str) else content
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        yield
        temporary_path.replace(target)
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def format_json(content: object) -> str:
    return msgspec.json.format(msgspec.json.encode(content)).decode() + "\n"


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raise an error unless `path` is a regular file of at most `max_bytes` bytes."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory: pass the path of a file")
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}: check the path")
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path} is over the limit of {max_bytes:,} bytes: check the path")


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of a JSON file, detecting UTF-8, UTF-16 or UTF-32."""
    check_file_size(path, max_bytes)
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path} is not Unicode text (byte {content[error.start]:#04x} on line {line}): "
            "save it again as UTF-8"
        ) from None


def decode_versioned[Content: msgspec.Struct](
    path: Path, text: str, struct_type: type[Content], max_version: int
) -> Content:
    """Decode the JSON `text` of `path` as `struct_type`, after checking its format and version."""
    try:
        header = msgspec.json.decode(text, type=_VersionHeader)
        expected_format = struct_type.__struct_config__.tag
        if header.format not in (None, expected_format):
            raise CorruptFileError(f"{path} has format {header.format!r}, not {expected_format!r}")
        if not 1 <= header.version <= max_version:
            raise ValueError(
                f"{path} has format version {header.version}, expected 1 to {max_version}: "
                "upgrade steal-pile"
            )
        return msgspec.json.decode(text, type=struct_type)
    except (msgspec.DecodeError, RecursionError) as error:
        raise CorruptFileError(f"{path} is corrupt or has another format ({error})") from None
