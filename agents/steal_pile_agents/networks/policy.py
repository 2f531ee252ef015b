"""The policy that samples actions from a network's logits."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from steal_pile_env import Layout, Rules
from steal_pile_env.utils import Array

from ..policies.action_sampling import sample_from_logits, select_unforced_actions
from .architecture import Evaluator, Weights


class Architecture(Protocol):
    """A network's structure, without weights: built-in, or a user-defined torch module."""

    @property
    def network_name(self) -> str: ...
    @property
    def width(self) -> int: ...
    @property
    def layout(self) -> Layout: ...
    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]: ...
    def init_weights(self, rng: np.random.Generator) -> Weights: ...
    def create_evaluator(self, weights: Weights) -> Evaluator: ...


@dataclass(frozen=True, eq=False)
class NetworkPolicy:
    """A policy that samples from softmax(logits / `temperature`). Training samples at 1."""

    architecture: Architecture
    weights: Weights = field(repr=False)
    temperature: float = 0.1
    trained_against: tuple[str, ...] = ()
    rules_override: Rules | None = None  # the rules to play under, if not those of training

    def __copy__(self) -> NetworkPolicy:
        return self  # stateless, so all seats can share one torch module

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkPolicy, tuple(getattr(self, item.name) for item in fields(self))

    @property
    def rules(self) -> Rules:
        return self.rules_override or self.architecture.layout.rules

    @property
    def observation(self) -> str:
        return self.architecture.layout.observation

    @cached_property
    def evaluate(self) -> Evaluator:
        return self.architecture.create_evaluator(self.weights)

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        return select_unforced_actions(self._sample_actions, observation, mask, rng)

    def _sample_actions(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        return sample_from_logits(self.evaluate(observation)[0] / self.temperature, rng)

    def probabilities(self, observation: Array, mask: Array) -> Array:
        logits = self.evaluate(observation)[0].T  # contiguous along games, for faster reductions
        exp_logits = np.exp((logits - logits.max(axis=0)) / self.temperature).astype(float)
        return np.asarray((exp_logits / exp_logits.sum(axis=0)).T)
