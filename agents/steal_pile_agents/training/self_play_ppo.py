"""PPO that learns from every seat, with the games, the sampling and the update on one device."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..networks.modules import RankNetwork, create_module
from ..networks.policy import NetworkPolicy
from .collector import RolloutCollector, is_builtin
from .cuda_graphs import CudaGraphFunction
from .devices import configure_compiler
from .gradients import compute_gradient, set_gradient
from .learner import Learner, UpdateResult
from .ppo import MAX_GRAD_NORM, METRIC_NAMES, Coefficients, compute_loss
from .rollouts import RolloutBatch, is_decision


class SelfPlayPPO(Learner):
    """On CUDA it compiles its steps, and for a built-in network replays them as CUDA graphs."""

    def _build(self, initial_policy: NetworkPolicy) -> None:
        is_cuda = self.device.type == "cuda"
        self.is_compiled = {"auto": is_cuda, "on": True, "off": False}[self.settings.compile]
        self.module = create_module(initial_policy).to(self.device)
        # Hyperparameters are tensors, so that compiled code does not depend on their values.
        create_scalar = partial(torch.full, (), device=self.device, dtype=torch.float32)
        self._coefficients = Coefficients(
            *map(create_scalar, (self.settings.clip_range, self.settings.vf_coef, 0))
        )
        # A user's network may synchronize with the host, which a graph cannot contain.
        uses_graphs = is_cuda and self.is_compiled and type(self.module) is RankNetwork
        self.optimizer = self.optimizer_class(
            self.module.parameters(),
            lr=create_scalar(0),
            eps=1e-5,
            fused=True,
            capturable=uses_graphs,
        )
        self._uses_host = not all(is_builtin(x.policy) for x in self.league.named_players)
        self._compile = cache(self._compile_function)
        self.collector = RolloutCollector(self, self._compile, uses_graphs)
        capture = CudaGraphFunction if uses_graphs else lambda function: function
        # These are two graphs, since the processes exchange their gradients in between.
        self._run_backward_pass = capture(self._compute_gradient)
        self._run_optimizer = capture(self._apply_gradient)

    def _compile_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if not self.is_compiled:
            return function
        self.on_compile(function.__name__.strip("_"))
        return torch.compile(function, dynamic=False)

    def _update(
        self, rng: np.random.Generator, learning_rate: float, ent_coef: float, global_step: int
    ) -> UpdateResult:
        num_games, batch_size = self.settings.get_batch_sizes(global_step, self._uses_host)
        self.optimizer.param_groups[0]["lr"].fill_(learning_rate)
        self._coefficients.ent_coef.fill_(ent_coef)
        with configure_compiler() if self.is_compiled else nullcontext():
            batch, total_decision_count = self.collector.collect_rollouts(num_games, rng)
            if self.count_decisions:
                self.count_decisions(int(total_decision_count))
            metrics = self.optimize(batch, batch_size).tolist()
        decision_count = int(is_decision(batch.masks).sum())
        return UpdateResult(decision_count, dict(zip(METRIC_NAMES, metrics, strict=True)))

    def optimize(self, batch: RolloutBatch, batch_size: int) -> Tensor:
        """Take a gradient step on each minibatch in each epoch. Return the mean metrics."""
        move_count, device = len(batch.actions), self.device
        minibatch_count = max(1, move_count // batch_size)
        metrics = torch.zeros(len(METRIC_NAMES), device=device)
        # Each run of `minibatch_count` moves is dealt to the minibatches from a random start. So
        # all have one shape and the same mix of turns and opponents, and read memory in order.
        starts = torch.arange(move_count // minibatch_count, device=device) * minibatch_count
        self.module.train()
        for _ in range(self.settings.epochs):
            shifts = torch.randint_like(starts, minibatch_count)
            for index in range(minibatch_count):
                indices = starts + (shifts + index) % minibatch_count
                metrics += self._take_gradient_step(*batch.take(indices))
        self.module.eval()
        return metrics / (minibatch_count * self.settings.epochs)

    def _take_gradient_step(self, *columns: Tensor) -> Tensor:
        metrics, gradient = self._run_backward_pass(*columns)
        self._run_optimizer(self.group.average_tensor(gradient))
        return metrics  # type: ignore[no-any-return]

    def _compute_gradient(self, *columns: Tensor) -> tuple[Tensor, Tensor]:
        forward, minibatch = self.collector.forward, RolloutBatch(*columns)
        loss, metrics = self._compile(compute_loss)(forward, minibatch, self._coefficients)
        return metrics, compute_gradient(loss, self.module)

    def _apply_gradient(self, gradient: Tensor) -> None:
        set_gradient(self.module, gradient)
        torch.nn.utils.clip_grad_norm_(self.module.parameters(), MAX_GRAD_NORM)
        self.optimizer.step()
