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
        self.assigned_names: set[str] = set()  # shared; an item here is a pending assignment

    def __contains__(self, name: object) -> bool:
        return name in self.shared or super().__contains__(name)

    def __getitem__(self, name: str) -> Any:
        if self.assigned_names:  # The caller may be about to call code that reads one of them.
            self.flush_assignments()
        return super().__getitem__(name) if name in self.private_names else self.shared[name]

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self.shared[name] = value

    def flush_assignments(self) -> None:
        for name in self.assigned_names & self.keys():
            self.shared[name] = self.pop(name)


def forward_assignments(function: FunctionType, namespace: PrivateGlobals) -> Any:
    """Return `function`, wrapped if it assigns a shared global, which bypasses `__setitem__`."""
    names = {*list_global_names(function.__code__, ("STORE_GLOBAL",))} - namespace.private_names
    if not names:
        return function
    namespace.assigned_names |= names
    for name in names:
        namespace.pop(name, None)

    @wraps(function)
    def call_and_forward(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        finally:
            if isinstance(function.__globals__, PrivateGlobals):  # unless it has been pickled
                function.__globals__.flush_assignments()

    return call_and_forward
