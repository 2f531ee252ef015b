"""Counts and texts of text policies' replies, however deeply another policy wraps them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from .tables import TextTable

_KEYS = "decisions", "asked_again", "played_at_random"
_active_counters: ContextVar[tuple[Counter[str], ...]] = ContextVar("counters", default=())

ReplyLog = dict[tuple[str, int], str]  # by a decision's first prompt and its action
active_reply_log: ContextVar[ReplyLog | None] = ContextVar("reply_log", default=None)


@contextmanager
def count_replies(counts: Counter[str], is_isolated: bool = False) -> Iterator[None]:
    """Add the block's replies to `counts`, and to the outer blocks' unless `is_isolated`."""
    token = _active_counters.set((counts, *(() if is_isolated else _active_counters.get())))
    try:
        yield
    finally:
        _active_counters.reset(token)


def add_replies(**counts: int) -> None:
    for counter in _active_counters.get():
        counter.update(counts)


def create_reply_tables(counts_by_name: Mapping[str, Mapping[str, int]]) -> list[TextTable]:
    """Return a table of the policies that have replies, or no table if there are none."""
    rows = [
        [name, *(f"{x[key]:,}" for key in _KEYS), f"{x['played_at_random'] / x['decisions']:.1%}"]
        for name, x in counts_by_name.items()
        if x
    ]
    header = ["policy", *(key.replace("_", " ") for key in _KEYS), "fraction at random"]
    return [TextTable("Text agents' answers", header, rows)] if rows else []
