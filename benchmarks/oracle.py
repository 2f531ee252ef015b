"""Time the oracle, measure how much its values depend on the equilibrium, and score the baselines.

Usage: python benchmarks/oracle.py [speed] [accuracy] [baselines]
"""

from time import process_time
from unittest.mock import patch

import numpy as np
from publishing import publish_tables, run_benchmarks

from steal_pile_agents import Oracle, analyze_policy, analyze_positions, generate_positions, load
from steal_pile_agents.analysis.labeling import NoisyPolicy
from steal_pile_agents.solver import nash
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Games, Rules

RULES = Rules()
BATCH_SIZES = {1: 40, 150: 150}  # and the number of games
BASELINES, BASELINE_GAME_COUNT = ["champion", "search", "counting", "greedy", "random"], 200


def observe_games(num_games: int) -> np.ndarray:
    """Return the observations (turns, games, size) of the champion with 15% random moves."""
    games, policy = Games(RULES, num_games, seed=0), NoisyPolicy(load("champion", RULES), 0.15)
    games.reset()
    observations = []
    while not games.done:
        observations.append(games.observe(observation="history")[0])
        games.ask(policy, games.rng)
    return np.array(observations)


def create_empty_oracle() -> Oracle:
    oracle = Oracle(RULES)
    oracle.nash = nash.Nash(oracle.nash.table)
    return oracle


def benchmark_speed() -> None:
    rows = []
    Oracle(RULES).evaluate(observe_games(1)[:, 0])  # loads the table and the kernels
    for batch_size, num_games in BATCH_SIZES.items():
        oracle, observations = create_empty_oracle(), observe_games(num_games)
        seconds = np.zeros(len(RULES.deal_turns))
        for start in range(0, num_games, batch_size):
            for turn, batch in enumerate(observations[:, start : start + batch_size]):
                start_time = process_time()
                oracle.evaluate(batch)
                seconds[turn // len(RULES.deal_turns[0])] += process_time() - start_time
        cells = (f"{x / num_games:.2f}" for x in (seconds.sum(), *seconds))
        rows.append([f"{batch_size}", f"{num_games}", *cells])
    header = ["batch size", "games", "whole game", *(f"deal {n}" for n in range(1, 7))]
    title = "CPU seconds to evaluate both seats of a 52-card game, with one call for each turn"
    publish_tables("oracle.md", "speed", TextTable(title, header, rows))


def benchmark_accuracy() -> None:
    positions, rows = generate_positions("champion", games=100, deals=[5], jobs=-1), []
    with patch.object(nash, "_MAX_GAP", 1e-5):
        regrets = create_empty_oracle().evaluate(positions.observations, beliefs=False).regrets
    best_ranks = np.nanargmin(positions.regrets, axis=1)
    errors = {
        "largest change in an action's regret": np.nanmax(abs(regrets - positions.regrets), axis=1),
        "regret of the oracle's best action": regrets[np.arange(len(regrets)), best_ranks],
    }
    for name, values in errors.items():
        rows.append([name, *(f"{x:.4f}" for x in np.percentile(values, [50, 90, 99]))])
    title = (
        f"Against an equilibrium that is 100 times as accurate, in {len(positions):,} positions "
        "from deal 5 of the champion's games"
    )
    header = ["", "median", "90th percentile", "99th percentile"]
    publish_tables("oracle.md", "accuracy", TextTable(title, header, rows))


def benchmark_baselines() -> None:
    totals, by_level = [], []
    for name in BASELINES:
        analysis = analyze_positions(name, jobs=-1)
        share = analyze_policy(name, RULES, games=BASELINE_GAME_COUNT, jobs=-1).share
        estimates = f"{analysis.regret:.4f}", f"{analysis.mistake_rate:.1%}", f"{share:.3f}"
        totals.append([name, *estimates])
        *levels, _ = analysis.levels.items()
        by_level.append([name, *(f"{x['mistake_rate'].value:.1%}" for _, x in levels)])
        print(*totals[-1], flush=True)
    header = ["policy", "regret", "mistakes", f"win share in {BASELINE_GAME_COUNT} games"]
    title = "Scores on test-v1, and in whole games against nash (95% intervals)"
    level_header = ["policy", *(level for level, _ in levels)]
    tables = (
        TextTable(title, header, totals),
        TextTable("Mistakes by level", level_header, by_level),
    )
    publish_tables("oracle.md", "baselines", *tables)


if __name__ == "__main__":
    run_benchmarks(
        speed=benchmark_speed, accuracy=benchmark_accuracy, baselines=benchmark_baselines
    )
