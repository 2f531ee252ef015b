"""Language model prompts that describe the rules and a `history` observation."""

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.cards import RANKS, format_rank_counts
from steal_pile_env.game import layout_of, validate_rules
from steal_pile_env.utils import Array


def format_prompt(observation: Array, rules: Rules | None = None) -> str:
    """Return a prompt with the rules, the position and a request for the line `Answer: CARD`.

    Args:
        observation: The current player's "history" observation (size,).
        rules: The rules of the game. Defaults to `Rules()`.

    Raises:
        ValueError: If `observation` is not one "history" observation under `rules`.
    """
    size = layout_of(rules := validate_rules(rules), "history").size
    if np.shape(observation) != (size,):
        raise ValueError(
            f"observation must have shape ({size},), got {np.shape(observation)}: pass one "
            "observation of the type 'history', and the rules of its game"
        )
    return f"{format_rules(rules)}\n\n{_format_observation(rules, np.asarray(observation, int))}"


def format_answer_request(mask: Array) -> str:
    cards = ", ".join(RANKS[rank] for rank in np.flatnonzero(mask))
    return f'End your reply with the line "Answer: CARD", where CARD is one of: {cards}'


def format_rules(rules: Rules) -> str:
    captured_cards = "every table card" if rules.capture == "all" else "one table card"
    own_pile_rules = {
        "discard": "A card that captures nothing stays on the table, even if it matches your pile.",
        "add": "A card that captures nothing joins your pile if it matches your top card, and "
        "otherwise stays on the table.",
    }
    leftover_rules = {
        "uncounted": "Cards left on the table count for nobody.",
        "last_capturer": "Cards left on the table go to whoever captured last.",
    }
    win_conditions = {
        "none": "the largest pile wins",
        "partners": "partners, who sit opposite, add their piles, and the larger sum wins. A "
        "partner's pile is captured like an opponent's",
    }
    return (
        f"You are playing the card game Steal Pile, with {rules.num_players} players and four "
        f"cards of each rank from 2 to {RANKS[rules.num_ranks - 1]}. Suits do not matter. "
        f"On your turn you play one card. It captures {captured_cards} of its rank, and the "
        "whole pile of an opponent whose top card has that rank. Captures go on your pile, with "
        "the played card on top. "
        f"{own_pile_rules[rules.own_pile]} When all hands are empty, each player gets up to "
        f"{rules.hand_size} more cards. After the last card {win_conditions[rules.teams]}. "
        f"{leftover_rules[rules.leftovers]}"
    )


def _format_observation(rules: Rules, observation: Array) -> str:
    layout = layout_of(rules, "history")
    fields = layout.split(observation)
    ranks, players, length = layout.sequence(observation)
    role_names = rules.get_role_names("you")
    opening = " ".join(RANKS[rank - 1] for rank in fields["opening"]) or "nothing"
    move_slice = slice(rules.table_size, length)
    moves = [
        f"{role_names[player - 1]} {RANKS[rank - 1]}"
        for player, rank in zip(players[move_slice], ranks[move_slice], strict=True)
    ]
    deal_histories = (", ".join(moves[deal.start : deal.stop]) for deal in rules.deal_turns)
    move_history = "; ".join(filter(None, deal_histories))
    piles = zip(role_names, fields["pile_sizes"], fields["tops"].T, strict=True)
    return "\n".join(
        [
            f"The table began with: {opening}",
            f"Cards played so far, a deal between semicolons: {move_history or 'none'}",
            f"On the table now: {format_rank_counts(fields['table'])}",
            *(
                f"Pile ({name}): "
                + (f"{size} cards, {format_rank_counts(top)} on top" if size else "empty")
                for name, size, top in piles
            ),
            f"Cards not yet dealt: {fields['stock_size']}",
            f"Your hand: {format_rank_counts(fields['hand'])}",
            f"Which card do you play? {format_answer_request(fields['hand'])}",
        ]
    )
