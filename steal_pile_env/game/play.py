"""The rules of play, as pure functions of a `GameState`. They do not validate their arguments.

They branch on the rules and never on the state, so they run unchanged on ints, on NumPy arrays
and on torch tensors, and Numba compiles them. Numba has no `_replace`, so each lists every field.
Loops have constant bounds, so that the compiler unrolls them and can vectorize over the games.

`Game` and `Games` call `play_card` and `end_deal` through the kernel `compiled.moves.play_moves`;
`functional` calls them directly. The *gain* of a move is the number of cards that it adds to the
current player's pile.
"""

from .bits import (
    Quad,
    Word,
    add_to_quad_item,
    clip,
    drop_cards,
    flag_at_least,
    get_byte,
    get_card,
    get_nibble,
    get_quad_item,
    get_seat_flags,
    insert_card,
    pack_byte,
    pack_nibble,
    replace_seat_flags,
    sum_bytes,
    sum_nibbles,
    where,
)
from .options import MAX_HAND_SIZE, MAX_PLAYERS, Rules
from .state import GameState


def deal_table(rules: Rules, deck: Quad) -> GameState:
    """Return the state before the first deal, from the card sequence `deck`."""
    stock, zero = drop_cards(deck, rules.table_size), deck[0] * 0
    table, empty = zero, (zero, zero, zero, zero)
    for index in range(rules.table_size):
        table = table + get_card(deck, index)
    return GameState(
        hands=empty,
        played=empty,
        revealed=(deck[0] - stock[0], zero, zero, zero),
        stock=stock,
        table=table,
        seen=table,
        tops=zero,
        passed=zero,
        last_played=zero,
        pile_sizes=zero,
        hand_sizes=zero,
        last_capturer=zero,
        stock_size=zero + rules.num_cards - rules.table_size,
        turn=zero,
        seat=zero,
    )


def play_card(rules: Rules, state: GameState, actions: Word) -> GameState:
    """Play one move for the current player, without dealing.

    Args:
        rules: The rules of the game.
        state: A state that is not terminal, with batch shape (...).
        actions: The rank to play in each game, integers (...). Legality is not checked.

    Returns:
        The state after the move. All hands are empty if it was the last move of a deal.
    """
    actions = state.turn * 0 + actions  # as int64, since a narrower type would lose the shifts
    seat = state.seat
    card = pack_nibble(1, actions)
    gain = compute_move_gain(rules, state, actions)
    stolen = find_stolen_piles(rules, state, actions)
    tops_after_gain = replace_seat_flags(state.tops & ~pack_nibble(15, actions), seat, card)
    passed = get_seat_flags(state.passed, seat) | _flag_better_ranks(rules, state, gain)
    return GameState(
        hands=add_to_quad_item(state.hands, seat, -card),
        played=add_to_quad_item(state.played, seat, card),
        revealed=insert_card(state.revealed, rules.table_size + state.turn, actions),
        stock=state.stock,
        table=state.table + pack_nibble(1 + sum_bytes(stolen) - gain, actions),
        seen=state.seen + card,
        tops=where(gain > 0, tops_after_gain, state.tops),
        passed=replace_seat_flags(state.passed, seat, passed),
        last_played=replace_seat_flags(state.last_played, seat, card),
        pile_sizes=state.pile_sizes - stolen + pack_byte(gain, seat),
        hand_sizes=state.hand_sizes - pack_byte(1, seat),
        # A gain of 1 is a card added to the player's pile by `own_pile="add"`, not a capture.
        last_capturer=where(gain > 1, pack_byte(1, seat), state.last_capturer),
        stock_size=state.stock_size,
        turn=state.turn + 1,
        seat=(seat + 1) * (seat + 1 < rules.num_players),
    )


