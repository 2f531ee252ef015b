"""The `Architecture` adapter for a user-defined torch module that returns logits and values."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from steal_pile_env import Layout
from steal_pile_env.utils import Array, require_extra

from ..policies.logits import mask_logits, seed_torch_from
from ..utils.imports import ImportSpec, format_import_name
from ..utils.kwargs import convert_kwargs, format_kwargs
from .architecture import Evaluator, Weights
from .modules import get_weights, set_weights

with require_extra("train"):
    import torch

_CHUNK_SIZE = 4096  # observations per forward pass


@dataclass(frozen=True)
class UserModuleArchitecture:
    """A user-defined network. `source` is its class or import spec, called with `layout` first."""

    layout: Layout
    source: ImportSpec | type
    module_kwargs: Mapping[str, str] = field(default_factory=dict)
    width = 0

    @property
    def import_name(self) -> str:
        if isinstance(self.source, ImportSpec):
            return str(self.source)
        return format_import_name(self.source)

    @property
    def network_name(self) -> str:
        """The name in a file's header. It omits `path`, because that file contains the weights."""
        kwargs_text = format_kwargs(self.module_kwargs, exclude="path")
        return f"{self.import_name}:{kwargs_text}".removesuffix(":")

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        state_dict = self.create_module().state_dict()
        return {name: tuple(tensor.shape) for name, tensor in state_dict.items()}

    def init_weights(self, rng: np.random.Generator) -> Weights:
        return get_weights(self.create_module(seed=int(rng.integers(2**62))))

    def create_module(self, seed: int = 0) -> torch.nn.Module:
        source = self.source
        module_class = source.import_object() if isinstance(source, ImportSpec) else source
        if not (isinstance(module_class, type) and issubclass(module_class, torch.nn.Module)):
            raise ValueError(
                f"network must be a subclass of torch.nn.Module, got {self.import_name}"
            )
        kwargs = convert_kwargs(self.import_name, module_class, self.module_kwargs)
        # fork_rng restores the caller's global generator.
        with torch.random.fork_rng([]), self._enter_import_context():
            torch.default_generator.manual_seed(seed)
            try:
                module = module_class(self.layout, **kwargs).eval()
                self._check_outputs(module(torch.zeros(2, self.layout.size)))
            except Exception as error:
                raise ValueError(
                    f"{self.import_name} must take a Layout as its first argument, and map float32 "
                    f"observations (N, {self.layout.size}) to logits "
                    f"(N, {self.layout.rules.num_ranks}) and values (N,): {error!r}"
                ) from error
        return module

    def create_evaluator(self, weights: Weights) -> Evaluator:
        set_weights(module := self.create_module(), weights)
        return partial(self._evaluate_module, module)

    @torch.no_grad()
    def _evaluate_module(self, module: torch.nn.Module, observations: Array) -> tuple[Array, Array]:
        """Return the masked logits (games, ranks) and the values (games,)."""
        mask = self.layout.field(observations, "hand") > 0
        inputs = np.ascontiguousarray(observations, np.float32)
        with self._enter_import_context(), seed_torch_from(observations):
            chunks = torch.split(torch.tensor(inputs), _CHUNK_SIZE)
            outputs = [module(chunk) for chunk in chunks]
        logits, values = (torch.cat(column).numpy() for column in zip(*outputs, strict=True))
        return mask_logits(logits, mask), values.reshape(-1)

    def _enter_import_context(self) -> AbstractContextManager[None]:
        if isinstance(self.source, ImportSpec):
            return self.source.enter_import_context()
        return nullcontext()

    def _check_outputs(self, outputs: Any) -> None:
        """Raise TypeError unless `outputs` is (logits, values) for a batch of 2."""
        if not (isinstance(outputs, tuple | list) and len(outputs) == 2):
            raise TypeError(f"forward must return (logits, values), got {type(outputs).__name__}")
        shapes = [tuple(output.shape) for output in outputs]
        if shapes[0] != (2, self.layout.rules.num_ranks) or shapes[1] not in [(2,), (2, 1)]:
            raise TypeError(f"forward returned shapes {shapes} for N=2")
