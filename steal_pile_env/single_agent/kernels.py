"""Kernels over environments that may differ in their turn and in the learner's seat."""

from ..compiled.jit import NUM_PLAYERS, kernel
from ..compiled.moves import is_legal_action, pack_cards
from ..compiled.random import hash_counter, sample_rank, shuffle_cards
from ..compiled.storage import get_game_offset, load_state, store_state, unpack_rules
from ..game.play import deal_table, end_deal, get_legal_ranks, play_card
from ..game.scores import compute_return, compute_win_share
from ..utils.arrays import Array

ILLEGAL_PENALTY = 0.1
NO_ACTION = -1
SEAT, SEED, KEY, HAS_COHORT, IS_FINISHED = range(5)
"""The rows of `env_data`. SEED advances at each reset. KEY selects the episode's random stream."""
# Offsets into that stream, past the counters that the shuffle uses.
_OPPONENT_OFFSET, _REPLACEMENT_OFFSET = 100, 200
REWARD, WIN_SHARE = range(2)  # the rows of `scores`
TERMINATED, TRUNCATED, ILLEGAL = range(3)  # the rows of `flags`


@kernel("void(i8[::1], i8, i8[:, ::1], i1[:, ::1], i8[::1], b1)")
def deal_games(
    words: Array,
    packed_rules: int,
    env_data: Array,
    decks: Array,
    indices: Array,
    should_shuffle: bool,
) -> None:
    """Deal a new game in each environment at `indices`. `should_shuffle` overwrites its deck."""
    rules = unpack_rules(packed_rules, NUM_PLAYERS)
    for index in indices:
        env_data[KEY, index] = hash_counter(env_data[SEED, index], 1)
        env_data[SEED, index] = hash_counter(env_data[SEED, index], 2)
        env_data[HAS_COHORT, index] = env_data[IS_FINISHED, index] = False
        if should_shuffle:
            for card in range(rules.num_cards):
                decks[index, card] = card
            shuffle_cards(env_data[KEY, index], 0, decks[index], rules.num_cards)
        state = end_deal(rules, deal_table(rules, pack_cards(decks[index], 2)))
        store_state(rules, words, get_game_offset(index), state)


@kernel("i8(i8[::1], i8, i8[:, ::1], i8[::1], b1, b1[:, ::1])")
def replace_illegal_actions(
    words: Array,
    packed_rules: int,
    env_data: Array,
    actions: Array,
    rejects_illegal: bool,
    flags: Array,
) -> int:
    """Replace each illegal action by a random legal one, and a finished game's by `NO_ACTION`.

    Return the index of the first action that must be rejected, or else -1 - (number replaced).
    """
    rules, result = unpack_rules(packed_rules, NUM_PLAYERS), -1
    for index, action in enumerate(actions):
        state = load_state(rules, words, get_game_offset(index))
        if env_data[IS_FINISHED, index]:
            actions[index] = NO_ACTION
        elif not is_legal_action(state, action):
            if rejects_illegal or not 0 <= action < rules.num_cards // 4:
                return index
            legal_ranks = get_legal_ranks(state, state.seat)
            actions[index] = sample_rank(
                env_data[KEY, index], _REPLACEMENT_OFFSET + state.turn, legal_ranks
            )
            flags[ILLEGAL, index], result = True, result - 1
    return result


@kernel("i8(i8[::1], i8, i8[:, ::1], i8[::1], b1, i8, f8[::1], f8[:, ::1], b1[:, ::1])")
def advance_games(
    words: Array,
    packed_rules: int,
    env_data: Array,
    actions: Array,
    uses_card_reward: bool,
    max_steps: int,
    returns: Array,
    scores: Array,
    flags: Array,
) -> int:
    """Play `actions`, then random opponents until the learner's turn, in games without a cohort.

    Fill `scores` and `flags`, update `returns`, and return the number of finished episodes.
    """
    rules, finished_count = unpack_rules(packed_rules, NUM_PLAYERS), 0
    for index, action in enumerate(actions):
        state, seat = load_state(rules, words, get_game_offset(index)), env_data[SEAT, index]
        if not env_data[HAS_COHORT, index]:
            rank = action
            while rank != NO_ACTION or (state.seat != seat and state.turn < rules.num_moves):
                if rank == NO_ACTION:
                    legal_ranks = get_legal_ranks(state, state.seat)
                    rank = sample_rank(
                        env_data[KEY, index], _OPPONENT_OFFSET + state.turn, legal_ranks
                    )
                state, rank = play_card(rules, state, rank), NO_ACTION
                if state.hand_sizes == 0:
                    state = end_deal(rules, state)
            store_state(rules, words, get_game_offset(index), state)
        is_terminated = state.turn == rules.num_moves
        if is_terminated:
            scores[WIN_SHARE, index] = compute_win_share(rules, state, seat)
        if action != NO_ACTION:
            episode_return = (
                compute_return(rules, state, seat, uses_card_reward)
                if is_terminated or uses_card_reward
                else 0.0
            )
            scores[REWARD, index] = (
                episode_return - returns[index] - ILLEGAL_PENALTY * flags[ILLEGAL, index]
            )
            returns[index] = episode_return
        flags[TERMINATED, index] = is_terminated
        flags[TRUNCATED, index] = state.turn // rules.num_players >= max_steps
        env_data[IS_FINISHED, index] = is_terminated | flags[TRUNCATED, index]
        finished_count += env_data[IS_FINISHED, index]
    return finished_count
