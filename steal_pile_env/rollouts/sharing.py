"""What all copies of a policy share: one list of types, and the code of installed packages."""

import dis
import gc
import sys
from array import array
from collections import UserDict, UserList, deque
from functools import lru_cache
from io import BytesIO, StringIO
from threading import local
from types import CodeType, FunctionType
from typing import Any

import numpy as np

SCALAR_TYPES = {type(None), bool, int, float, str, bytes, object}
_GENERATOR_TYPES = (
    "numpy.random._generator.",
    "numpy.random.mtrand.",
    "random.Random",
    "torch._C.Generator",
)
# Each is a prefix of the name of a class or of its base, so that no library has to be imported.
_SHARED_TYPES = (
    # Code and immutable values
    *("builtins.type", "builtins.module", "builtins.mappingproxy", "enum.", "pathlib."),
    *("numpy.generic", "numpy.dtype", "torch.dtype", "torch.device", "steal_pile_env.game."),
    *("jax.", "jaxlib.", "flax.linen.", "flax.nnx.transforms."),
    *("numba.core.dispatcher.", "torch.fx.graph.", "pyspiel.Policy"),
    # Optimizers and random generators
    *("torch.optim.", *_GENERATOR_TYPES),
    # Locks, queues, executors, event loops, sockets, files and logs
    *("_thread.", "threading.", "_contextvars.", "queue.", "_queue.", "concurrent."),
    *("multiprocessing.", "subprocess.", "_io.", "tempfile.", "sqlite3.", "logging.", "tqdm."),
    *("asyncio.", "_socket.", "_csv.", "numpy.lib.npyio."),
    # Environments, which may in turn hold the policy
    *("gymnasium.core.", "gymnasium.vector.", "pettingzoo."),
    "stable_baselines3.common.vec_env.base_vec_env.",
    # HTTP clients and language models
    *("http.", "urllib.", "ssl.", "httpx", "requests.", "urllib3.", "aiohttp."),
    *("openai.", "anthropic.", "google.genai.client.", "transformers.pipelines.", "tokenizers."),
)
_MEMORY_TYPES = BytesIO, StringIO, local  # They match a prefix, but are only containers.
_CALLED_SPECIAL_METHODS = "__call__", "__getattr__", "__getitem__", "__setitem__", "__next__"
_MUTABLE_TYPES = list, dict, set, deque, UserDict, UserList, bytearray, array, np.ndarray


@lru_cache(maxsize=1024)
def _has_base(cls: Any, prefixes: tuple[str, ...]) -> bool:
    """Return whether the qualified name of `cls` or of a base class starts with a prefix."""
    return any(f"{base.__module__}.{base.__name__}".startswith(prefixes) for base in cls.__mro__)


def is_shared(value: Any) -> bool:
    cls: Any = type(value)
    return cls in SCALAR_TYPES or (_has_base(cls, _SHARED_TYPES) and cls not in _MEMORY_TYPES)


def is_tensor(value: Any) -> bool:
    return _has_base(value.__class__, ("torch.Tensor",))


def is_container(value: Any) -> bool:
    return isinstance(value, (tuple, *_MUTABLE_TYPES)) or is_tensor(value)


def find_random_generators(policy: object) -> list[Any]:
    """Return the NumPy, torch and standard generators that `policy` reaches, in a fixed order."""
    pending: list[Any] = [policy]
    visited, generators = set(), []
    while pending:
        if id(value := pending.pop()) in visited:
            continue
        visited.add(id(value))
        if _has_base(value.__class__, _GENERATOR_TYPES):
            generators.append(value)
        elif isinstance(value, FunctionType):
            pending += value.__closure__, value.__defaults__, value.__kwdefaults__
            pending += get_named_globals(value).values()
        elif not is_shared(value):
            pending += gc.get_referents(value)
            pending += (x for cls in type(value).__mro__ for x in get_class_members(cls).values())
    return generators


def get_named_globals(function: FunctionType) -> dict[str, Any]:
    """Return the global variables that a user's `function` reads or assigns."""
    namespace = function.__globals__
    if _is_library(namespace.get("__name__")):
        return {}
    names = list_global_names(function.__code__, ("LOAD_GLOBAL", "STORE_GLOBAL"))
    return {name: namespace[name] for name in names if name in namespace}


def get_class_members(cls: type) -> dict[str, Any]:
    """Return the methods and attributes that a user's class defines, except Python's own."""
    return {
        name: member
        for name, member in ({} if _is_library(cls.__module__) else vars(cls)).items()
        if name in _CALLED_SPECIAL_METHODS or not name.startswith(("__", "_abc_"))
    }


@lru_cache(maxsize=1024)
def list_library_containers(cls: Any) -> list[str]:
    """Return the mutable containers among the attributes that `cls` has from installed classes."""
    members = (
        x for base in cls.__mro__ if _is_library(base.__module__) for x in vars(base).items()
    )
    return [name for name, x in members if isinstance(x, _MUTABLE_TYPES) and name[:2] != "__"]


@lru_cache(maxsize=4096)
def list_global_names(code: CodeType, opcodes: tuple[str, ...]) -> list[str]:
    """Return the arguments of `opcodes` in `code` and in the functions nested in it."""
    names = [item.argval for item in dis.get_instructions(code) if item.opname in opcodes]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += list_global_names(constant, opcodes)
    return names


@lru_cache(maxsize=1024)
def _is_library(module_name: str | None) -> bool:
    if module_name == "__main__":  # In a worker process, its file is joblib's.
        return False
    package = str(module_name).partition(".")[0]
    module = sys.modules.get(package)
    location = f"{getattr(module, '__file__', None) or getattr(module, '__path__', '')}"
    return (
        package in {*sys.stdlib_module_names, "steal_pile_env", "steal_pile_agents"}
        or "site-packages" in location
        or "dist-packages" in location
    )
