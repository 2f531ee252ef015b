"""A weighted data set of decisions, labeled by solving the deals of sampled games."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from steal_pile_env import Games, Rules, random_policy
from steal_pile_env.utils import Array

from ..policies.baselines import Counting
from ..solver.labels import Labels, SampledDeal, concatenate_labels, label_deals
from ..solver.nash import Nash
from ..solver.positions import Positions
from ..solver.shapes import compute_shapes, count_leaves
from ..solver.states import StateSpace
from ..utils.parallel import ProgressCallback, map_parallel, split_chunks
from ..utils.seeds import SeedNamespace, create_seed_sequence

_RANDOM_MOVE_RATE = 0.3  # so that the deals include those that an exploiter steers toward
_SAMPLE_COUNT_RATIO = 3  # between adjacent deals, which is about the ratio of their mistakes' costs
_DEALS_PER_TASK = 32


def collect_labels(
    nash: Nash, deal_count: int, seed: int, jobs: int | None, on_progress: ProgressCallback
) -> tuple[Labels, Array]:
    """Return the labels of about `deal_count` deals, and each one's relative frequency in play."""
    if len(nash.rules.deal_turns[0]) <= 2:
        raise ValueError(
            "every move is forced, since each hand has one card: use a larger hand_size or deck"
        )
    counts = _allocate_deals(nash.rules, deal_count)
    rng = np.random.default_rng(create_seed_sequence(seed, SeedNamespace.TRAINING))
    tasks = [
        batch
        for deals in _sample_deals(nash.rules, counts, rng)
        for batch in split_chunks(deals, _DEALS_PER_TASK)
    ]
    work = np.cumsum([sum(count_leaves(deal.shape) for deal in task) for task in tasks])
    results = map_parallel(partial(_run_task, nash, seed), enumerate(tasks), jobs)
    parts, frequencies = [], []
    for task, completed_work, labels in zip(tasks, work, results, strict=True):
        parts.append(labels)
        frequencies.append(np.full(len(labels.regrets), 1 / counts[task[0].deal], np.float32))
        on_progress(completed_work, work[-1])
    return concatenate_labels(parts), np.concatenate(frequencies)


def _run_task(nash: Nash, seed: int, task: tuple[int, list[SampledDeal]]) -> Labels:
    seed_sequence = create_seed_sequence(seed, SeedNamespace.TRAINING, task[0])
    return label_deals(nash, task[1], np.random.default_rng(seed_sequence))


def _allocate_deals(rules: Rules, deal_count: int) -> list[int]:
    """Return the number of samples of each deal. The one before the last gets the most."""
    distances = np.abs(np.arange(len(rules.deal_turns))[::-1] - 1.0)
    weights = _SAMPLE_COUNT_RATIO**-distances * [len(turns) > 2 for turns in rules.deal_turns]
    return [*map(int, np.ceil(deal_count * weights / weights.sum()))]


def _sample_deals(
    rules: Rules, counts: list[int], rng: np.random.Generator
) -> Iterator[list[SampledDeal]]:
    """Yield the distinct states of each deal, in games of `counting` with some random moves."""
    games, counting = Games(rules, max(counts), rng), Counting(rules)
    space = StateSpace(rules, keeps_capturer=True)
    games.reset()
    for deal, (turns, count) in enumerate(zip(rules.deal_turns, counts, strict=True)):
        if count:
            histories = games.observe(observation="history")[0][:count]
            yield _merge_states(space, deal, Positions.from_observations(rules, histories))
        for _ in turns:
            inputs, is_random = (*games.observe(), rng), rng.random(max(counts)) < _RANDOM_MOVE_RATE
            games.step(np.where(is_random, random_policy(*inputs), counting(*inputs)))


def _merge_states(space: StateSpace, deal: int, positions: Positions) -> list[SampledDeal]:
    states = np.column_stack([space.normalize_patterns(positions.patterns), positions.pile_sizes])
    states, counts = np.unique(states, axis=0, return_counts=True)
    patterns = states[:, :-1].astype(np.uint8)
    shapes = compute_shapes(patterns, len(space.rules.deal_turns[deal]) // 2, is_symmetric=True)
    rows = zip(shapes, patterns, states[:, -1].tolist(), counts.tolist(), strict=True)
    return sorted((SampledDeal(shape, deal, *rest) for shape, *rest in rows), key=lambda x: x.shape)
