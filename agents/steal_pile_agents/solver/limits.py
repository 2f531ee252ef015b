"""The rules that the solver accepts. This module loads no compiler, so that it rejects quickly."""

from steal_pile_env import Rules
from steal_pile_env.game import validate_rules

TABLE_NAME = "values.npz"  # in the output directory
_MAX_RANKS_BY_HAND_SIZE = {5: 7, 6: 5}  # a deal then has fewer than 13**8 sequences of moves
_MAX_ON_DEMAND_RANKS = {1: 7, 2: 7, 3: 7, 4: 5, 5: 4, 6: 4}  # by hand size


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
