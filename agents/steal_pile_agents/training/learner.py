"""What the training algorithms have in common: a module, its optimizer and their schedules."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from ..networks.architecture import Weights
from ..networks.modules import get_weights, set_weights
from ..networks.policy import NetworkPolicy
from ..policies.logits import InvalidLogitsError
from .devices import configure_torch, validate_device
from .league import League
from .muon import Muon
from .process_group import ProcessGroup
from .settings import Settings


class UpdateResult(NamedTuple):
    decision_count: int  # of the learner
    losses: dict[str, float]


class Learner(ABC):
    """A network in training. Between updates, its only state is its weights and its optimizer.

    `count_decisions` is called with all seats' number of decisions, before learning from them.
    The processes of `group` each play a share of the games, and keep the same weights.
    """

    module: torch.nn.Module
    optimizer: torch.optim.Optimizer
    is_compiled = False
    group = ProcessGroup()

    def __init__(
        self,
        initial_policy: NetworkPolicy,
        league: League,
        settings: Settings,
        count_decisions: Callable[[int], None] | None = None,
    ) -> None:
        self.architecture, self.league = initial_policy.architecture, league
        self.rules = self.architecture.layout.rules
        self.settings = settings.resolve_defaults(self.rules)
        self.device = validate_device(settings.device)
        self.count_decisions = count_decisions
        self.on_compile: Callable[[str], None] = lambda function_name: None
        self.optimizer_class = Muon if settings.optimizer == "muon" else torch.optim.Adam
        with configure_torch(self.device, settings.threads, seed=0):
            self._build(initial_policy)

    def update(
        self, seed_sequence: np.random.SeedSequence, progress: float, global_step: int = 0
    ) -> UpdateResult:
        """Play a batch of games and learn from it.

        `progress` (0 to 1) anneals the learning rate and `ent_coef`. `global_step`, the number of
        decisions so far, determines the default batch sizes.

        Raises:
            InvalidLogitsError: If the network has diverged.
        """
        settings, rng = self.settings, np.random.default_rng(seed_sequence)
        learning_rate = settings.learning_rate * (1 - progress)
        ent_coef = (settings.entropy or 0) / settings.entropy_fall**progress
        torch_seed = int(rng.integers(2**62)) + self.group.rank
        with configure_torch(self.device, settings.threads, torch_seed):
            result = self._update(rng, learning_rate, ent_coef, global_step)
        decision_count, losses = self._synchronize(result) if self.group.size > 1 else result
        if not np.isfinite(losses["loss"]):
            raise InvalidLogitsError(
                f"the loss must be finite, got {losses['loss']}: check the network's outputs, or "
                f"reduce learning_rate (currently {settings.learning_rate})"
            )
        schedules = {"learning_rate": learning_rate, "ent_coef": ent_coef}
        return UpdateResult(decision_count, losses | schedules)

    def _synchronize(self, result: UpdateResult) -> UpdateResult:
        """Return the result of all processes."""
        # Buffers such as batch statistics differ, and so does the rounding of unlike processors.
        set_weights(self.module, self.group.broadcast_arrays(get_weights(self.module)))
        count, *means = self.group.average_values([result.decision_count, *result.losses.values()])
        losses = dict(zip(result.losses, means, strict=True))
        return UpdateResult(round(count * self.group.size), losses)

    def snapshot_policy(self, **policy_kwargs: Any) -> NetworkPolicy:
        """Return a policy with a copy of the current weights."""
        policy_kwargs.setdefault("temperature", self.settings.temperature)
        return NetworkPolicy(self.architecture, get_weights(self.module), **policy_kwargs)

    def get_optimizer_state(self) -> Weights:
        state = self.optimizer.state_dict()["state"]
        return {
            f"{index}.{key}": tensor.cpu().numpy().copy()
            for index in state
            for key, tensor in state[index].items()
        }

    def load_optimizer_state(self, tensors: Weights) -> None:
        state_dict = self.optimizer.state_dict()
        for name, tensor in tensors.items():
            index, key = name.split(".")
            state_dict["state"].setdefault(int(index), {})[key] = torch.tensor(tensor)
        self.optimizer.load_state_dict(state_dict)

    @abstractmethod
    def _build(self, initial_policy: NetworkPolicy) -> None:
        """Create `module` and `optimizer`."""

    @abstractmethod
    def _update(
        self, rng: np.random.Generator, learning_rate: float, ent_coef: float, global_step: int
    ) -> UpdateResult: ...
