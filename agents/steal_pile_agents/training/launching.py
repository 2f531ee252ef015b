"""Forming a `ProcessGroup`, from new local processes or from those of `torchrun`."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from time import sleep
from traceback import format_exc
from typing import Any

import torch

from ..utils.parallel import serialize_for_workers
from .process_group import ERROR_KEY, ProcessGroup, create_failure

distributed: Any = torch.distributed  # Its stubs export none of the classes used here.
# A callback or a debugger may pause process 0 for any time. A process's exit is seen at once.
_LOCAL_TIMEOUT = timedelta(days=20)
_CONNECT_TIMEOUT = timedelta(minutes=1)
# Ctrl-C is for process 0, which saves the run and then ends the workers.
_WORKER_PROGRAM = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
    f"from {__name__} import run_worker; run_worker()"
)
_join_counter = count()


@contextmanager
def join_torchrun() -> Iterator[ProcessGroup]:
    """Connect to the other processes of `torchrun`. torch's default group is left unchanged."""
    store, rank, size = next(distributed.rendezvous("env://"))
    # The store outlives a run, and still has the addresses of the previous run or attempt.
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = distributed.PrefixStore(f"steal-pile/{attempt}/{next(_join_counter)}", store)
    group = ProcessGroup(rank, int(os.environ["LOCAL_RANK"]), size, store=store)
    _connect(group, partial(distributed.ProcessGroupGloo, store, rank, size))
    with closing(group), _report_errors(store):
        yield group
        # Process 0 has then received its last message, and saved the run.
        store.set(f"done/{rank}", "")
        store.wait([f"done/{x}" for x in range(size)])


@contextmanager
def start_workers(size: int, work: Callable[[ProcessGroup], object]) -> Iterator[ProcessGroup]:
    """Make this process 0 of `size`, with `work` in each other one. On exit, all are killed."""
    if size == 1:
        yield ProcessGroup()
        return
    payload = serialize_for_workers(work)
    with TemporaryDirectory() as directory, ExitStack() as stack:
        store = distributed.FileStore(path := str(Path(directory, "store")))
        # It is closed after the workers are killed, since closing waits for a pending message.
        group = stack.enter_context(closing(ProcessGroup(size=size, store=store)))
        workers = [stack.enter_context(_start_worker(path, x, size)) for x in range(1, size)]
        for worker in workers:
            with suppress(BrokenPipeError):  # The loop below reports a worker that has exited.
                worker.stdin.write(payload)
                worker.stdin.flush()
        while store.add("ready", 0) < len(workers):
            if any(worker.poll() is not None for worker in workers):
                raise create_failure(store)
            sleep(0.02)
        _connect(group, partial(_create_local_backend, group))
        yield group


@contextmanager
def _start_worker(store_path: str, rank: int, size: int) -> Iterator[Any]:
    command = [sys.executable, "-Pu", "-c", _WORKER_PROGRAM, store_path, str(rank), str(size)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
    try:
        yield worker
    finally:
        worker.kill()
        worker.communicate()


def run_worker() -> None:
    """Run the function that the parent sends. Exit when the parent does, even if it is killed."""
    store, rank, size = distributed.FileStore(sys.argv[1]), *map(int, sys.argv[2:])
    with suppress(Exception), _report_errors(store):
        work = pickle.load(sys.stdin.buffer)
        (watcher := Thread(target=lambda: os._exit(len(os.read(0, 1))))).start()
        store.add("ready", 1)
        group = ProcessGroup(rank, rank, size, store=store)
        _connect(group, partial(_create_local_backend, group))
        work(group)
        watcher.join()  # Process 0 may still be receiving the last message.
    os._exit(1)  # A normal exit would wait for any thread of an opponent.


def _connect(group: ProcessGroup, create_backend: Callable[[], Any]) -> None:
    """Create the backend in a thread with Linux's batch scheduling, which Gloo's threads inherit.

    Otherwise, when all cores are busy, its polling thread preempts the holder of a lock and spins.
    """

    def create_in_batch_mode() -> None:
        with suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        group.backend = create_backend()

    with ThreadPoolExecutor(1) as executor:
        executor.submit(create_in_batch_mode).result()


def _create_local_backend(group: ProcessGroup) -> Any:
    # By default, Gloo listens on the address of the host name, which other machines can reach.
    gloo = distributed.ProcessGroupGloo
    options = gloo._Options()
    options._devices, options._timeout = [gloo.create_device("127.0.0.1")], _CONNECT_TIMEOUT
    backend = gloo(group.store, group.rank, group.size, options)
    backend.set_timeout(_LOCAL_TIMEOUT)
    return backend


@contextmanager
def _report_errors(store: Any) -> Iterator[None]:
    """Store the first exception of any process, for the others' error messages."""
    try:
        yield
    except ChildProcessError:
        raise
    except Exception as error:
        with suppress(RuntimeError):
            report = f"{type(error).__name__}: {error}", format_exc()
            store.compare_set(ERROR_KEY, "", json.dumps(report))
        raise
