"""Reading this process's role under `torchrun`, without importing torch."""

import os


def get_torchrun_size(jobs: int | None) -> int:
    """Return the number of `torchrun`'s processes, or 0 outside it. `jobs` must be None or that."""
    size = int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 0
    if size and jobs not in (None, size):
        raise ValueError(f"jobs must be {size}, the number of torchrun's processes, got {jobs}")
    return size
