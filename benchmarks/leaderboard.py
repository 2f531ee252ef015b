"""Play the leaderboard's matches, and write the results into docs/leaderboard.md.

Usage: python benchmarks/leaderboard.py [standard] [variants]
"""

from publishing import publish_tables, run_benchmarks

from steal_pile_agents import arena, load
from steal_pile_agents.utils.intervals import Estimate
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Rules

EVALUATION_SEED = 2027  # its decks were not used in any tuning
SEARCH = "search:samples=100,rollout=greedy"
BASELINES = "random", "greedy", "counting"
OPPONENTS = *BASELINES, SEARCH, "champion"
TRAINED_POLICIES = "champion", "expert"
VARIANTS = {"partners": Rules(4, teams="partners"), "Argentine": Rules(2, 10, 3)}
NUM_GAMES = 120_000
# By policy, then by opponent. Lineups that include a search policy are slow, and play fewer.
GAME_COUNTS = {
    "expert": {"greedy": 9600, "champion": 19_200},
    "champion": dict.fromkeys(BASELINES, NUM_GAMES) | {SEARCH: 9600},
    "search": {"greedy": 3600},
    **{name: dict.fromkeys([*BASELINES, "champion"], NUM_GAMES) for name in reversed(BASELINES)},
}


def evaluate_match(policy: str, opponent: str, rules: Rules, num_games: int) -> str:
    """Return the win share of `policy` against copies of `opponent`, as "value ±half-width"."""
    entrants = {"policy": policy, "opponent": opponent}
    result = arena(entrants, rules, games=num_games, seed=EVALUATION_SEED, jobs=-1, tables="first")
    win_share = Estimate(**result["cross_table"]["policy"]["opponent"])
    print(policy, opponent, rules.format_differences(Rules()), win_share, flush=True)
    return f"{win_share.value:.3f} ±{win_share.half_width:.3f}"


def build_leaderboard(rules: Rules) -> TextTable:
    champion_opponents = ", ".join(load("champion", rules).trained_against)
    rows = []
    for policy, game_counts in GAME_COUNTS.items():
        cells = dict.fromkeys(OPPONENTS, "-")
        for opponent, num_games in game_counts.items():
            win_share = evaluate_match(policy, opponent, rules, num_games)
            cells[opponent] = f"{win_share} ({num_games:,})"
        trained_against = champion_opponents if policy in TRAINED_POLICIES else "-"
        rows.append([policy, *cells.values(), trained_against])
    title = f"{rules.num_players} players: the baseline win share is {rules.baseline_win_share:.3f}"
    return TextTable(title, ["policy", *OPPONENTS, "trained against"], rows)


def benchmark_standard_rules() -> None:
    tables = [build_leaderboard(Rules(num_players)) for num_players in (2, 3, 4)]
    publish_tables("leaderboard.md", "leaderboard", *tables)


def benchmark_variants() -> None:
    rows = []
    for name, rules in VARIANTS.items():
        cells = [evaluate_match("champion", opponent, rules, NUM_GAMES) for opponent in BASELINES]
        if rules.teams == "partners":
            cells.append(evaluate_match("champion", "champion:teams=none", rules, NUM_GAMES))
        else:
            cells.append("-")
        rows.append([name, *cells])
    header = ["variant", *BASELINES, "champion:teams=none"]
    title = f"Win share of each variant's champion in {NUM_GAMES:,} games"
    publish_tables("leaderboard.md", "variants", TextTable(title, header, rows))


if __name__ == "__main__":
    run_benchmarks(standard=benchmark_standard_rules, variants=benchmark_variants)
