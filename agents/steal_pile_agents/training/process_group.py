"""The messages between the processes of a data-parallel run, over torch.distributed's Gloo."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from ..networks.architecture import Weights

ERROR_KEY = "error"  # in the store; a process that fails writes its traceback there
_SIGNAL_INTERVAL = timedelta(seconds=0.5)


@dataclass
class ProcessGroup:
    """Every process must make the same calls in the same order. By default there is one process.

    Attributes:
        rank: This process's index. Process 0 is the source of every broadcast.
        local_rank: Its index on its machine.
    """

    rank: int = 0
    local_rank: int = 0
    size: int = 1
    backend: Any = None
    store: Any = None

    def close(self) -> None:
        """Close the connections, so that any process that waits for this one fails at once."""
        self.backend = None

    def split_generator(self, rng: np.random.Generator) -> np.random.Generator:
        """Return a different generator in each process: `rng` itself in process 0."""
        return rng.spawn(self.rank)[-1] if self.rank else rng

    def wait_for_all(self) -> None:
        self._sum_tensor(torch.zeros(()))

    def average_tensor(self, tensor: Tensor) -> Tensor:
        return self._sum_tensor(tensor) / self.size if self.size > 1 else tensor

    def average_values(self, values: Sequence[float]) -> list[float]:
        return self.average_tensor(torch.tensor(values, dtype=torch.float64)).tolist()

    def broadcast_value(self, value: float) -> float:
        return self._sum_tensor(torch.tensor(value * (not self.rank), dtype=torch.float64)).item()

    def broadcast_bytes(self, content: bytes = b"") -> bytes:
        tensor = torch.zeros(int(self.broadcast_value(len(content))), dtype=torch.uint8)
        if not self.rank:
            tensor.numpy()[:] = np.frombuffer(content, np.uint8)
        return self._sum_tensor(tensor).numpy().tobytes()

    def broadcast_arrays(self, arrays: Weights) -> Weights:
        """Return the `arrays` of process 0. Nothing that a process receives is unpickled."""
        if self.size == 1:
            return arrays
        contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        return safetensors.numpy.load(self.broadcast_bytes(safetensors.numpy.save(contiguous)))

    def _sum_tensor(self, tensor: Tensor) -> Tensor:
        """Sum on the host, since the messages are small. Raise ChildProcessError on failure."""
        if self.size == 1:
            return tensor
        total = tensor.to("cpu", copy=True)
        try:
            work = self.backend.allreduce([total])
            while not work.is_completed():
                with suppress(RuntimeError):  # a timeout, after which Python can handle Ctrl-C
                    work.wait(_SIGNAL_INTERVAL)
            work.wait()
        except RuntimeError as error:
            raise create_failure(self.store) from error
        return total.to(tensor.device)


def create_failure(store: Any) -> ChildProcessError:
    """Return the error to raise because another process has stopped."""
    with suppress(RuntimeError):  # The store was on the machine that stopped.
        if store.check([ERROR_KEY]):
            cause, traceback = json.loads(store.get(ERROR_KEY))
            error = ChildProcessError(
                f"a training process failed with {cause} (to debug, use jobs=1)"
            )
            error.add_note(traceback)
            return error
    return ChildProcessError(
        "a training process stopped, was killed or timed out: if memory ran out, reduce jobs"
    )
