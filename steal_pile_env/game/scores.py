"""One seat's scores in a `GameState`. Like the rules of play, they accept any `Word`."""

from .bits import Word, get_byte, sum_bytes
from .options import Rules, Score
from .state import GameState

REWARD_TYPES = ("win", "cards")


def count_team_cards(rules: Rules, state: GameState, seat: Word) -> Word:
    partner_count = get_byte(state.pile_sizes, seat ^ 2) * (rules.num_teams < rules.num_players)
    return get_byte(state.pile_sizes, seat) + partner_count


def compute_win_share(rules: Rules, state: GameState, seat: Word) -> Score:
    """Return 1 for a sole winner, 1/k for each of k tied winners, else 0; 0 before the end."""
    team_card_count = count_team_cards(rules, state, seat)
    is_winner, tie_count = True, 0
    for team in range(rules.num_teams):  # a team's index is also its first seat
        other_card_count = count_team_cards(rules, state, team)
        is_winner = is_winner & (team_card_count >= other_card_count)
        tie_count = tie_count + (team_card_count == other_card_count)
    win_share: Score = (is_winner & (state.turn == rules.num_moves)) / tie_count
    return win_share


def compute_lead(rules: Rules, state: GameState, seat: Word) -> Score:
    """Return the card count of the seat's team minus the mean count of the other teams."""
    team_card_count = count_team_cards(rules, state, seat)
    opponent_card_count = sum_bytes(state.pile_sizes) - team_card_count
    lead: Score = team_card_count - opponent_card_count / (rules.num_teams - 1)
    return lead


def compute_return(rules: Rules, state: GameState, seat: Word, uses_card_reward: bool) -> Score:
    """Return the seat's cumulative reward: of type "cards" if `uses_card_reward`, else "win"."""
    if uses_card_reward:
        return compute_lead(rules, state, seat) / rules.num_cards
    scaled_win_share = compute_win_share(rules, state, seat) * rules.num_teams
    total: Score = (scaled_win_share - (state.turn == rules.num_moves) * 1) / (rules.num_teams - 1)
    return total
