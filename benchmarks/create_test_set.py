"""Select the positions of `test-v1`. The bundled file is frozen: a new selection needs a new name.

Usage: python benchmarks/create_test_set.py OUTPUT.npz
"""

import sys
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from steal_pile_agents import Oracle, load
from steal_pile_agents.analysis.labeled_positions import LabeledPositions, concatenate_positions
from steal_pile_agents.analysis.labeling import Labeler
from steal_pile_agents.analysis.oracle import MIN_REGRET
from steal_pile_agents.analysis.shards import map_shards
from steal_pile_agents.utils.seeds import SeedNamespace
from steal_pile_env import Games

LEVEL_SIZES = {  # by the level's turns
    range(44, 46): 300,
    range(42, 44): 400,
    range(40, 42): 400,
    range(32, 40): 1100,
    range(24, 32): 600,
    range(16, 24): 200,
}
REPLAY_COUNT, SHARD_SIZE, SHARDS_PER_ROUND = 100, 8, 10


def select_positions(labeler: Labeler, turns: range, games: Games) -> LabeledPositions:
    """Return at most one position of each game: a hard one in every second game that has one."""
    positions = labeler(games)
    regrets = positions.regrets
    is_mistake, is_legal = regrets > MIN_REGRET, np.isfinite(regrets)
    is_clear = np.isin(positions.turns, turns) & ~((regrets > 0.002) & (regrets < 0.01)).any(axis=1)
    is_clear &= (positions.probabilities * is_mistake).sum(axis=1) < 0.01
    is_hard = is_clear & (is_legal.sum(axis=1) > 2) & ((is_legal & ~is_mistake).sum(axis=1) == 1)
    has_large_spread = is_clear & (np.nanmax(regrets, axis=1) >= 0.05)
    margins, rows = np.where(is_mistake, regrets, 1).min(axis=1).round(3), []
    for game in range(games.num_games):
        candidates = games.rng.permutation(np.flatnonzero(positions.game_indices == game))
        hard_rows = candidates[is_hard[candidates]]
        if game % 2 and len(hard_rows):
            rows.append(hard_rows[margins[hard_rows].argmin()])
        else:
            rows += candidates[has_large_spread[candidates]][:1].tolist()
    return positions[np.array(rows, int)]


def create_level(oracle: Oracle, turns: range) -> LabeledPositions:
    rules, parts = oracle.rules, []
    # In the last deal, the values do not depend on beliefs, so the replays may have random moves.
    random_rate = 0.2 * (turns.start in rules.deal_turns[-1])
    deals = [rules.get_deal_turns(turns.start)]
    labeler = Labeler(oracle, load("champion", rules), deals, 0, REPLAY_COUNT, random_rate)
    select, starts = partial(select_positions, labeler, turns), count(0, SHARD_SIZE)
    while sum(map(len, parts)) < LEVEL_SIZES[turns]:
        shards = [range(x := next(starts), x + SHARD_SIZE) for _ in range(SHARDS_PER_ROUND)]
        seed, namespace = turns.start, SeedNamespace.TEST_SET
        parts += map_shards(select, rules, shards, seed, -1, lambda *_: None, namespace)
        print(f"turns {turns}: {sum(map(len, parts))} positions", flush=True)
    return concatenate_positions(parts)[: LEVEL_SIZES[turns]]


if __name__ == "__main__":
    test_set = concatenate_positions(create_level(Oracle(), turns) for turns in LEVEL_SIZES)
    replace(test_set, game_indices=np.arange(len(test_set), dtype=np.int32)).save(sys.argv[1])
