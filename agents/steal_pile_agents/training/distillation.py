"""Distillation: supervised training of a network on the solution of a two-player game."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import ceil
from os import PathLike
from pathlib import Path

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.utils import Array, require_extra, validate_option

from ..analysis.labeled_positions import LabeledPositions, resolve_positions
from ..analysis.oracle import Oracle
from ..loading.loader import POLICY_FILE_NAME
from ..networks.architecture import BuiltinArchitecture, Weights
from ..networks.policy import NetworkPolicy
from ..networks.serialization import save_policy
from ..utils.locking import ANY_FILE, lock_output_directory
from ..utils.parallel import ProgressCallback, count_workers, limit_blas_threads
from ..utils.sampling import sample_systematically
from ..utils.seeds import SEED_RANGE, SeedNamespace, create_seed_sequence
from .labels import Labels, generate_labels
from .settings import (
    DISTILL_DEAL_COUNT,
    DISTILL_STEP_COUNT,
    DISTILL_WIDTH,
    MAX_DEFAULT_JOBS,
    convert_whole_float,
)

with require_extra("train"):
    import torch
    from torch import Tensor

    from ..networks.cpu_forward import create_cpu_forward
    from ..networks.modules import create_module, get_weights
    from .devices import configure_torch
    from .gradients import compute_gradient, set_gradient
    from .launching import start_workers
    from .muon import Muon
    from .process_group import ProcessGroup
    from .rollouts import MASKED_LOGIT, Forward

__all__ = ["distill_solution"]

_DEAL_COUNT_RANGE, _STEP_COUNT_RANGE = range(1, 50_001), range(1, 10**10 + 1)
_BATCH_SIZE, _BATCHES_PER_DRAW = 2048, 256
_LEARNING_RATE, _WARMUP_UPDATES = 0.008, 20
_CROSS_ENTROPY_COEF, _VALUE_COEF = 0.3, 0.1


def distill_solution(
    rules: Rules | None = None,
    *,
    deals: int | None = None,
    positions: LabeledPositions | str | PathLike[str] | None = None,
    steps: float = DISTILL_STEP_COUNT,
    width: int = DISTILL_WIDTH,
    seed: int = 0,
    jobs: int | None = None,
    solution: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    on_progress: Callable[[str, float, float], None] = lambda stage, completed, total: None,
) -> NetworkPolicy:
    """Train a network to play like the solution of a two-player game. Needs the train extra.

    Args:
        rules: The rules of a two-player game. Defaults to those of `positions`, or to `Rules()`.
        deals: The number of deals to sample and solve, up to 50,000. Defaults to 12,000.
        positions: The labels to train on instead, or their file from `steal-pile dataset`.
        steps: The number of labeled decisions to train on, such as 1e6. It is rounded up to
            whole batches.
        width: The hidden layer width, from 8 to 512.
        seed: With the other arguments, it reproduces the weights on one machine.
        jobs: joblib's `n_jobs` for solving the deals. Up to four of those processes then train the
            network, and the weights depend on their number.
        solution: The output of `steal-pile solve`, for rules that `nash` has no table for.
        out: A new or empty directory in which to save the policy, for `load`.
        on_progress: Called with "solving" or "training", and its completed and total work.

    Returns:
        The network's policy, at temperature 1.

    Raises:
        ValueError: If an argument is invalid, or `rules` has no solution or no decisions.
        FileExistsError: If `out` is not empty, or another run is using it.
    """
    if positions is not None:
        if deals is not None or solution:
            raise ValueError("deals and solution do not apply to positions, which have labels")
        rules = (positions := resolve_positions(positions, rules)).rules
    architecture = BuiltinArchitecture(rules := validate_rules(rules), width=width)
    deals = DISTILL_DEAL_COUNT if deals is None else deals
    deals = validate_option("deals", deals, _DEAL_COUNT_RANGE)
    step_count = validate_option("steps", convert_whole_float(steps), _STEP_COUNT_RANGE)
    seed = validate_option("seed", seed, SEED_RANGE)
    on_solving, on_training = partial(on_progress, "solving"), partial(on_progress, "training")
    with lock_output_directory(Path(out) if out else None, ANY_FILE):
        if positions is None:
            parts = generate_labels(Oracle(rules, solution), deals, seed, jobs, on_solving)
            labels = Labels(*map(np.concatenate, zip(*parts, strict=True)))
        else:
            labels = Labels.from_positions(positions)
        process_count = min(count_workers(jobs), MAX_DEFAULT_JOBS)
        policy = train_on_labels(architecture, labels, step_count, seed, on_training, process_count)
        if out:
            save_policy(Path(out, POLICY_FILE_NAME), policy)
    return policy


def train_on_labels(
    architecture: BuiltinArchitecture,
    labels: Labels,
    step_count: int,
    seed: int,
    on_progress: ProgressCallback,
    process_count: int = 1,
) -> NetworkPolicy:
    """Train a new network. A label is sampled by its frequency times its regret scale."""
    rng = np.random.default_rng(create_seed_sequence(seed, SeedNamespace.DISTILLATION))
    policy = NetworkPolicy(architecture, architecture.init_weights(rng), 1.0, ("nash",))
    fit = partial(_fit_network, policy, ceil(step_count / _BATCH_SIZE))
    with start_workers(process_count, fit) as group:
        return fit(group, _sample_batches(labels, rng), on_progress)


def _fit_network(
    policy: NetworkPolicy,
    update_count: int,
    group: ProcessGroup,
    batches: Iterator[Weights] | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> NetworkPolicy:
    """Only process 0 has the labels, which are large. It sends each of its `batches` to all."""
    module = create_module(policy)
    forward = create_cpu_forward(module)  # type: ignore[arg-type]
    optimizer = Muon(module.parameters(), fused=True)
    with configure_torch(torch.device("cpu"), thread_count=1, seed=0), limit_blas_threads():
        for update in range(update_count):
            schedule = min((update + 1) / _WARMUP_UPDATES, 1 - update / update_count)
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * schedule
            columns = group.broadcast_arrays(next(batches) if batches else {}).items()
            batch = Labels(**{name: x[group.rank :: group.size].copy() for name, x in columns})
            masks = policy.architecture.layout.field(batch.observations, "hand") > 0
            gradient = compute_gradient(compute_loss(forward, batch, masks), module)
            set_gradient(module, group.average_tensor(gradient))
            optimizer.step()
            on_progress(update + 1, update_count)
    return replace(policy, weights=get_weights(module))


def compute_loss(forward: Forward, batch: Labels, masks: Array) -> Tensor:
    """Return the loss. Cross-entropy teaches the mixing, and regret ranks the mistakes by cost."""
    observations, probabilities, regrets, win_shares, scales, _ = map(torch.from_numpy, batch)
    logits, values = forward(observations)
    log_probs = torch.where(torch.from_numpy(masks.T), logits.T, MASKED_LOGIT).log_softmax(dim=0)
    regret = (log_probs.exp() * regrets.T).sum(dim=0) / scales
    cross_entropy = -(log_probs * probabilities.T).sum(dim=0)
    value_loss = (values - (2 * win_shares - 1)) ** 2
    return (regret + _CROSS_ENTROPY_COEF * cross_entropy + _VALUE_COEF * value_loss).mean()


def _sample_batches(labels: Labels, rng: np.random.Generator) -> Iterator[Weights]:
    """Yield the columns of each batch. Each draw sums all rows' weights, so it is large."""
    weights = labels.frequencies * labels.regret_scales
    while True:
        draw = sample_systematically(weights, _BATCH_SIZE * _BATCHES_PER_DRAW, rng)
        for rows in rng.permutation(draw).reshape(_BATCHES_PER_DRAW, _BATCH_SIZE):
            yield {name: column.take(rows, axis=0) for name, column in labels._asdict().items()}