def end_deal(rules: Rules, state: GameState) -> GameState:
    """Deal in the games whose hands are empty, or award the leftovers if the stock is exhausted.

    It also deals the first hands, because the hands are empty after `deal_table`.
    """
    is_empty = state.hand_sizes == 0
    dealt_count = rules.num_cards - state.stock_size
    hand_size = clip(state.stock_size // rules.num_players, 0, rules.hand_size) * is_empty
    hands, hand_sizes = state.hands, state.hand_sizes
    for seat in range(rules.num_players):
        hand_sizes = hand_sizes + pack_byte(hand_size, seat)
    is_same_deal = hand_size == 0
    played = state.played
    awarded_to = state.last_capturer * (is_empty & is_same_deal) * rules.awards_leftovers
    return GameState(
        hands=(
            hands[0] + _deal_hand(rules, state, 0, hand_size),
            hands[1] + _deal_hand(rules, state, 1, hand_size),
            hands[2] + _deal_hand(rules, state, 2, hand_size),
            hands[3] + _deal_hand(rules, state, 3, hand_size),
        ),
        played=(
            played[0] * is_same_deal,
            played[1] * is_same_deal,
            played[2] * is_same_deal,
            played[3] * is_same_deal,
        ),
        revealed=state.revealed,
        stock=drop_cards(state.stock, dealt_count + hand_size * rules.num_players),
        table=state.table * (awarded_to == 0),
        seen=state.seen,
        tops=state.tops,
        passed=state.passed * is_same_deal,
        last_played=state.last_played,
        pile_sizes=state.pile_sizes + awarded_to * sum_nibbles(state.table),
        hand_sizes=hand_sizes,
        last_capturer=state.last_capturer,
        stock_size=state.stock_size - hand_size * rules.num_players,
        turn=state.turn,
        seat=state.seat,
    )


def get_legal_ranks(state: GameState, seat: Word) -> Word:
    """Return a rank word with 1 for each rank that `seat` may play, or 0 out of turn."""
    return flag_at_least(get_quad_item(state.hands, seat), 1) * (seat == state.seat)


def compute_gain(rules: Rules, table_count: Word, stolen_count: Word, is_own_top: Word) -> Word:
    """Return the number of cards that a move adds to the player's pile, including its card."""
    captured_count = (table_count if rules.captures_all else table_count > 0) + stolen_count
    return captured_count + (captured_count + is_own_top * rules.adds_to_own_pile > 0)


def compute_move_gain(rules: Rules, state: GameState, rank: Word) -> Word:
    """Return the gain of playing `rank` in `state`."""
    stolen_count = sum_bytes(find_stolen_piles(rules, state, rank))
    is_own_top = get_nibble(get_seat_flags(state.tops, state.seat), rank)
    return compute_gain(rules, get_nibble(state.table, rank), stolen_count, is_own_top)


def find_stolen_piles(rules: Rules, state: GameState, rank: Word) -> Word:
    """Return a seat word of the cards that each pile loses if `rank` is played."""
    stolen = 0
    for seat in range(MAX_PLAYERS):
        if seat < rules.num_players:
            is_top = get_nibble(get_seat_flags(state.tops, seat), rank) > 0
            stolen = stolen | pack_byte(255, seat) * (is_top & (seat != state.seat))
    return state.pile_sizes & stolen


def _deal_hand(rules: Rules, state: GameState, seat: int, hand_size: Word) -> Word:
    """Return the rank word of the `hand_size` cards dealt to `seat`, or 0 for an unused seat."""
    hand = 0
    first = rules.num_cards - state.stock_size + seat
    if seat < rules.num_players:
        for index in range(MAX_HAND_SIZE):
            card = get_card(state.stock, first + index * rules.num_players)
            hand = hand + card * (index < hand_size)
    return hand


def _flag_better_ranks(rules: Rules, state: GameState, gain: Word) -> Word:
    """Return a rank word with 1 for each rank whose gain exceeds `gain`.

    The card of such a rank is added to the pile and captures at least `gain` other cards.
    """
    capturable = state.table if rules.captures_all else flag_at_least(state.table, 1)
    better = flag_at_least(capturable, clip(gain, 1, 8))
    for seat in range(MAX_PLAYERS):
        if seat < rules.num_players:
            is_other = seat != state.seat
            missing_count = clip(gain - get_byte(state.pile_sizes, seat) * is_other, 0, 8)
            top = get_seat_flags(state.tops, seat) * (is_other | rules.adds_to_own_pile)
            better = better | top & flag_at_least(capturable, missing_count)
    return better
