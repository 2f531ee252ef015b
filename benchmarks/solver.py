"""Describe the bundled solutions, and analyze policies against them.

Usage: python benchmarks/solver.py [results] [regret] [response]
"""

from math import ceil, floor

from publishing import publish_tables, run_benchmarks

from steal_pile_agents import analyze_policy, estimate_exploitability, load
from steal_pile_agents.loading.solutions import BUNDLED_TABLES, TABLES_DIRECTORY
from steal_pile_agents.solver.shapes import count_information_sets
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Rules

RULES_BY_DECK_SIZE = {28: Rules(2, 7, 3), 40: Rules(2, 10, 3), 52: Rules()}
REGRET_RUNS = [(52, "champion", 400), (40, "champion", 2000), (40, "counting", 2000)]
RESPONSE_RUNS = [(28, "counting", 4000), (40, "champion", 2000), (52, "champion", 1000)]


def describe_tables() -> None:
    rows = []
    for rules, file_name in BUNDLED_TABLES.items():
        table = load("nash", rules).table
        rows.append(
            [
                f"{rules.num_cards}",
                f"{count_information_sets(rules):.2g}",
                f"{sum(level.is_possible.sum() for level in table.levels[:-1]):,}",
                f"{floor(table.lower * 1e5) / 1e5:.5f} to {ceil(table.upper * 1e5) / 1e5:.5f}",
                f"{ceil(table.best_response_share * 1e5) / 1e5:.5f}",
                f"{(TABLES_DIRECTORY / file_name).stat().st_size / 1e6:.1f}",
            ]
        )
    header = ["cards", "information sets", "states", "value", "a best response wins at most", "MB"]
    publish_tables("solver.md", "results", TextTable("The bundled solutions", header, rows))


def benchmark_regret() -> None:
    rows = []
    for deck_size, name, games in REGRET_RUNS:
        analysis = analyze_policy(name, RULES_BY_DECK_SIZE[deck_size], games=games, jobs=-1)
        ratio = analysis.deck_wins.var() / analysis.deck_shares.var()
        estimates = analysis.share, analysis.counted_share
        width, counted_width = (estimate.high - estimate.low for estimate in estimates)
        ratios = f"{ratio:.0f}", f"{(counted_width / width) ** 2:.0f}"
        shares = f"{analysis.share:.4f}", f"{analysis.counted_share:.3f}"
        rows.append([f"{deck_size}", name, f"{games:,}", *shares, *ratios])
    header = ["cards", "policy", "games", "from regrets", "from counted wins"]
    header += ["variance ratio", "game ratio"]
    title = "Win share against nash (95% interval)"
    publish_tables("analysis.md", "regret", TextTable(title, header, rows))


def benchmark_response() -> None:
    rows = []
    for deck_size, name, games in RESPONSE_RUNS:
        share = estimate_exploitability(name, RULES_BY_DECK_SIZE[deck_size], games=games, jobs=-1)
        rows.append([f"{deck_size}", name, f"{games:,}", f"{share:.4f}"])
    header = ["cards", "policy", "games", "per-deal best response"]
    title = "Win share against the policy (95% interval)"
    publish_tables("analysis.md", "response", TextTable(title, header, rows))


if __name__ == "__main__":
    run_benchmarks(
        results=describe_tables,
        regret=benchmark_regret,
        response=benchmark_response,
    )
