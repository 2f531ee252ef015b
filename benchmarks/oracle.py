"""Time the oracle, measure how much its values depend on the equilibrium, and score the baselines.

Usage: python benchmarks/oracle.py [speed] [accuracy] [baselines]
"""

from time import process_time
from unittest.mock import patch

import numpy as np
from publishing import publish_tables, run_benchmarks

from steal_pile_agents import Oracle, analyze_positions, generate_positions, load
from steal_pile_agents.analysis.labeling import NoisyPolicy
from steal_pile_agents.solver import nash
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Games, Rules

STANDARD_RULES = Rules()
SPEED_RUNS = [(STANDARD_RULES, 1), (STANDARD_RULES, 150), (Rules(2, 10, 3), 150)]  # batch sizes
TIMED_GAME_COUNT = 150
BASELINES = "expert", "champion", "counting", "greedy", "random"


def observe_games(rules: Rules) -> np.ndarray:
    """Return the observations (turns, games, size) of the champion with 15% random moves."""
    games, observations = Games(rules, TIMED_GAME_COUNT, seed=0), []
    policy = NoisyPolicy(load("champion", rules), 0.15)
    games.reset()
    while not games.done:
        observations.append(games.observe(observation="history")[0])
        games.ask(policy, games.rng)
    return np.array(observations)


def create_empty_oracle(rules: Rules) -> Oracle:
    oracle = Oracle(rules)
    oracle.nash = nash.Nash(oracle.nash.table)
    return oracle


def benchmark_speed() -> None:
    rows = []
    for rules, batch_size in SPEED_RUNS:
        observations, oracle = observe_games(rules), create_empty_oracle(rules)
        Oracle(rules).evaluate(observations[:, 0])  # loads the kernels
        seconds = np.zeros(len(rules.deal_turns))
        for start in range(0, TIMED_GAME_COUNT, batch_size):
            for turn, batch in enumerate(observations[:, start : start + batch_size]):
                start_time = process_time()
                oracle.evaluate(batch)
                seconds[turn // len(rules.deal_turns[0])] += process_time() - start_time
        cells = (f"{x / TIMED_GAME_COUNT:.2f}" for x in (seconds.sum(), *seconds))
        rows.append([f"{rules.num_cards}", f"{batch_size}", *cells])
    header = ["cards", "batch size", "whole game", *(f"deal {n}" for n in range(1, 7))]
    title = (
        f"CPU seconds for both seats, with a call for each turn: mean of {TIMED_GAME_COUNT} games"
    )
    publish_tables("oracle.md", "speed", TextTable(title, header, rows))


def benchmark_accuracy() -> None:
    positions, rows = generate_positions("champion", games=100, deals=[5], jobs=-1), []
    with patch.object(nash, "_MAX_GAP", 1e-5):
        regrets = (
            create_empty_oracle(STANDARD_RULES)
            .evaluate(positions.observations, beliefs=False)
            .regrets
        )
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
        totals.append([name, f"{analysis.regret:.4f}", f"{analysis.mistake_rate:.1%}"])
        *levels, _ = analysis.levels.items()
        by_level.append([name, *(f"{x['mistake_rate'].value:.1%}" for _, x in levels)])
    publish_tables(
        "oracle.md",
        "baselines",
        TextTable("Scores on test-v1 (95% intervals)", ["policy", "regret", "mistakes"], totals),
        TextTable("Mistakes by level", ["policy", *(level for level, _ in levels)], by_level),
    )


if __name__ == "__main__":
    run_benchmarks(
        speed=benchmark_speed, accuracy=benchmark_accuracy, baselines=benchmark_baselines
    )
