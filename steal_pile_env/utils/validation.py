"""Validation of user-supplied options, and their conversion to built-in types."""

from numbers import Integral, Real
from typing import overload


@overload
def validate_option(name: str, value: object, allowed: range) -> int: ...
@overload
def validate_option(name: str, value: object, allowed: tuple[str, ...]) -> str: ...
def validate_option(name: str, value: object, allowed: range | tuple[str, ...]) -> int | str:
    """Return `value` as an `int` or a lower-case `str` in `allowed`, or raise `ValueError`.

    Strings are stripped, and a hyphen equals an underscore. `name` appears in the error message.
    """
    if isinstance(allowed, range):
        if type(value) is int and value in allowed:  # several times faster than the next check
            return value
        if isinstance(value, Integral) and not isinstance(value, bool) and int(value) in allowed:
            return int(value)
        expected = f"an integer from {allowed[0]:,} to {allowed[-1]:,}"
    else:
        spelling = value.strip().lower().replace("-", "_") if isinstance(value, str) else None
        for choice in allowed:
            if choice.replace("-", "_") == spelling:
                return choice
        expected = " or ".join(map(repr, allowed))
    raise ValueError(f"{name} must be {expected}, got {value!r}")


def validate_float(name: str, value: object, low: float, high: float) -> float:
    """Return `value` in [low, high] as a built-in `float`, which JSON can serialize."""
    if isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high:
        return float(value)
    raise ValueError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}")
