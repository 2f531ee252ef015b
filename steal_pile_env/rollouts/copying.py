"""Copying of a policy's mutable state, while its weights, clients and locks stay shared."""

import sys
from array import array
from collections import UserDict, defaultdict, deque
from contextlib import suppress
from copy import copy
from enum import Enum
from functools import cached_property, lru_cache, partial
from logging import Logger
from socket import socket
from threading import Lock, RLock
from traceback import walk_stack
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..game.encoding import Layout
from ..game.options import Rules

MAX_COPIED_BYTES = 65_536  # a larger array or tensor is copied only if the policy writes to it

_SCALAR_TYPES = {type(None), bool, int, float, str, bytes, object}
_SHARED_TYPES = type, ModuleType, Enum, Logger, np.generic, np.dtype, Rules, Layout
_CONTAINER_TYPES = list, dict, set, deque, np.ndarray
# The objects of these modules are immutable, or are caches.
_COMPILER_MODULE_PREFIXES = "jax.", "jaxlib", "torch._dynamo", "numba."
_LOCK_AND_SOCKET_TYPES = Lock, type(RLock()), socket


class StateCopier:
    """A `copy.deepcopy` that copies a policy's mutable state and shares everything else.

    Args:
        call_hooks: Whether to copy an object with its `__copy__`. That may reset the state, so pass
            False for a copy in the middle of a game.
        share_arrays: Whether a NumPy array larger than `MAX_COPIED_BYTES` becomes a read-only view
            instead of a copy.
    """

    def __init__(self, call_hooks: bool = True, share_arrays: bool = True) -> None:
        self.call_hooks, self.share_arrays = call_hooks, share_arrays
        self.has_shared_arrays = False
        self._memo: dict[int, Any] = {}

    def copy(self, value: Any, is_policy: bool = False) -> Any:
        """Return a copy of `value`. With `is_policy`, it is never treated as a shared resource."""
        if type(value) in _SCALAR_TYPES or isinstance(value, _SHARED_TYPES):
            return value
        if id(value) not in self._memo:
            self._memo[id(value)] = self._copy_by_type(value, is_policy)
        return self._memo[id(value)]

    def _copy_by_type(self, value: Any, is_policy: bool) -> Any:
        torch = sys.modules.get("torch")
        match value:
            case FunctionType():
                return self._copy_function(value)
            case MethodType():
                return MethodType(value.__func__, self.copy(value.__self__, is_policy))
            case BuiltinMethodType() if isinstance(value.__self__, _CONTAINER_TYPES):
                return getattr(self.copy(value.__self__), value.__name__)
            case partial():
                function = self.copy(value.func, is_policy)
                clone = partial(function, *self.copy(value.args), **self.copy(value.keywords))
                vars(clone).update(vars(value))
                return clone
            case np.ndarray():
                return self._copy_array(value)
            case tuple():
                items = [*map(self.copy, value)]
                is_unchanged = all(new is old for new, old in zip(items, value, strict=True))
                return value if is_unchanged else tuple.__new__(type(value), items)
            case _LazyDictCopy():
                return self.copy_container(value.data)
            case dict() if _is_large_dict(value):
                return _LazyDictCopy(value)
            case dict() | list() | deque() | set() | bytearray() | array():
                return self.copy_container(value)
            case _ if torch and isinstance(value, torch.Tensor):
                return _copy_tensor(value, is_parameter=isinstance(value, torch.nn.Parameter))
            case _ if type(value).__name__ == "OptimizedModule":  # from `torch.compile`
                return type(value)(self.copy(value._orig_mod, is_policy), value.dynamo_ctx)
        return self._copy_object(value) if is_policy or not _is_resource(value) else value

    def _copy_array(self, value: Any) -> Any:
        if value.dtype == object:
            return np.frompyfunc(self.copy, 1, 1)(value)
        if value.nbytes <= MAX_COPIED_BYTES or not self.share_arrays:
            return value.copy("K")
        self.has_shared_arrays |= value.flags.writeable
        view = value.view()
        view.flags.writeable = False
        return view

    def copy_container(self, value: Any) -> Any:
        clone = self._memo[id(value)] = copy(value)
        items = value.values() if isinstance(value, dict) else value
        if isinstance(value, dict | list | deque) and not _SCALAR_TYPES.issuperset(
            map(type, items)
        ):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if (copied := self.copy(item)) is not item:
                    clone[key] = copied
        return clone

    def _copy_object(self, value: Any) -> Any:
        copy_hook = getattr(type(value), "__copy__", None)
        # The hooks in `collections` make shallow copies.
        if copy_hook and getattr(copy_hook, "__module__", None) != "collections":
            clone = copy_hook(value)
            if self.call_hooks or clone is value:
                return clone
        try:
            clone = self._memo[id(value)] = object.__new__(type(value))
        except TypeError:  # an extension type, such as a random generator or SimpleNamespace
            if not isinstance(value, SimpleNamespace):
                return copy(value) if copy_hook else value
            clone = self._memo[id(value)] = copy(value)
        state: Any = object.__getstate__(value)
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        if hasattr(clone, "__dict__"):
            cls: type = type(value)
            inherited = {name: getattr(value, name) for name in _find_class_containers(cls)}
            for name, item in (inherited | (attributes or {})).items():
                vars(clone)[name] = self.copy(item)
        for name, item in slots.items():
            object.__setattr__(clone, name, self.copy(item))
        return clone

    def _copy_function(self, function: FunctionType) -> FunctionType:
        """Return `function` with copies of its default arguments and its closure."""
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        has_state = function.__closure__ or any(
            isinstance(item, _CONTAINER_TYPES) for item in defaults
        )
        if not has_state or str(function.__globals__.get("__name__")).startswith(
            _COMPILER_MODULE_PREFIXES
        ):
            return function
        names, cells = function.__code__.co_freevars, function.__closure__ or ()
        private_cells = [
            cell
            for name, cell in zip(names, cells, strict=True)
            if not _is_shared_variable(name, cell)
        ]
        # Memoize the new function and cells before filling them: the closure may refer to them.
        unfilled_cells = [cell for cell in private_cells if id(cell) not in self._memo]
        self._memo |= {id(cell): CellType() for cell in unfilled_cells}
        closure = tuple(self._memo.get(id(cell), cell) for cell in cells)
        clone = FunctionType(
            function.__code__, function.__globals__, function.__name__, None, closure
        )
        self._memo[id(function)] = clone
        for cell in unfilled_cells:
            self._memo[id(cell)].cell_contents = self.copy(cell.cell_contents)
        clone.__defaults__ = self.copy(function.__defaults__)
        clone.__kwdefaults__ = self.copy(function.__kwdefaults__)
        vars(clone).update({name: self.copy(item) for name, item in vars(function).items()})
        return clone


