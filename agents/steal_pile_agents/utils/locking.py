"""Locks on output paths, acquired before a run so that its results are not lost or overwritten."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOCK_FILE_NAME = ".lock"


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other runs. A newly created one is removed on exit if empty."""
    with _hold_lock(directory / _LOCK_FILE_NAME, directory):
        yield


@contextmanager
def lock_empty_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against other runs. Raise `FileExistsError` unless it is new or empty."""
    with lock_output_directory(directory):
        if any(path.name != _LOCK_FILE_NAME for path in directory.iterdir()):
            raise FileExistsError(f"{directory} is not empty: choose another output directory")
        yield


@contextmanager
def lock_output_file(path: Path) -> Iterator[None]:
    """Lock `path` against other runs. Raise `FileExistsError` if it exists."""
    with _hold_lock(path.with_name(f".{path.name}.lock"), path):
        if path.exists():
            raise FileExistsError(f"{path} exists already: choose a different path")
        yield


@contextmanager
def _hold_lock(path: Path, destination: Path) -> Iterator[None]:
    """Hold a file lock at `path`, which the OS releases if the process is killed.

    Creating the lock file also verifies that the directory of `destination` is writable.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(path, timeout=0)
    new_directories = [parent for parent in path.parents if not parent.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise FileExistsError(
            f"another run is using {destination}: choose a different path"
        ) from None
    except OSError as error:
        cause = "a parent path is a file" if isinstance(error, FileExistsError) else error.strerror
        raise OSError(f"cannot write to {destination} ({cause}): choose a different path") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes the lock file on release.
            path.unlink()
        lock.release()
        for directory in new_directories:
            with suppress(OSError):  # `rmdir` fails on a non-empty directory.
                directory.rmdir()
