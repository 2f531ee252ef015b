"""The JAX environment, compared with `Games`. Compilation dominates, so the tests share it."""

import os
import warnings
from functools import cache, partial
from math import factorial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import chi2, chisquare

from helpers import create_deck, mark_slow, run_python
from steal_pile_env import Games, Layout, Rules, parse_cards, random_policy
from steal_pile_env.cards import format_rank_counts
from steal_pile_env.jax_env import Rollout, StealPile, _needs_update, _shuffle_decks

pytestmark = pytest.mark.filterwarnings("error")

NUM_GAMES = 64
STANDARD = StealPile()
# It has no opening table, a short last deal and an undealt card.
HOUSE = StealPile(
    Rules(3, 7, 6, 0, capture="one", own_pile="add", leftovers="last_capturer"), "history", "cards"
)
PARTNERS = StealPile(Rules(4, 4, 2, 3, teams="partners"), "visible")
TINY = StealPile(Rules(2, 2, 2, 2))
SMALL = StealPile(Rules(2, 3, 2, 4))  # two deals
ENVS = {"standard": STANDARD, "house": HOUSE, "partners": PARTNERS}
parametrize_envs = pytest.mark.parametrize(
    "env", mark_slow(ENVS.values(), lambda env: env != STANDARD), ids=ENVS
)
# This halves the compilation time. `test_examples.py` runs fully optimized code.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@cache
def compile_env(env):
    """Return the methods of `env` for batches. `observe` stacks every seat's observation."""

    def observe_seats(state):
        return jnp.stack([env.observe(state, seat) for seat in env.rules.seats])

    return SimpleNamespace(
        init_from_deck=jit(jax.vmap(env.init_from_deck)),
        step=jit(jax.vmap(env.step)),
        step_and_reset=jit(jax.vmap(env.step_and_reset)),
        observe=jit(jax.vmap(observe_seats, out_axes=1)),
        determinize=jit(jax.vmap(env.determinize)),
        rollout=jit(partial(roll_out_with_overrides, env)),
    )


def roll_out_with_overrides(env, key, overrides):
    """Play randomly, except that the first action of a game is its nonzero entry of `overrides`."""
    layout = Layout(env.rules, observation=env.observation)

    def sample_actions(observations, masks, key):
        noise = jax.random.uniform(key, masks.shape, minval=0.01)
        is_first = (layout.field(observations, "seen").sum(axis=1) == env.rules.table_size) & (
            overrides != 0
        )
        return jnp.where(is_first, overrides, (noise * masks).argmax(axis=1)), {"noise": noise}

    return env.rollout(key, sample_actions, NUM_GAMES)


def create_keys(seed):
    return jax.random.split(jax.random.key(seed), NUM_GAMES)


def start_games(env, decks=None):
    """Return `Games` and a JAX state with the same decks."""
    games = Games(env.rules, NUM_GAMES, 0, env.reward, env.observation)
    games.reset(decks)
    return games, compile_env(env).init_from_deck(games.decks)


def play_moves(env, state, move_count):
    """Return the state after `move_count` random moves, and the actions (moves, games)."""
    rng, actions = np.random.default_rng(0), np.zeros((move_count, NUM_GAMES), int)
    for row in actions:
        row[:] = random_policy(None, np.array(state.legal_action_mask), rng)
        state = compile_env(env).step(state, row)
    return state, actions


def create_state(env, turn):
    return play_moves(env, start_games(env)[1], turn)[0]


def infer_decks(env, first_observations, actions):
    """Return decks with the observed opening tables, and then the cards in the order of play."""
    layout, ranks = Layout(env.rules, observation=env.observation), np.arange(env.num_actions)
    tables, decks = layout.field(np.array(first_observations), "table"), []
    for table, moves in zip(tables, np.transpose(actions), strict=True):
        revealed = np.concatenate([ranks.repeat(table), moves])
        undealt = ranks.repeat(4 - np.bincount(revealed, minlength=len(ranks)))
        decks.append(np.concatenate([revealed, undealt]).argsort(stable=True).argsort())
    return np.array(decks)


