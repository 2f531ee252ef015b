"""Distillation: supervised training of a network on the solution of a two-player game."""

from collections.abc import Callable, Iterator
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
from ..networks.architecture import BuiltinArchitecture
from ..networks.policy import NetworkPolicy
from ..networks.serialization import save_policy
from ..utils.locking import ANY_FILE, lock_output_directory
from ..utils.parallel import ProgressCallback, limit_blas_threads
from ..utils.sampling import sample_systematically
from ..utils.seeds import SEED_RANGE, SeedNamespace, create_seed_sequence
from .labels import Labels, generate_labels
from .settings import DISTILL_DEAL_COUNT, DISTILL_STEP_COUNT, DISTILL_WIDTH, convert_whole_float

with require_extra("train"):
    import torch
    from torch import Tensor

    from ..networks.cpu_forward import create_cpu_forward
    from ..networks.modules import create_module, get_weights
    from .devices import configure_torch
    from .muon import Muon
    from .ppo import MASKED_LOGIT
    from .rollouts import Forward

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
        jobs: joblib's `n_jobs` for solving the deals. It does not affect the result.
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
        policy = train_on_labels(architecture, labels, step_count, seed, on_training)
        if out:
            save_policy(Path(out, POLICY_FILE_NAME), policy)
    return policy


def train_on_labels(
    architecture: BuiltinArchitecture,
    labels: Labels,
    step_count: int,
    seed: int,
    on_progress: ProgressCallback,
) -> NetworkPolicy:
    """Train a new network. A label is sampled by its frequency times its regret scale."""
    rng = np.random.default_rng(create_seed_sequence(seed, SeedNamespace.DISTILLATION))
    batches = _sample_batches(labels.frequencies * labels.regret_scales, rng)
    update_count = ceil(step_count / _BATCH_SIZE)
    module = create_module(NetworkPolicy(architecture, architecture.init_weights(rng)))
    forward = create_cpu_forward(module)  # type: ignore[arg-type]
    optimizer = Muon(module.parameters(), fused=True)
    with configure_torch(torch.device("cpu"), thread_count=1, seed=0), limit_blas_threads():
        for update, rows in zip(range(update_count), batches, strict=False):
            schedule = min((update + 1) / _WARMUP_UPDATES, 1 - update / update_count)
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * schedule
            batch = Labels(*(column.take(rows, axis=0) for column in labels))
            masks = architecture.layout.field(batch.observations, "hand") > 0
            optimizer.zero_grad()
            compute_loss(forward, batch, masks).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            on_progress(update + 1, update_count)
    return NetworkPolicy(architecture, get_weights(module), 1.0, trained_against=("nash",))


def compute_loss(forward: Forward, batch: Labels, masks: Array) -> Tensor:
    """Return the loss. Cross-entropy teaches the mixing, and regret ranks the mistakes by cost."""
    observations, probabilities, regrets, win_shares, scales, _ = map(torch.from_numpy, batch)
    logits, values = forward(observations)
    log_probs = torch.where(torch.from_numpy(masks.T), logits.T, MASKED_LOGIT).log_softmax(dim=0)
    regret = (log_probs.exp() * regrets.T).sum(dim=0) / scales
    cross_entropy = -(log_probs * probabilities.T).sum(dim=0)
    value_loss = (values - (2 * win_shares - 1)) ** 2
    return (regret + _CROSS_ENTROPY_COEF * cross_entropy + _VALUE_COEF * value_loss).mean()


def _sample_batches(weights: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Yield row indices in proportion to `weights`. Each draw sums them, so it is large."""
    while True:
        rows = sample_systematically(weights, _BATCH_SIZE * _BATCHES_PER_DRAW, rng)
        yield from rng.permutation(rows).reshape(_BATCHES_PER_DRAW, _BATCH_SIZE)