class _LazyDictCopy(UserDict[Any, Any]):
    """A copy of a large dict, such as a tabular policy. A lookup copies only that item."""

    def __init__(self, original: dict[Any, Any]) -> None:
        self._original, self._copier = original, StateCopier(share_arrays=False)

    @cached_property
    def data(self) -> Any:  # type: ignore[override]
        """The full copy, created by the first operation other than a lookup."""
        return self._copier.copy_container(self._original)

    def __contains__(self, key: Any) -> bool:
        return key in vars(self).get("data", self._original)

    def __getitem__(self, key: Any) -> Any:
        if "data" in vars(self) or key not in self._original:
            return self.data[key]
        return self._copier.copy(self._original[key])


def _copy_tensor(tensor: Any, is_parameter: bool) -> Any:
    if is_parameter or tensor.requires_grad:
        return tensor
    if tensor.nbytes > MAX_COPIED_BYTES:
        with suppress(RuntimeError):  # memory that torch does not own cannot be copied on write
            return tensor._lazy_clone()
    return tensor.clone()


def _is_resource(value: Any) -> bool:
    """Return whether `value` is a lock, file, client, optimizer or immutable JAX array."""
    cls = type(value)
    if hasattr(cls, "__del__") or cls.__module__.startswith(
        (*_COMPILER_MODULE_PREFIXES, "torch.optim")
    ):
        return True
    attributes = getattr(value, "__dict__", {}).values()
    is_client = (
        hasattr(cls, "close")
        or hasattr(cls, "__exit__")
        or cls.__module__ == "threading"
        or any(isinstance(item, _LOCK_AND_SOCKET_TYPES) for item in attributes)
    )
    return is_client and not callable(value)


def _is_large_dict(mapping: dict[Any, Any]) -> bool:
    """Return whether copying all items of `mapping` would take more than about 0.1 ms."""
    if type(mapping) not in (dict, defaultdict) or len(mapping) <= 256:
        return False
    return len(mapping) > 10_000 or not _SCALAR_TYPES.issuperset(map(type, mapping.values()))


@lru_cache(maxsize=256)
def _find_class_containers(cls: type) -> list[str]:
    """Return the names of the class attributes that `self.name.append(...)` would mutate."""
    attributes = {name: item for base in cls.__mro__[::-1] for name, item in vars(base).items()}
    return [
        name
        for name, item in attributes.items()
        if isinstance(item, _CONTAINER_TYPES) and not name.startswith("__")
    ]


def _is_shared_variable(name: str, cell: CellType) -> bool:
    """Return whether a closure variable is data that other code reads, such as a results list."""
    if cell == CellType():  # not yet assigned
        return True
    if isinstance(cell.cell_contents, _CONTAINER_TYPES):
        if sys.getrefcount(cell.cell_contents) > 2:  # the cell's reference, and this call's
            return True
    elif type(cell.cell_contents) not in _SCALAR_TYPES:
        return False
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if name in frame.f_code.co_cellvars)
    return any(frame.f_locals.get(name) is cell.cell_contents for frame in frames)
