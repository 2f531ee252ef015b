"""Locks on output paths, acquired before a run so that its results are not lost or overwritten."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from glob import escape
from pathlib import Path

ANY_FILE = ("[!.]*",)  # Lock files and temporary files are hidden.


def check_no_outputs(
    directory: Path, patterns: Iterable[str], remedy: str = "choose another output path"
) -> None:
    """Raise `FileExistsError` if a path in `directory` matches one of the glob `patterns`."""
    if paths := sorted(path for pattern in patterns for path in directory.glob(pattern)):
        raise FileExistsError(f"{paths[0]} already exists: {remedy}")


def lock_output_directory(
    directory: Path | None, patterns: Iterable[str] = ()
) -> AbstractContextManager[None]:
    """Lock `directory`, if any, and check `patterns`. A new directory is removed again if empty."""
    return _hold_lock(directory / ".lock", directory, patterns) if directory else nullcontext()


def lock_output_file(path: Path | None) -> AbstractContextManager[None]:
    """Lock `path`, if any, against other runs. Raise `FileExistsError` if it exists."""
    if path is None:
        return nullcontext()
    return _hold_lock(path.with_name(f".{path.name}.lock"), path, [escape(path.name)])


@contextmanager
def _hold_lock(path: Path, destination: Path, patterns: Iterable[str]) -> Iterator[None]:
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
        check_no_outputs(path.parent, patterns)
        yield
    finally:
        with suppress(OSError):  # Windows removes the lock file on release.
            path.unlink()
        lock.release()
        for directory in new_directories:
            with suppress(OSError):  # `rmdir` fails on a non-empty directory.
                directory.rmdir()
