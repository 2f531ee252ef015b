"""Lazy compilation of kernels, with a disk cache. Importing this module does not load Numba."""

import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from hashlib import sha256
from inspect import unwrap
from pathlib import Path
from pickle import UnpicklingError
from sys import version_info
from types import CodeType, FunctionType, ModuleType
from typing import Any

NUM_PLAYERS = 0
"""In a kernel, a constant for its number of players, so that the loops over seats unroll."""


_dispatchers: list[Any] = []  # references that keep the compiled code alive


def kernel(signature: str) -> Callable[[Any], Callable[..., Callable[..., Any]]]:
    """Replace a function by `load_kernel(num_players=0, dtype=None)`, which returns it compiled.

    `signature` is Numba's, in which the NumPy scalar type `dtype` replaces `{}`. The plain
    functions that a kernel calls are compiled into it. It releases the GIL, and checks no bounds
    or types unless `NUMBA_BOUNDSCHECK=1`, so its callers validate.
    """

    def decorate(function: FunctionType) -> Callable[..., Callable[..., Any]]:
        @cache
        def load_kernel(num_players: int = 0, dtype: Any = None) -> Callable[..., Any]:
            return _compile_kernel(
                function, signature.format(dtype and dtype.__name__), num_players
            )

        return load_kernel

    return decorate


def _compile_kernel(function: FunctionType, signature: str, num_players: int) -> Callable[..., Any]:
    import numba
    from numba.core.registry import cpu_target

    from . import simd

    config: Any = numba.config
    if config.DISABLE_JIT:
        raise RuntimeError("the engine requires Numba's JIT compiler: unset NUMBA_DISABLE_JIT")
    callees = {*_find_callees(function)}
    for callee in callees:
        if isinstance(callee, FunctionType):
            _register_callee(callee)
    constants = {"NUM_PLAYERS": num_players, "simd": simd}
    clone = FunctionType(function.__code__, function.__globals__ | constants)
    # Numba's cache ignores other files, and reads this one as it is now instead of as imported.
    # So the name hashes the loaded modules, and every other input that affects the code.
    namespaces = {
        x.__module__: unwrap(x).__globals__ for x in (function, *callees, simd.extract_bits)
    }
    processor = cpu_target.target_context.codegen().magic_tuple()  # its name and features
    key = [signature, num_players, config.BOUNDSCHECK, numba.__version__, version_info, processor]
    for _, namespace in sorted(namespaces.items()):
        key += [(name, _describe(x)) for name, x in namespace.items() if name[:2] != "__"]
    clone.__qualname__ += "_" + sha256(repr(key).encode()).hexdigest()[:12]
    create_dispatcher = partial(numba.njit, nogil=True, error_model="numpy")
    try:
        entry_point = _compile_with_cache(
            dispatcher := create_dispatcher(cache=True)(clone), signature
        )
    except OSError, RuntimeError, ValueError:  # There is no writable directory, or it is full.
        entry_point = (dispatcher := create_dispatcher()(clone)).compile(signature)
    dispatcher.disable_compile()
    _dispatchers.append(dispatcher)
    # The entry point skips the check of the arguments' types, which is half of a short call.
    compiled: Callable[..., Any] = dispatcher if config.BOUNDSCHECK else entry_point
    return compiled


def _compile_with_cache(dispatcher: Any, signature: str) -> Any:
    """Return the entry point. Of several processes, one compiles and the others load its result."""
    from filelock import FileLock

    directory, name = Path(dispatcher.stats.cache_path), dispatcher.__qualname__
    is_cached = any(directory.glob(f"*{name}*.nbc"))
    with nullcontext() if is_cached else FileLock(directory / f"{name}.lock"):
        try:
            return dispatcher.compile(signature)
        except EOFError, UnpicklingError:  # a truncated cache file
            for path in directory.glob(f"*{name}*.nb[ci]"):
                path.unlink(missing_ok=True)
            return dispatcher.compile(signature)


def _describe(value: Any) -> Any:
    """Return the code or the value of a module's attribute, the same in every process."""
    match value := unwrap(value):
        case CodeType():
            return value.co_code, value.co_names, [*map(_describe, value.co_consts)]
        case FunctionType():
            return _describe(value.__code__), _describe(value.__defaults__)
        case type():
            methods = [x for x in vars(value).values() if isinstance(x, FunctionType)]
            return getattr(value, "_fields", ()), [*map(_describe, methods)]
        case frozenset() | set():
            return sorted(map(repr, value))
        case ModuleType():
            return value.__name__
    return re.sub(r" at 0x\w+", "", repr(value))


def _find_callees(function: FunctionType) -> Iterator[Any]:
    """Yield the plain functions and Numba intrinsics that `function` calls, recursively."""
    for name in function.__code__.co_names:
        callee: Any = function.__globals__.get(name)
        if isinstance(callee, FunctionType):
            yield from _find_callees(callee)
        if isinstance(unwrap(callee), FunctionType):
            yield callee


@cache
def _register_callee(function: FunctionType) -> None:
    from numba.extending import register_jitable

    # LLVM vectorizes a loop only if all its calls are inlined.
    register_jitable(forceinline=True, error_model="numpy")(function)
