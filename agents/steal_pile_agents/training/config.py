"""Reading a TOML file of settings, and matching the names that a user typed to fields."""

import tomllib
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from steal_pile_env.utils import read_text

_MAX_BYTES = 100_000
_TABLES = "rules", "settings"  # as in a run's settings.json


def read_config(path: Path, names: Collection[str]) -> dict[str, Any]:
    """Return the values in a TOML file, by the field among `names` that each key spells.

    Raises:
        ValueError: If the file is not TOML, or a key is unknown or repeated.
    """
    try:
        content = tomllib.loads(read_text(path, _MAX_BYTES))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Quote strings, and write decimals with a point"
        ) from None
    options = {}
    for key, value in _iterate_items(content):
        if isinstance(value, dict):
            raise ValueError(f"{path} has the unknown table [{key}]: use [rules] or [settings]")
        if key.lower() in ("out", "resume", "games"):
            raise ValueError(f"{path} cannot set {key}: pass --{key.lower()} on the command line")
        name = find_setting_name(key, names, source=str(path))
        if name in options:
            raise ValueError(f"{path} sets {name} twice: remove one")
        options[name] = [value] if name == "opponent" and not isinstance(value, list) else value
    return options


def find_setting_name(key: str, names: Collection[str], source: str) -> str:
    """Return the field that `key` spells, as in Python or on the command line, in any case."""
    spellings = {x: name for name in names for x in (name, name.removeprefix("num_"))}
    if name := spellings.get(normalized := key.strip().lower().replace("-", "_")):
        return name
    similar = get_close_matches(normalized, spellings, n=1)
    remedy = f"did you mean {similar[0]}?" if similar else f"choose from {', '.join(names)}"
    raise ValueError(f"{source} has the unknown setting {key!r}: {remedy}")


def _iterate_items(content: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        is_table = key.lower() in _TABLES and isinstance(value, dict)
        yield from value.items() if is_table else [(key, value)]
