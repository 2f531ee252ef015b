"""The global variables of a copied function."""

from functools import wraps
from types import FunctionType
from typing import Any

from .sharing import list_global_names


class PrivateGlobals(dict[str, Any]):
    """A module's globals, in which `private_names` refer to copies and the others stay shared.

    `torch.compile` reads the dict's own items, and stores code here that other copies then run.
    """

    def __init__(self, source: dict[str, Any]) -> None:
        super().__init__(source)
        self.shared: dict[str, Any] = getattr(source, "shared", source)
        self.private_names: set[str] = {*getattr(source, "private_names", ())}
        self.assigned_names: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        is_local = name in self.private_names or name in self.assigned_names
        return super().__getitem__(name) if is_local else self.shared[name]

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self.shared[name] = value


def forward_assignments(function: FunctionType) -> Any:
    """Return `function`, wrapped if it has a `global` statement, which bypasses `__setitem__`."""
    if not (names := {*list_global_names(function.__code__, ("STORE_GLOBAL",))}):
        return function

    @wraps(function)
    def call_and_forward(*args: Any, **kwargs: Any) -> Any:
        if not isinstance(namespace := function.__globals__, PrivateGlobals):
            return function(*args, **kwargs)  # It has been pickled, or wrapped again.
        shared_names = names - namespace.private_names
        before = {name: namespace.shared[name] for name in shared_names & namespace.shared.keys()}
        namespace.update(before)
        namespace.assigned_names |= shared_names
        try:
            return function(*args, **kwargs)
        finally:
            for name in shared_names & namespace.keys():
                if name not in before or namespace[name] is not before[name]:
                    namespace.shared[name] = namespace[name]

    return call_and_forward
