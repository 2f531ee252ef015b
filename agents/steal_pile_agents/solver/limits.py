"""The rules that the solver accepts. This module loads no compiler, so that it rejects quickly."""

from dataclasses import replace

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import pack_nibble, validate_rules

from .shapes import Shape, count_leaves

TABLE_NAME = "values.npz"  # in the output directory
_MAX_RANKS_BY_HAND_SIZE = {5: 7, 6: 5}  # a deal then has fewer than 13**8 sequences of moves
_MAX_ON_DEMAND_RANKS = {1: 7, 2: 7, 3: 7, 4: 5, 5: 4, 6: 4}  # by hand size
_MAX_EXACT_RANKS, _MAX_ASYMMETRIC_RANKS, _MAX_EXACT_SEQUENCES = 10, 5, 1_000_000


def check_solvable(rules: Rules) -> Rules:
    """Return `rules`, or raise `ValueError` if the solver does not accept them."""
    if (rules := validate_rules(rules)).num_players != 2:
        raise ValueError(
            f"the solver requires two players, got num_players={rules.num_players}: use --players 2"
        )
    hand_size = len(rules.deal_turns[0]) // 2
    if rules.num_ranks > (max_ranks := _MAX_RANKS_BY_HAND_SIZE.get(hand_size, rules.num_ranks)):
        raise ValueError(
            f"num_ranks={rules.num_ranks} exceeds the solver's limit of {max_ranks} for hands of "
            f"{hand_size}: use --ranks {max_ranks}, or --hand-size 4 with any deck"
        )
    return rules


def is_solved_on_demand(rules: Rules) -> bool:
    """Return whether `rules` is so small that the solver takes only seconds."""
    return rules.num_ranks <= _MAX_ON_DEMAND_RANKS[len(rules.deal_turns[0]) // 2]


def check_exact_limits(rules: Rules, is_symmetric: bool = True) -> Rules:
    """Return `rules`, or raise `ValueError` if an exact best response would take too long."""
    if (rules := validate_rules(rules)).num_players != 2:
        raise ValueError(
            f"exact exploitability requires two players, got num_players={rules.num_players}: "
            "use steal-pile exploit for a lower bound"
        )
    max_ranks = _MAX_EXACT_RANKS if is_symmetric else _MAX_ASYMMETRIC_RANKS
    nearest = replace(rules, num_ranks=min(rules.num_ranks, max_ranks))
    while count_first_deal_sequences(nearest) > _MAX_EXACT_SEQUENCES:
        nearest = replace(nearest, hand_size=nearest.hand_size - 1)
    violations = []
    if rules.num_ranks > max_ranks:
        scope = "" if is_symmetric else " for a policy that is not rank-symmetric"
        violations.append(
            f"num_ranks={rules.num_ranks} exceeds the limit of {max_ranks} "
            f"({NUM_SUITS * max_ranks} cards){scope}"
        )
    if nearest.hand_size != rules.hand_size:
        violations.append(
            f"hand_size={rules.hand_size} exceeds the limit of {nearest.hand_size} for "
            f"{nearest.num_ranks} ranks ({_MAX_EXACT_SEQUENCES:,} action sequences per deal)"
        )
    if violations:
        raise ValueError(
            f"{', and '.join(violations)}: use --ranks {nearest.num_ranks} --hand-size "
            f"{nearest.hand_size}, or steal-pile exploit for a lower bound"
        )
    return rules


def count_first_deal_sequences(rules: Rules) -> int:
    """Return the most move sequences of any deal: the first, after the most even opening."""
    opening = sum(pack_nibble(1, card % rules.num_ranks) for card in range(rules.table_size))
    unseen = sum(pack_nibble(NUM_SUITS, rank) for rank in range(rules.num_ranks)) - opening
    return count_leaves(Shape(rules.num_ranks, len(rules.deal_turns[0]) // 2, unseen, 0))
