"""A deep copy that also copies closures, class attributes and global objects."""

import sys
from collections import OrderedDict, deque
from copy import copy, deepcopy
from functools import partial
from operator import is_
from threading import local
from types import BuiltinMethodType, CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, Literal

import numpy as np

from .namespaces import PrivateGlobals, forward_assignments
from .sharing import (
    SCALAR_TYPES,
    get_class_members,
    get_named_globals,
    is_container,
    is_shared,
    is_tensor,
    list_library_containers,
)

type CopyMode = Literal["new_game", "mid_game", "snapshot"]
_PLAIN_CONTAINER_TYPES = {dict, list, set, OrderedDict}
# Their `__copy__` does not choose what to share: it shares everything.
_SHALLOW_COPY_PACKAGES = "builtins", "collections", "pydantic.", "torch."


class Copier:
    """Copies everything that a value reaches, except what `sharing` lists.

    Args:
        mode: "new_game" shares weights and global containers, and calls `__copy__`. "mid_game"
            shares the same, but keeps the state that `__copy__` resets. "snapshot" also copies
            weights and global containers, and calls `__deepcopy__`.
    """

    def __init__(self, mode: CopyMode) -> None:
        self._mode, self._is_snapshot = mode, mode == "snapshot"
        self._memo: dict[int, Any] = {}
        self._classes: dict[type, type] = {}
        self._namespaces: dict[int, PrivateGlobals] = {}

    def copy(self, value: Any) -> Any:
        """Return a copy of `value`. Raise `TypeError` if a part of it cannot be copied."""
        if type(value) in SCALAR_TYPES or is_shared(value):
            return value
        if id(value) not in self._memo:
            self._memo[id(value)] = self._copy_by_type(value)
        return self._memo[id(value)]

    def _copy_by_type(self, value: Any) -> Any:
        match value:
            case _ if type(value) in _PLAIN_CONTAINER_TYPES:
                return self._copy_items(value, value.copy())
            case tuple():
                items = [*map(self.copy, value)]
                is_unchanged = all(map(is_, items, value, strict=True))
                return value if is_unchanged else tuple.__new__(type(value), items)
            case np.ndarray() if value.dtype.kind == "O":
                return np.frompyfunc(self.copy, 1, 1)(value)
            case np.ndarray():
                return value.copy("K") if value.flags.writeable or self._is_snapshot else value
            case FunctionType():
                return self._copy_function(value)
            case MethodType():
                return MethodType(self.copy(value.__func__), self.copy(value.__self__))
            case BuiltinMethodType() if not is_shared(value.__self__):
                return getattr(self.copy(value.__self__), value.__name__)
            case staticmethod() | classmethod():
                function = self.copy(value.__func__)
                return value if function is value.__func__ else type(value)(function)
            case property():
                function = self.copy(value.fget)
                return value if function is value.fget else value.getter(function)
            case _ if is_tensor(value):
                is_weight = value.requires_grad and value.is_leaf
                if is_weight or isinstance(value, sys.modules["torch"].nn.Parameter):
                    return deepcopy(value) if self._is_snapshot else value
                return value.clone()
        hook = getattr(type(value), "__deepcopy__" if self._is_snapshot else "__copy__", None)
        if getattr(hook, "__module__", "builtins").startswith(_SHALLOW_COPY_PACKAGES):
            return self._copy_object(value)
        clone = deepcopy(value, self._memo) if self._is_snapshot else copy(value)
        if self._mode != "mid_game" or clone is value:
            return clone
        for name, item in getattr(value, "__dict__", {}).items():
            if vars(clone).get(name) is item:
                self._memo[id(item)] = item
        return self._copy_object(value)

    def _copy_object(self, value: Any) -> Any:
        clone: Any
        if isinstance(value, dict | list | deque | set | SimpleNamespace):
            if (clone := copy(value)) is value:  # only in a snapshot, which ignores `__copy__`
                return deepcopy(value, self._memo)
            self._copy_items(value, clone)
        elif type(value) is local:
            clone = self._memo[id(value)] = local()
        elif isinstance(value, partial):
            clone = type(value)(
                self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords)
            )
        elif isinstance(getattr(type(value), "__del__", None), FunctionType):
            raise TypeError(f"the __del__ of {type(value).__name__!r} would run for each copy")
        else:
            try:
                clone = self._memo[id(value)] = object.__new__(type(value))
            except TypeError:  # an extension type, whose state is not in its attributes
                return deepcopy(value, self._memo)
        self._copy_attributes(value, clone)
        return clone

    def _copy_items(self, value: Any, clone: Any) -> Any:
        """Replace the items of `clone`, a shallow copy of `value`, by copies, and return it."""
        self._memo[id(value)] = clone
        if isinstance(value, dict):
            if value and not SCALAR_TYPES.issuperset(map(type, [*value, *value.values()])):
                clone.clear()
                for key, item in value.items():
                    clone[self.copy(key)] = self.copy(item)
        elif is_container(value) and not SCALAR_TYPES.issuperset(map(type, value)):
            clone.clear()
            (clone.update if isinstance(value, set) else clone.extend)(map(self.copy, value))
        return clone

    def _copy_attributes(self, value: Any, clone: Any) -> None:
        if hasattr(value, "__dict__"):
            inherited = {x: getattr(value, x) for x in list_library_containers(value.__class__)}
            for name, item in (inherited | vars(value)).items():
                vars(clone)[name] = self.copy(item)
        state: Any = hasattr(type(value), "__slots__") and object.__getstate__(value)
        for name, item in state[1].items() if isinstance(state, tuple) else ():
            object.__setattr__(clone, name, self.copy(item))
        if (cls := self._copy_class(type(value))) is not type(value) and not _keeps_class(value):
            object.__setattr__(clone, "__class__", cls)

    def _copy_class(self, cls: type) -> type:
        """Return a subclass that has copies of the members, or `cls` if no member has state."""
        if cls not in self._classes:
            self._classes[cls] = cls  # A member may be an instance of `cls`.
            members = get_class_members(cls).items()
            copies = {name: self.copy(x) for name, x in members if self.copy(x) is not x}
            bases = [self._copy_class(x) for x in cls.__bases__ if self._copy_class(x) is not x]
            if copies or bases:
                copies |= {"__slots__": (), "__module__": cls.__module__}
                self._classes[cls] = type(cls)(cls.__name__, (cls, *bases), copies)
        return self._classes[cls]

    def _copy_function(self, function: FunctionType) -> Any:
        """Return `function` with copies of its closure, defaults, attributes and global objects."""
        code, cells = function.__code__, function.__closure__ or ()
        named_globals = {  # None is a placeholder for state that the first call creates.
            name: item
            for name, item in get_named_globals(function).items()
            if self._is_snapshot or item is None or not (is_shared(item) or is_container(item))
        }
        has_closure = code.co_freevars not in ((), ("__class__",))
        values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        values += vars(function).values()
        if not (has_closure or named_globals) and all(map(is_shared, values)):
            return function
        if (key := id(function.__globals__)) not in self._namespaces:
            self._namespaces[key] = PrivateGlobals(function.__globals__)
        namespace = self._namespaces[key]
        namespace.private_names.update(named_globals)
        # Memoize the new function and cells before filling them: the closure may refer to them.
        new_cells = [cell for cell in cells if id(cell) not in self._memo]
        self._memo |= {id(cell): CellType() for cell in new_cells}
        closure = tuple(self._memo[id(cell)] for cell in cells)
        clone = FunctionType(code, namespace, function.__name__, None, closure)
        self._memo[id(function)] = result = forward_assignments(clone, namespace)
        for cell in new_cells:
            if cell != CellType():  # The variable has been assigned.
                self._memo[id(cell)].cell_contents = self.copy(cell.cell_contents)
        namespace.update({name: self.copy(item) for name, item in named_globals.items()})
        clone.__defaults__ = self.copy(function.__defaults__)
        clone.__kwdefaults__ = self.copy(function.__kwdefaults__)
        vars(result).update(self.copy(vars(function)))
        has_state = any(self.copy(x) is not x for x in values) or any(
            x is None or self.copy(x) is not x for x in named_globals.values()
        )
        return result if has_closure or has_state or self._is_snapshot else function


def _keeps_class(value: object) -> bool:
    """Return whether `value` would not work as an instance of a new subclass."""
    if type(value).__hash__ not in (None, object.__hash__) and not callable(value):
        return True  # A key, such as a frozen dataclass, equals only instances of its own class.
    # JAX traces a function again for each new class of pytree node.
    jax = sys.modules.get("jax")
    return jax is not None and not jax.tree_util.all_leaves([value])
