"""The games that have an exact best response. No compiler is loaded, so that it rejects quickly."""

from dataclasses import replace

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import pack_nibble, validate_rules

from ..solver.shapes import Shape, count_leaves

# The most ranks, and the most action sequences in a deal
_TWO_PLAYER_LIMITS, _MULTIPLAYER_LIMITS = (10, 1_000_000), (7, 40_000_000)
_ASYMMETRIC_LIMITS = 5, 1_000_000


class NoExactResponseError(ValueError):
    """The game is too large for a policy, or the policy's probabilities are unknown."""

    def __str__(self) -> str:
        return f"{self.args[0]}. steal-pile exploit gives a lower bound for any policy"


def check_exact_limits(rules: Rules, is_symmetric: bool = True) -> Rules:
    """Return `rules`, or raise `ValueError` if an exact best response would take too long."""
    rules = validate_rules(rules)
    limits = _TWO_PLAYER_LIMITS if rules.num_players == 2 else _MULTIPLAYER_LIMITS
    max_ranks, max_sequences = limits if is_symmetric else _ASYMMETRIC_LIMITS
    nearest = replace(rules, num_ranks=min(rules.num_ranks, max_ranks))
    while count_first_deal_sequences(nearest) > max_sequences:
        nearest = replace(nearest, hand_size=nearest.hand_size - 1)
    violations = []
    if rules.num_ranks > max_ranks:
        violations.append(
            f"num_ranks={rules.num_ranks} exceeds the limit of {max_ranks} "
            f"({NUM_SUITS * max_ranks} cards)"
        )
    if nearest.hand_size != rules.hand_size:
        violations.append(
            f"hand_size={rules.hand_size} exceeds the limit of {nearest.hand_size} for "
            f"{nearest.num_ranks} ranks ({max_sequences:,} action sequences per deal)"
        )
    if violations:
        scope = "" if is_symmetric else " and a policy that is not rank-symmetric"
        raise NoExactResponseError(
            f"{', and '.join(violations)}, with {rules.num_players} players{scope}: use --ranks "
            f"{nearest.num_ranks} --hand-size {nearest.hand_size}"
        )
    return rules


def count_first_deal_sequences(rules: Rules) -> int:
    """Return the most move sequences of any deal: the first, after the most even opening."""
    opening = sum(pack_nibble(1, card % rules.num_ranks) for card in range(rules.table_size))
    unseen = sum(pack_nibble(NUM_SUITS, rank) for rank in range(rules.num_ranks)) - opening
    hand_size = len(rules.deal_turns[0]) // rules.num_players
    return count_leaves(Shape(rules.num_players, rules.num_ranks, hand_size, unseen, 0))
