"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Re-raise a `ModuleNotFoundError` in the block with the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this feature requires the {extra} extra (module {error.name} is missing): "
            f'run pip install ".[{extra}]" in a clone of steal-pile',
            name=error.name,
        ) from None
