"""The inputs of the "ranks" architecture, scaled to order 1, from NumPy or torch features."""

from functools import reduce
from operator import add
from typing import Any

from ..policies.features import Features


def list_rank_inputs(features: Features) -> list[Any]:
    """Return the per-rank inputs, each (ranks, games)."""
    tops, to_float = features["tops"], features.to_float
    pile_scale = 4 / features.rules.num_cards
    optional_fields = ("played", "passed", "last_played")
    present_fields = [name for name in optional_fields if name in features.layout.fields]
    return [
        *(features["hand"], features["table"], features.unseen_counts),
        features.gains > 0,
        *tops,
        *(row for name in present_fields for row in features[name]),
        to_float(features.team_gains) * pile_scale,
        *(to_float(loss) * pile_scale for loss in features.partner_losses),
        to_float(tops[0] * features["pile_sizes"][0]) * pile_scale,
        features.unseen_counts * features.hand_probabilities[1],
        features["hand"] * 0 + 1,  # acts as the bias of the "embed" and "move" layers
    ]


def list_game_inputs(features: Features) -> list[Any]:
    """Return the inputs that do not depend on a rank, each (games,)."""
    rules, stock_size = features.rules, features["stock_size"]
    pile_sizes = features.to_float(features["pile_sizes"]) * (4 / rules.num_cards)
    team_total, *opponent_totals = (
        reduce(add, [pile_sizes[seat] for seat in team]) for team in rules.team_seats
    )
    seat, hand_size = features["seat"], features["hand_sizes"][0]
    return [
        *pile_sizes,
        team_total - reduce(_compute_maximum, opponent_totals),
        *features["last_capturer"],
        *(seat == value for value in rules.seats),
        *(hand_size == value for value in range(1, rules.hand_size + 1)),
        features.to_float(stock_size) * (2 / rules.num_cards),
        *(
            stock_size < rules.num_players * (1 + deal_count * rules.hand_size)
            for deal_count in range(2)
        ),
    ]


def _compute_maximum(first: Any, second: Any) -> Any:
    return first * (first >= second) + second * (first < second)
