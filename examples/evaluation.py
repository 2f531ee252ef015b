"""The final evaluation of the examples that use third-party RL libraries."""

from steal_pile_agents import arena


def evaluate_against_random(name, policy):
    """Print the win share of `policy` on held-out decks; exit unless it is significantly > 0.5."""
    (match,) = arena({name: policy, "random": "random"}, games=20_000)["tables"]
    win_share = match["results"][name]["share"]
    (difference,) = match["differences"]
    print(
        f"{name} win share against random (its training opponent): {win_share['value']:.3f} "
        f"({win_share['low']:.3f} to {win_share['high']:.3f}), {match['games']:,} games"
    )
    if not (difference["significant"] and win_share["value"] > 0.5):
        raise SystemExit(
            f"{name}: expected a win share significantly above 0.5, got {win_share['value']:.3f}"
        )