def step_games(games, actions):
    """Play `actions` in `games`, and return the rewards (games, players)."""
    returns = np.array(games.returns)
    games.step(np.array(actions))
    return games.returns - returns


def assert_trees_equal(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def assert_state_matches(env, state, games):
    observations, masks = games.observe()
    assert_trees_equal(state.observation, observations)
    assert_trees_equal(state.legal_action_mask, masks | games.done)
    assert_trees_equal((state.current_player, state.terminated), (games.seat, games.done))
    expected = np.stack([games.observe(seat)[0] for seat in env.rules.seats])
    assert_trees_equal(compile_env(env).observe(state), expected)


def assert_rollout_matches_replay(env, rollout):
    games = Games(env.rules, rollout.actions.shape[1], 0, env.reward, env.observation)
    games.reset(infer_decks(env, rollout.observations[0], rollout.actions))
    for observations, masks, actions, rewards in zip(*map(np.array, rollout[:4]), strict=True):
        assert_trees_equal((observations, masks), games.observe())
        np.testing.assert_allclose(rewards, step_games(games, actions), atol=1e-6)
    assert games.done


def get_first_game(state):
    return jax.tree.map(lambda leaf: jnp.asarray(np.array(leaf)[0]), state)


def select_first_legal(observations, masks, key):
    return masks.argmax(axis=1)


# init, step and observe


@parametrize_envs
def test_step_matches_games_move_for_move(env):
    games, state = start_games(env)
    assert not np.any(state.rewards)
    while not games.done:
        assert_state_matches(env, state, games)
        actions = random_policy(*games.observe(), games.rng).astype(int)
        state = compile_env(env).step(state, actions)
        np.testing.assert_allclose(state.rewards, step_games(games, actions), atol=1e-6)
    assert_state_matches(env, state, games)
    assert not np.any(state.truncated)


def test_matching_top_rank_steals_pile():
    deck = create_deck("7C 8C 2D 3D", "7S 8D 4C 5C", "KD 8H 9C JC")
    state = start_games(STANDARD, [deck] * NUM_GAMES)[1]
    assert format_rank_counts(state.legal_action_mask[0].tolist()) == "4 5 7 8"
    for card in parse_cards("7S KD 8D 8H"):
        state = compile_env(STANDARD).step(state, np.full(NUM_GAMES, card.rank))
    fields = Layout(Rules()).split(np.array(state.observation)[0])
    assert fields["pile_sizes"].tolist() == [0, 5]
    assert format_rank_counts(fields["tops"][:, 1]) == "8"
    assert format_rank_counts(fields["table"]) == "2 3 K"
    assert format_rank_counts(fields["hand"]) == "4 5"


@pytest.mark.parametrize("uses_x64", [False, True])
def test_state_has_documented_shapes_and_dtypes(uses_x64):
    with jax.enable_x64(uses_x64):
        initial = jax.eval_shape(TINY.init, jax.random.key(0))
        state = jax.eval_shape(TINY.step, initial, 0)
    assert jax.tree.leaves(state) == jax.tree.leaves(initial)
    expected = {
        "current_player": ((), np.int32),
        "observation": (TINY.observation_shape, np.int8),
        "legal_action_mask": ((TINY.num_actions,), np.bool_),
        "rewards": ((TINY.num_players,), np.float32),
        "terminated": ((), np.bool_),
        "truncated": ((), np.bool_),
    }
    for name, (shape, dtype) in expected.items():
        assert (getattr(state, name).shape, getattr(state, name).dtype) == (shape, dtype), name


def test_observe_defaults_to_current_player():
    state = create_state(STANDARD, 3)
    assert_trees_equal(jit(jax.vmap(STANDARD.observe))(state), state.observation)


def test_observe_accepts_traced_player_id():
    state, seats = create_state(STANDARD, 3), np.arange(NUM_GAMES) % 2
    expected = np.array(compile_env(STANDARD).observe(state))[seats, np.arange(NUM_GAMES)]
    assert_trees_equal(jit(jax.vmap(STANDARD.observe))(state, seats), expected)


def test_observe_accepts_current_player_array():
    state = get_first_game(create_state(STANDARD, 3))
    observation = jit(lambda: STANDARD.observe(state, state.current_player))()
    assert_trees_equal(observation, state.observation)


# pgx's conventions


@parametrize_envs
@pytest.mark.parametrize("action", [0, -1])
def test_step_keeps_terminal_state_with_zero_rewards(env, action):
    state = create_state(env, env.rules.num_moves)
    assert np.all(state.terminated) and np.all(state.legal_action_mask) and np.any(state.rewards)
    after = compile_env(env).step(state, np.full(NUM_GAMES, action))
    assert_trees_equal(after, state.replace(rewards=0))


def test_step_keeps_truncated_state():
    state = create_state(HOUSE, 8).replace(truncated=jnp.ones(NUM_GAMES, bool))
    assert_trees_equal(play_moves(HOUSE, state, 1)[0], state.replace(rewards=0))


@pytest.mark.parametrize(
    ("env", "turn", "expected_rewards"),
    [(STANDARD, 0, [-1, 1]), (HOUSE, 4, [0.5, -1, 0.5]), (PARTNERS, 3, [1, -1, 1, -1])],
    ids=ENVS,
)
@pytest.mark.parametrize("illegal_action", ["absent", -1, 13, 16, 2**31 - 1])
def test_illegal_action_forfeits_only_its_game(env, turn, expected_rewards, illegal_action):
    state = create_state(env, turn)
    masks, is_illegal = np.array(state.legal_action_mask), np.arange(NUM_GAMES) % 2 == 0
    illegal_actions = masks.argmin(axis=1) if illegal_action == "absent" else illegal_action
    actions = np.where(is_illegal, illegal_actions, masks.argmax(axis=1))
    after = jax.device_get(compile_env(env).step(state, actions))
    assert_trees_equal(after.terminated, is_illegal)
    assert (after.rewards[is_illegal] == expected_rewards).all()
    assert after.legal_action_mask[is_illegal].all()
    assert_trees_equal(after.observation[is_illegal], np.array(state.observation)[is_illegal])


def test_step_keeps_forfeited_state_with_zero_rewards():
    state = compile_env(HOUSE).step(create_state(HOUSE, 4), np.full(NUM_GAMES, -1))
    assert_trees_equal(play_moves(HOUSE, state, 2)[0], state.replace(rewards=0))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pgx")
@pytest.mark.slow
def test_auto_reset_plays_consecutive_games_under_scan():
    from pgx.experimental import auto_reset

    step, num_moves = jax.vmap(auto_reset(TINY.step, TINY.init)), TINY.rules.num_moves

    def play_move(state, key):
        actions = state.legal_action_mask.argmax(axis=1)
        after = step(state, actions, jax.random.split(key, NUM_GAMES))
        outputs = state.observation, state.legal_action_mask, actions, after.rewards
        return after, (outputs, after.terminated)

    keys = jax.random.split(jax.random.key(0), 3 * num_moves)
    scan = jit(partial(jax.lax.scan, play_move))
    outputs, terminated = jax.device_get(scan(start_games(TINY)[1], keys)[1])
    is_last_move = np.arange(1, 3 * num_moves + 1) % num_moves == 0
    assert (terminated == is_last_move[:, None]).all()
    for start in range(0, 3 * num_moves, num_moves):
        game = Rollout(*(array[start : start + num_moves] for array in outputs), None)
        assert_rollout_matches_replay(TINY, game)
    assert (outputs[0][num_moves] != outputs[0][2 * num_moves]).any()


# step_and_reset


@cache
def record_auto_reset(env):
    """Return `((state, actions, keys), next_state)` for the steps of pgx's `auto_reset`.

    The first games end together. Then forfeits and truncations make them end at different times.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from pgx.experimental import auto_reset

    step, state = jit(jax.vmap(auto_reset(env.step, env.init))), start_games(env)[1]
    rng, transitions = np.random.default_rng(0), []
    for index in range(3 * env.rules.num_moves):
        actions = random_policy(None, np.array(state.legal_action_mask), rng).astype(np.int32)
        if index > env.rules.num_moves:
            actions[rng.random(NUM_GAMES) < 0.1] = -1
            state = state.replace(truncated=rng.random(NUM_GAMES) < 0.1)
        arguments = state, actions, np.array(jax.random.key_data(create_keys(index)))
        state = jax.device_get(step(*arguments))
        transitions.append((arguments, state))
    assert 0 < state.terminated.sum() < NUM_GAMES
    return transitions


def assert_states_identical(actual, expected):
    jax.tree.map(partial(np.testing.assert_array_equal, strict=True), actual, expected)


@pytest.mark.parametrize(
    ("env", "uses_x64"),
    [
        pytest.param(SMALL, False, id="small"),
        pytest.param(STANDARD, True, id="standard-x64", marks=pytest.mark.slow),
        pytest.param(HOUSE, False, id="house", marks=pytest.mark.slow),
    ],
)
def test_step_and_reset_matches_auto_reset(env, uses_x64):
    transitions, step = record_auto_reset(env), compile_env(env).step_and_reset
    with jax.enable_x64(uses_x64):
        for arguments, expected in transitions:
            assert_states_identical(step(*arguments), expected)


@pytest.mark.slow
def test_step_and_reset_matches_auto_reset_under_nested_vmap():
    split_batch = partial(jax.tree.map, lambda leaf: leaf.reshape(16, 4, *leaf.shape[1:]))
    step = jit(jax.vmap(jax.vmap(SMALL.step_and_reset)))
    for arguments, expected in map(split_batch, record_auto_reset(SMALL)):
        assert_states_identical(step(*arguments), expected)


@pytest.mark.slow
@pytest.mark.parametrize("in_axes", [(None, 0, None), (None, None, 0), (0, None, None)], ids=str)
def test_step_and_reset_broadcasts_unbatched_arguments(in_axes):
    step = jit(jax.vmap(SMALL.step_and_reset, in_axes))
    batched_step = compile_env(SMALL).step_and_reset
    repeat = partial(jax.tree.map, lambda leaf: np.repeat(leaf[None], NUM_GAMES, axis=0))
    for batches, _ in record_auto_reset(SMALL):
        pairs = [*zip(batches, in_axes, strict=True)]
        arguments = [x if axis == 0 else get_first_game(x) for x, axis in pairs]
        repeated = [x if axis == 0 else repeat(get_first_game(x)) for x, axis in pairs]
        assert_states_identical(step(*arguments), batched_step(*repeated))


@pytest.mark.slow
def test_step_and_reset_matches_auto_reset_without_vmap_or_jit():
    for arguments, expected in map(get_first_game, record_auto_reset(SMALL)):
        assert_states_identical(SMALL.step_and_reset(*arguments), expected)


def test_step_and_reset_shuffles_only_if_a_game_ends():
    init_calls = []

    class CountingEnv(StealPile):
        def init(self, key):
            jax.debug.callback(lambda: init_calls.append(None))
            return super().init(key)

    step = jit(jax.vmap(CountingEnv(SMALL.rules).step_and_reset))
    for arguments, expected in record_auto_reset(SMALL):
        init_calls.clear()
        jax.block_until_ready(step(*arguments))
        jax.effects_barrier()
        assert bool(init_calls) == expected.terminated.any()


@pytest.mark.parametrize(("shape", "is_constant"), [((8, 1024), True), ((256, 1024), False)])
def test_update_is_unconditional_in_small_batches_on_gpu(shape, is_constant):
    traced = jax.jit(jax.vmap(jax.vmap(_needs_update))).trace(np.zeros(shape, bool))
    assert ("dense<true>" in traced.lower(lowering_platforms=("cuda",)).as_text()) == is_constant


# rollout


@pytest.mark.parametrize(
    "env", [STANDARD, pytest.param(HOUSE, marks=pytest.mark.slow)], ids=["standard", "house"]
)
def test_rollout_matches_replay_of_its_actions(env):
    rollout = compile_env(env).rollout(jax.random.key(0), np.zeros(NUM_GAMES, int))
    assert_rollout_matches_replay(env, rollout)


def test_rollout_depends_only_on_key():
    first, repeated, other = (
        compile_env(STANDARD).rollout(jax.random.key(seed), np.zeros(NUM_GAMES, int))
        for seed in (0, 0, 1)
    )
    assert_trees_equal(first, repeated)
    assert len(np.unique([*first.observations[0], *other.observations[0]], axis=0)) == 2 * NUM_GAMES


def test_rollout_returns_extras_from_new_key_at_each_move():
    rollout = compile_env(STANDARD).rollout(jax.random.key(0), np.zeros(NUM_GAMES, int))
    noise = np.array(rollout.extras["noise"])
    assert_trees_equal((noise * np.array(rollout.masks)).argmax(axis=2), rollout.actions)
    assert len(np.unique(noise, axis=0)) == STANDARD.rules.num_moves


def test_illegal_action_in_rollout_gives_nan_rewards_in_its_game():
    roll_out = partial(compile_env(STANDARD).rollout, jax.random.key(0))
    overrides = np.zeros(NUM_GAMES, int)
    absent_rank = 1 + np.array(roll_out(overrides).masks)[0, 0, 1:].argmin()
    overrides[:4] = absent_rank, -1, 13, 16
    rewards = np.array(roll_out(overrides).rewards)
    assert np.isnan(rewards[:, :4]).all() and np.isfinite(rewards[:, 4:]).all()


# The shuffle


@pytest.mark.slow
def test_legacy_and_typed_keys_give_same_game():
    def init_games():
        keys = jax.random.PRNGKey(1), jax.random.key(1), jax.random.key(2)
        return [PARTNERS.init(key).observation for key in keys]

    legacy, typed, other = map(np.array, jit(init_games)())
    assert (legacy == typed).all() and (typed != other).any()


def test_rollout_and_determinize_accept_legacy_keys():
    def use_key(key):
        state = TINY.determinize(TINY.init(key), key)
        return state.rewards, TINY.rollout(key, select_first_legal, 3).rewards

    outputs = jax.eval_shape(use_key, jax.random.PRNGKey(0))
    assert [output.shape for output in outputs] == [(2,), (6, 3, 2)]


def shuffle_decks(deck_count, card_count):
    return np.array(
        jit(lambda key: _shuffle_decks(key, (deck_count,), card_count))(jax.random.key(0))
    )


def test_shuffle_puts_each_card_at_each_index_uniformly():
    decks = shuffle_decks(20_000, 52)
    assert (np.sort(decks) == np.arange(52)).all()
    counts = np.array([np.bincount(cards, minlength=52) for cards in decks.T])
    statistic = chisquare(counts, axis=None).statistic * 51 / 52  # all margins are fixed
    assert 0.001 < chi2.sf(statistic, 51**2) < 0.999


def test_shuffle_draws_all_permutations_uniformly():
    counts = np.unique(shuffle_decks(60_000, 5), axis=0, return_counts=True)[1]
    assert len(counts) == factorial(5)
    assert chisquare(counts).pvalue > 0.001


# determinize


@parametrize_envs
def test_determinize_keeps_current_observation(env):
    state = start_games(env)[1]
    for seat in env.rules.turn_order:
        sample = compile_env(env).determinize(state, create_keys(seat))
        assert_trees_equal(np.array(compile_env(env).observe(sample))[seat], state.observation)
        state = play_moves(env, state, 1)[0]


@parametrize_envs
@pytest.mark.parametrize("turn", [0, 5, 11])
def test_determinized_state_plays_valid_game_to_end(env, turn):
    initial = start_games(env)[1]
    state, past_actions = play_moves(env, initial, turn)
    sample = compile_env(env).determinize(state, create_keys(0))
    final, actions = play_moves(env, sample, env.rules.num_moves - turn)
    games = start_games(env, infer_decks(env, initial.observation, [*past_actions, *actions]))[0]
    for row in past_actions:
        games.step(row)
    assert_state_matches(env, sample, games)
    for row in actions:
        games.step(row)
    assert_state_matches(env, final, games)


@parametrize_envs
@pytest.mark.parametrize("turn", [0, 5, 9])
def test_determinize_is_independent_of_hidden_cards(env, turn):
    rules, initial = env.rules, start_games(env)[1]
    actions = play_moves(env, initial, rules.num_moves)[1]
    decks = infer_decks(env, initial.observation, actions)
    own_turns = range(turn, rules.get_deal_turns(turn).stop, rules.num_players)
    hidden = np.setdiff1d(range(turn, rules.num_cards - rules.table_size), own_turns)
    other_decks, hidden = decks.copy(), hidden + rules.table_size
    other_decks[:, hidden] = np.random.default_rng(0).permuted(decks[:, hidden], axis=1)
    states = [start_games(env, batch)[1] for batch in (decks, other_decks)]
    for row in actions[:turn]:
        states = [compile_env(env).step(state, row) for state in states]
    assert not np.array_equal(*map(compile_env(env).observe, states))
    assert_trees_equal(*(compile_env(env).determinize(state, create_keys(0)) for state in states))


def test_determinize_deals_unseen_cards_uniformly():
    deck = create_deck("2C 2D 2H 3C", "2S 3D 3H 4C", "AC AD AH AS")
    state, env = start_games(STANDARD, [deck] * NUM_GAMES)[1], compile_env(STANDARD)
    observations = [env.observe(env.determinize(state, create_keys(seed))) for seed in range(50)]
    counts = Layout(Rules()).field(np.array(observations)[:, 1], "hand").sum(axis=(0, 1))
    unseen_counts = np.array([1, 3, *[4] * 10])  # of the ranks from 3 to ace
    assert counts[0] == 0
    assert chisquare(counts[1:], counts.sum() * unseen_counts / 44).pvalue > 0.001


# JAX's configuration


@pytest.mark.parametrize("uses_x64", [False, True])
def test_rollout_traces_policy_in_caller_mode(uses_x64):
    def return_default_dtypes(observations, masks, key):
        return masks.argmax(axis=1), (jnp.zeros(()), jnp.arange(1))

    with jax.enable_x64(uses_x64):
        rollout = jax.eval_shape(
            lambda key: TINY.rollout(key, return_default_dtypes, 3), jax.random.key(0)
        )
        assert jax.config.jax_enable_x64 == uses_x64
    expected = [np.float64, np.int64] if uses_x64 else [np.float32, np.int32]
    assert [extra.dtype for extra in rollout.extras] == expected
    assert rollout.rewards.dtype == np.float32


@pytest.mark.slow
def test_results_are_equal_with_x64_enabled():
    def call_every_method(key):
        state = TINY.determinize(TINY.init(key), key)
        state = TINY.step(state, state.legal_action_mask.argmax())
        return state, TINY.observe(state, 0), TINY.rollout(key, select_first_legal, 4)

    expected = jit(call_every_method)(jax.random.key(0))
    with jax.enable_x64(True):
        assert_trees_equal(jit(call_every_method)(jax.random.key(0)), expected)


def test_methods_trace_with_strict_promotion():
    def check_caller_modes(observations, masks, key):
        assert jax.config.jax_numpy_dtype_promotion == "strict"
        assert jax.config.jax_numpy_rank_promotion == "raise"
        return masks.argmax(axis=1)

    def call_every_method(key):
        state = TINY.step_and_reset(TINY.step(TINY.determinize(TINY.init(key), key), 0), 0, key)
        return TINY.observe(state, 1), TINY.rollout(key, check_caller_modes, 3)

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        jax.eval_shape(jax.vmap(call_every_method), create_keys(0))


@pytest.mark.slow
def test_sharded_games_equal_games_on_one_device():
    code = """
import jax, numpy as np
from steal_pile_env import Rules
from steal_pile_env.jax_env import StealPile
env = StealPile(Rules(2, 2, 2, 2))
jit = jax.jit(compiler_options={"xla_backend_optimization_level": 0})

def play_move(state, key):
    state = env.step(state, state.legal_action_mask.argmax())
    return env.step_and_reset(state, state.legal_action_mask.argmax(), key), state.observation

def play_games(key):
    games = env.rollout(key, lambda observations, masks, key: masks.argmax(axis=1), 3)
    return games, jax.lax.scan(play_move, env.init(key), jax.random.split(key, 7))

keys = jax.random.split(jax.random.key(0), 4)
expected = jit(jax.vmap(play_games))(keys)
with jax.set_mesh(jax.make_mesh((2,), ("devices",))):
    spec = jax.P("devices")
    keys = jax.device_put(keys, spec)
    actual = jit(jax.shard_map(jax.vmap(play_games), in_specs=spec, out_specs=spec))(keys)
    jax.eval_shape(jax.vmap(lambda key: play_move(env.init(key), key)), keys)  # without shard_map
jax.tree.map(np.testing.assert_array_equal, actual, expected)"""
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    result = run_python(code, env=environment)
    assert result.returncode == 0, result.stderr


# Serialization


def test_state_consists_of_tuples_which_flax_serializes_without_registration():
    state = create_state(STANDARD, 3)
    leaves = jax.tree.leaves(state, is_leaf=lambda node: not isinstance(node, tuple))
    assert all(isinstance(leaf, jax.Array) for leaf in leaves)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:flax")
def test_flax_restores_state_that_plays_on_identically():
    serialization = pytest.importorskip("flax.serialization")
    state = create_state(STANDARD, 3)
    restored = serialization.from_bytes(create_state(STANDARD, 0), serialization.to_bytes(state))
    assert_states_identical(restored, state)
    assert_trees_equal(play_moves(STANDARD, restored, 9), play_moves(STANDARD, state, 9))


# Errors


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rules": 3}, TypeError, "rules must be a Rules"),
        ({"observation": "all"}, ValueError, "observation must be 'summary' or"),
        ({"reward": "points"}, ValueError, "reward must be 'win' or 'cards'"),
    ],
)
def test_constructor_rejects_invalid_option(options, error, message):
    with pytest.raises(error, match=message):
        StealPile(**options)


def test_init_from_deck_rejects_repeated_card():
    with pytest.raises(ValueError, match="missing card 7"):
        TINY.init_from_deck([0, 1, 2, 3, 4, 5, 6, 6])


def test_init_from_deck_rejects_traced_deck_of_wrong_size():
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 8\)"):
        jax.eval_shape(TINY.init_from_deck, np.arange(7))


@pytest.mark.parametrize("action", [1.0, True, np.zeros(2, int)], ids=["float", "bool", "batch"])
def test_step_rejects_action_that_is_not_one_integer(action):
    with pytest.raises(ValueError, match="one integer action"):
        STANDARD.step(get_first_game(create_state(STANDARD, 0)), action)


@pytest.mark.parametrize("step", [STANDARD.step, STANDARD.step_and_reset])
def test_step_rejects_batch_of_states(step):
    with pytest.raises(ValueError, match=r"use jax\.vmap"):
        step(create_state(STANDARD, 0), 0, jax.random.key(0))


@pytest.mark.parametrize("player_id", [-1, 2])
def test_observe_rejects_player_id_out_of_range(player_id):
    with pytest.raises(ValueError, match="from 0 to 1"):
        jax.eval_shape(
            lambda state: STANDARD.observe(state, player_id),
            get_first_game(create_state(STANDARD, 0)),
        )


@pytest.mark.parametrize("actions", [np.zeros(3), np.zeros((3, 1), int)], ids=["dtype", "shape"])
def test_rollout_rejects_invalid_policy_output(actions):
    with pytest.raises(ValueError, match=r"policy must return integer actions of shape \(3,\)"):
        jax.eval_shape(lambda key: TINY.rollout(key, lambda *_: actions, 3), jax.random.key(0))


def test_rollout_rejects_empty_batch():
    with pytest.raises(ValueError, match="num_games must be an integer from 1"):
        TINY.rollout(jax.random.key(0), select_first_legal, 0)


@pytest.mark.slow
def test_vmap_without_jit_accepts_int64_numpy_arrays():
    environment, decks = StealPile(Rules(num_ranks=2)), np.array([range(8), range(7, -1, -1)])
    games = Games(environment.rules, 2)
    games.reset(decks)
    states = jax.vmap(environment.init_from_deck)(decks)
    observations = jax.vmap(environment.observe)(states, np.array([1, 1]))
    np.testing.assert_array_equal(observations, games.observe(1)[0])
