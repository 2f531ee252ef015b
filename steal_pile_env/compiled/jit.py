"""Lazy compilation of kernels, with a disk cache. Importing this module does not load Numba."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache
from hashlib import sha256
from inspect import unwrap
from pathlib import Path
from pickle import UnpicklingError
from tempfile import gettempdir
from types import FunctionType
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
    from llvmlite.binding import get_host_cpu_name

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
    # Numba's cache ignores changes in other files, and processes race if variants share a name.
    # So the name hashes every input that affects the code or invalidates Numba's cache entry.
    file = Path(function.__code__.co_filename)
    variant = signature, num_players, config.BOUNDSCHECK, numba.__version__, get_host_cpu_name()
    files = sorted({file, *(Path(unwrap(callee).__code__.co_filename) for callee in callees)})
    key = variant, file.stat().st_mtime_ns, [*map(Path.read_bytes, files)], _hash_shared_sources()
    clone.__qualname__ += "_" + sha256(repr(key).encode()).hexdigest()[:12]
    dispatcher = _create_dispatcher(clone)
    directory, name = Path(dispatcher.stats.cache_path), clone.__qualname__
    with _lock_unless_cached(directory, name):
        try:
            entry_point = dispatcher.compile(signature)
        except EOFError, UnpicklingError:  # a truncated cache file
            for path in directory.glob(f"*{name}*.nb[ci]"):
                path.unlink(missing_ok=True)
            entry_point = dispatcher.compile(signature)
    dispatcher.disable_compile()
    _dispatchers.append(dispatcher)
    # The entry point skips the check of the arguments' types, which is half of a short call.
    compiled: Callable[..., Any] = dispatcher if config.BOUNDSCHECK else entry_point
    return compiled


def _create_dispatcher(function: FunctionType) -> Any:
    import numba

    config: Any = numba.config
    decorate = numba.njit(cache=True, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # neither the package nor the user's cache directory is writable
        return decorate(function)
    directory = Path(gettempdir(), f"steal-pile-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    if (status := directory.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(
            f"{directory} is not private: set NUMBA_CACHE_DIR to a private directory"
        )
    previous, config.CACHE_DIR = config.CACHE_DIR, str(directory)
    try:
        return decorate(function)
    finally:
        config.CACHE_DIR = previous


@cache
def _hash_shared_sources() -> bytes:
    """Return the digest of the files whose functions and constants any kernel may use."""
    root, patterns = Path(__file__).parents[1], ("cards.py", "game/*.py", "compiled/*.py")
    files = sorted(file for pattern in patterns for file in root.glob(pattern))
    return sha256(b"".join(file.read_bytes() for file in files)).digest()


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


def _lock_unless_cached(directory: Path, name: str) -> Any:
    """Return a lock, so that one of several processes compiles and the others load its result."""
    if any(directory.glob(f"*{name}*.py{sys.version_info.major}{sys.version_info.minor}*.nbc")):
        return nullcontext()
    from filelock import FileLock

    return FileLock(directory / f"{name}.lock")
