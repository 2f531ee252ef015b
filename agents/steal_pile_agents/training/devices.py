"""Selecting a torch device, and setting torch's global state for the length of an update."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_RECOMPILE_LIMIT = 256


def validate_device(name: str) -> torch.device:
    """Return the device `name`. Raise ValueError if torch cannot compute on it."""
    try:
        tensor = torch.zeros(1, device=name.strip().lower())
        tensor.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        choices = "'cpu'" + (
            f" or '{accelerator}'" if accelerator else ", since torch finds no GPU"
        )
        cause = str(error).splitlines()[0].split(". ")[0]
        raise ValueError(f"device {name!r} is not available ({cause}): use {choices}") from None
    return tensor.device


def assign_device(name: str, local_rank: int) -> str:
    """Spread a machine's processes over its accelerators, unless `name` has an index."""
    if ":" in name or (device_type := name.strip().lower()) == "cpu":
        return name
    return f"{device_type}:{local_rank % torch.accelerator.device_count()}"


@contextmanager
def configure_torch(device: torch.device, thread_count: int, seed: int) -> Iterator[None]:
    """Set torch's device, threads, random state and TF32 mode, and restore the caller's on exit."""
    is_cpu = device.type == "cpu"
    with ExitStack() as stack:
        stack.enter_context(
            torch.random.fork_rng([] if is_cpu else [device], device_type=device.type)
        )
        torch.default_generator.manual_seed(seed)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(thread_count)
        if not is_cpu:
            stack.enter_context(torch.accelerator.device_index(device.index))
            torch.get_device_module(device).manual_seed(seed)
            matmul = torch.backends.cuda.matmul
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "tf32"
        yield


@contextmanager
def configure_compiler() -> Iterator[None]:
    """Allow a compilation for each batch shape and network of a sweep, and hide two warnings."""
    config: Any = torch.compiler.config
    with warnings.catch_warnings(), config.patch(recompile_limit=_RECOMPILE_LIMIT):
        # It skips the cache of array-api-compat's type checks; and a graph's first call is eager.
        warnings.filterwarnings("ignore", "Dynamo detected a call to a `functools.lru_cache`")
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        yield
