"""Multiprocessing with joblib that returns the same results as a single process."""

from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from itertools import islice
from pickle import PicklingError
from random import Random
from typing import Any

from numpy.random import BitGenerator

from steal_pile_env.rollouts import PolicyWrapper

type ProgressCallback = Callable[[float, float], None]
"""Takes the completed and the total amount of work."""

_TORCH_GENERATOR = "torch._C", "Generator"  # by name, since torch is optional


def map_parallel[Task, Result](
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    num_jobs: int | None,
    is_streamed: bool = False,
) -> Iterator[Result]:
    """Yield `function(task)` for each task in order, using `num_jobs` worker processes.

    Tasks run in chunks, so that the caller can stop early. With `is_streamed`, no worker waits for
    the end of a chunk, unless the backend cannot return a generator, as Ray's cannot.
    """
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    check_picklable(function, num_jobs)
    if is_streamed and get_active_backend()[0].supports_return_generator:
        yield from Parallel(num_jobs, return_as="generator")(map(delayed(function), tasks))
        return
    pending_tasks = iter(tasks)
    chunk_size = 4 * count_workers(num_jobs)
    with Parallel(num_jobs) as parallel:
        while chunk := list(islice(pending_tasks, chunk_size)):
            yield from parallel(map(delayed(function), chunk))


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

    def __call__(self, *args: Any) -> Any:
        return self.value(*args)  # type: ignore[operator]

    def __reduce__(self) -> tuple[Any, ...]:
        return _deserialize, (_serialize(self.value),)


def check_picklable(value: object, num_jobs: int | None) -> None:
    """Raise `ValueError` if `num_jobs` requires worker processes and `value` is unpicklable."""
    try:
        if count_workers(num_jobs) > 1:
            _serialize(value)
    except (TypeError, PicklingError) as error:
        raise ValueError(
            f"a policy or learner cannot be sent to worker processes ({error}): use jobs=1, or "
            "pass it as module:attribute so that each worker imports it"
        ) from error


def contains_random_generator(value: object) -> bool:
    """Return whether pickling `value` copies a generator, whose numbers each copy would repeat."""
    types = set[type]()

    def visit(item: object) -> None:
        types.add(type(item))
        if isinstance(item, PolicyWrapper):  # It may create its policy again instead of copying it.
            with suppress(TypeError, PicklingError):
                _serialize(item.policy, visit)

    _serialize(value, visit)
    return any(
        issubclass(cls, BitGenerator | Random) or (cls.__module__, cls.__name__) == _TORCH_GENERATOR
        for cls in types
    )


def _serialize(value: object, visit: Callable[[object], None] = lambda item: None) -> bytes:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            visit(item)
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

    return PickledByValue(cloudpickle.loads(payload))


def limit_blas_threads() -> Any:
    """Return a context that limits BLAS to one thread, so that all workers round identically."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
