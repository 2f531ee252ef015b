"""Multiprocessing with joblib that returns the same results as a single process."""

import random
import sys
from annotationlib import Format, get_annotations
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from io import BytesIO
from itertools import batched, chain
from pickle import PicklingError
from typing import Any

import numpy as np

from steal_pile_env.rollouts import find_random_generators

from .replies import add_replies, count_replies

type ProgressCallback = Callable[[float, float], None]
"""Takes the completed and the total amount of work."""


def split_chunks(items: Any, size: int) -> Iterator[Any]:
    """Yield consecutive slices of at most `size` items of a range, a list or an array."""
    return (items[start : start + size] for start in range(0, len(items), size))


def map_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], num_jobs: int | None
) -> Iterator[Result]:
    """Yield `function(task)` for each task in order, in `num_jobs` single-threaded processes."""
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    if (worker_count := count_workers(num_jobs)) > 1:
        serialize_for_workers(function)
    calls = map(delayed(partial(_run_task, function)), tasks)
    if get_active_backend()[0].supports_return_generator:
        results = Parallel(num_jobs, return_as="generator")(calls)
    else:  # Ray's backend returns a list, so chunks bound the memory and the time between results.
        chunks = batched(calls, 4 * worker_count, strict=False)
        results = chain.from_iterable(map(Parallel(num_jobs), chunks))
    for result, reply_counts in results:
        add_replies(**reply_counts)
        yield result


def _run_task(function: Callable[[Any], Any], task: Any) -> tuple[Any, Counter[str]]:
    with count_replies(reply_counts := Counter[str](), is_isolated=True), limit_blas_threads():
        return function(task), reply_counts


def count_workers(num_jobs: int | None) -> int:
    """Return the number of workers that `num_jobs` means on joblib's active backend."""
    from joblib import effective_n_jobs
    from joblib.parallel import get_active_backend

    if num_jobs == 0:
        raise ValueError("jobs must not be 0: pass a number of processes, or -1 for one per core")
    if type(get_active_backend()[0]).__module__.startswith("ray."):
        import ray

        if not ray.is_initialized():  # Its backend counts the cluster's cores without connecting.
            ray.init()
    return int(effective_n_jobs(num_jobs))


@dataclass
class PickledByValue[Value]:
    """Sends a writable copy of `value` to each worker.

    Without this wrapper, joblib and Ray share the arrays in `value` as read-only memory.
    """

    value: Value
    is_in_worker: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.value(*args)  # type: ignore[operator]

    def __reduce__(self) -> tuple[Any, ...]:
        return _deserialize, (_serialize(self.value),)

    def reseed_generators(self, seed_sequence: np.random.SeedSequence) -> None:
        """In a worker, seed the global generators and those that `value` reaches.

        Every worker would otherwise start from the same state, and repeat the same numbers.
        """
        if not self.is_in_worker:
            return
        generators = [random, np.random, *find_random_generators(self.value)]
        generators += [torch.default_generator] if (torch := sys.modules.get("torch")) else []
        seeds = seed_sequence.generate_state(len(generators)).tolist()
        for generator, seed in zip(generators, seeds, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state
            else:
                getattr(generator, "manual_seed", generator.seed)(seed)


def serialize_for_workers(value: object) -> bytes:
    try:
        return _serialize(value)
    except (TypeError, PicklingError) as error:
        raise ValueError(
            f"a network, policy or learner cannot be sent to worker processes ({error}): use "
            "jobs=1, or pass it as module:attribute so that each worker imports it"
        ) from error


def _serialize(value: object) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            try:
                return super().reducer_override(item)
            except NameError:
                # cloudpickle evaluates annotations, which fails for `TYPE_CHECKING` imports.
                item.__annotations__ = get_annotations(item, format=Format.STRING)
                return super().reducer_override(item)

    Pickler(buffer := BytesIO()).dump(value)
    return buffer.getvalue()


def _deserialize(payload: bytes) -> PickledByValue[Any]:
    import cloudpickle

    return PickledByValue(cloudpickle.loads(payload), is_in_worker=True)


def limit_blas_threads() -> Any:
    """Return a context that limits BLAS to one thread, so that all workers round identically."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
