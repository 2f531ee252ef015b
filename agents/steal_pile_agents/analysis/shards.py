"""Decks in shards, for the analyses that solve every deal that they play."""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil
from typing import Any

from steal_pile_env import Games, Rules
from steal_pile_env.utils import validate_option

from ..solver.limits import is_solved_on_demand
from ..tournament.arena import MIN_DECK_COUNT
from ..tournament.match import create_dealt_games
from ..utils.parallel import PickledByValue, ProgressCallback, map_parallel, split_chunks
from ..utils.seeds import SEED_RANGE, SeedNamespace, create_seed_sequence

_GAME_COUNT_RANGE = range(1, 10**6 + 1)
_SHARD_SIZE, _SMALL_GAME_SHARD_SIZE = 8, 256  # in decks. A shard's solved deals fit in the cache


def count_decks(games: int) -> int:
    """Return the number of decks for `games`, since each deck is played in both seatings."""
    return max(ceil(validate_option("games", games, _GAME_COUNT_RANGE) / 2), MIN_DECK_COUNT)


def split_decks(rules: Rules, deck_count: int) -> list[range]:
    size = _SMALL_GAME_SHARD_SIZE if is_solved_on_demand(rules) else _SHARD_SIZE
    return [*split_chunks(range(deck_count), size)]


def map_shards[Result](
    evaluate: Callable[[Games], Result],
    rules: Rules,
    shards: list[range],
    seed: int,
    jobs: int | None,
    on_progress: ProgressCallback,
    namespace: SeedNamespace = SeedNamespace.ANALYSIS,
) -> Iterator[Result]:
    """Yield `evaluate(dealt_games)` for each of the `shards` of deck indices."""
    seed = validate_option("seed", seed, SEED_RANGE)
    run = partial(_run_shard, PickledByValue(evaluate), rules, seed, namespace)
    results = map_parallel(run, shards, jobs if len(shards) > 1 else 1)
    for shard, result in zip(shards, results, strict=True):
        on_progress(shard.stop, shards[-1].stop)
        yield result


def _run_shard(
    evaluate: PickledByValue[Any], rules: Rules, seed: int, namespace: SeedNamespace, decks: range
) -> Any:
    evaluate.reseed_generators(create_seed_sequence(seed, SeedNamespace.WORKER, decks.start))
    seed_sequence = create_seed_sequence(seed, namespace, decks.start)
    return evaluate(create_dealt_games(rules, len(decks), seed_sequence))
