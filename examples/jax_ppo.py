"""PPO by self-play in JAX. The games and the updates compile to one program.

python examples/jax_ppo.py [SEED]    (needs the jax extra; it uses all of JAX's devices)
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from steal_pile_agents import arena
from steal_pile_env import Layout, Rules
from steal_pile_env.jax_env import StealPile

RULES, WIDTH = Rules(), 32
LEARNING_RATE, ENT_COEF, VF_COEF, GAE_LAMBDA, CLIP_RANGE = 1e-2, 0.08, 2.0, 0.4, 0.2
IS_CPU = jax.default_backend() == "cpu"
NUM_UPDATES, NUM_GAMES, NUM_MINIBATCHES = (150, 512, 16) if IS_CPU else (200, 32_768, 16)
# Each device plays NUM_GAMES games in an update, and all devices have the same parameters.
MESH = jax.sharding.Mesh(jax.devices(), "devices")
DTYPE = jnp.float32 if IS_CPU else jnp.bfloat16
ENV, LAYOUT = StealPile(RULES), Layout(RULES)


def init_params(key):
    shapes = {
        "embed": (LAYOUT.rank_features, WIDTH),
        "summary": (WIDTH + LAYOUT.size - LAYOUT.block_size, 2 * WIDTH),
        "hidden": (2 * WIDTH, 2 * WIDTH),
        "context": (2 * WIDTH, WIDTH),
        "score": (WIDTH, 1),
        "value": (2 * WIDTH, 1),
    }
    keys = jax.random.split(key, len(shapes))
    return {
        name: (jax.random.normal(key, shape) / np.sqrt(shape[0]), jnp.zeros(shape[1]))
        for key, (name, shape) in zip(keys, shapes.items(), strict=True)
    }


def apply_network(params, observations, masks):
    """Return log-probabilities and values. All ranks share weights, and a summary of the rest."""

    def apply_layer(name, inputs):
        weight, bias = params[name]
        return inputs @ weight.astype(DTYPE) + bias.astype(DTYPE)

    scaled = (2 * observations / LAYOUT.high).astype(DTYPE)
    ranks = apply_layer("embed", LAYOUT.block(scaled))
    pooled = [jax.nn.relu(ranks).mean(axis=-2), scaled[..., LAYOUT.block_size :]]
    summary = jax.nn.relu(apply_layer("summary", jnp.concatenate(pooled, axis=-1)))
    summary = jax.nn.relu(apply_layer("hidden", summary))
    ranks = jax.nn.relu(ranks + apply_layer("context", summary)[..., None, :])
    logits = apply_layer("score", ranks)[..., 0].astype(jnp.float32)
    values = apply_layer("value", summary)[..., 0].astype(jnp.float32)
    return jax.nn.log_softmax(jnp.where(masks, logits, -1e4)), values


def sample_actions(params, observations, masks, key):
    log_probs, values = apply_network(params, observations, masks)
    actions = jax.random.categorical(key, log_probs)
    return actions, (select(log_probs, actions), values)


def select(log_probs, actions):
    return (log_probs * jax.nn.one_hot(actions, RULES.num_ranks)).sum(axis=-1)


def compute_returns(rewards, values, is_decision):
    """Return lambda-returns (moves, games). The value of a forced move is not used."""

    def step_back(next_returns, inputs):  # with the axes (games, seats)
        rewards, values, is_decision, is_to_move = inputs
        returns = next_returns + rewards
        weights = (1 - GAE_LAMBDA) * is_decision[:, None] * is_to_move
        return returns + weights * (values[:, None] - returns), (returns * is_to_move).sum(axis=1)

    seats = jax.nn.one_hot(jnp.arange(RULES.num_moves) % RULES.num_players, RULES.num_players)
    inputs = rewards, values, is_decision, seats
    return jax.lax.scan(step_back, jnp.zeros_like(rewards[0]), inputs, reverse=True)[1]


def compute_loss(params, observations, masks, actions, old_log_probs, advantages, returns):
    log_probs, values = apply_network(params, observations, masks)
    ratios = jnp.exp(select(log_probs, actions) - old_log_probs)
    clipped = jnp.clip(ratios, 1 - CLIP_RANGE, 1 + CLIP_RANGE)
    policy_loss = -jnp.minimum(ratios * advantages, clipped * advantages)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(axis=-1)
    loss = policy_loss - ENT_COEF * entropy + VF_COEF * (values - returns) ** 2
    return jax.lax.pmean(loss.mean(where=masks.sum(axis=-1) > 1), "devices")


def update(optimizer, state, key):
    """Play a batch of games on each device, and take one gradient step on each minibatch."""
    key = jax.random.fold_in(key, jax.lax.axis_index("devices"))
    games = ENV.rollout(key, partial(sample_actions, state[0]), NUM_GAMES)
    (log_probs, values), is_decision = games.extras, games.masks.sum(axis=-1) > 1
    returns = compute_returns(games.rewards, values, is_decision)
    advantages = (returns - values) / (returns - values).std(where=is_decision)
    # The games are independent, so minibatches need no shuffle. A last card is always forced.
    turns = np.array(
        [RULES.get_hand_sizes(t)[t % RULES.num_players] > 1 for t in range(len(values))]
    )
    batch = games.observations, games.masks, games.actions, log_probs, advantages, returns
    minibatches = [jnp.stack(jnp.split(x[turns], NUM_MINIBATCHES, axis=1)) for x in batch]

    def apply_gradient(state, minibatch):
        params, optimizer_state = state
        gradient = jax.grad(compute_loss)(params, *minibatch)
        updates, optimizer_state = optimizer.update(gradient, optimizer_state)
        return (optax.apply_updates(params, updates), optimizer_state), None

    decision_count = jax.lax.psum(is_decision.sum(), "devices")
    return jax.lax.scan(apply_gradient, state, minibatches)[0], decision_count


@partial(jax.jit, static_argnames="num_updates")
def train(key, num_updates=NUM_UPDATES):
    """Return the parameters, and the number of decisions in each update."""
    schedule = optax.linear_schedule(LEARNING_RATE, 0, num_updates * NUM_MINIBATCHES)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(schedule))
    keys = jax.random.split(key, 1 + num_updates)
    params = init_params(keys[0])
    update_all = jax.shard_map(
        partial(update, optimizer), mesh=MESH, in_specs=jax.P(), out_specs=jax.P()
    )
    state, counts = jax.lax.scan(update_all, (params, optimizer.init(params)), keys[1:])
    return state[0], counts


def create_policy(params):
    """Return a NumPy policy for the arena, which plays its most probable action."""
    apply = jax.jit(apply_network)
    return lambda observation, mask, rng: np.argmax(apply(params, observation, mask)[0], axis=1)


if __name__ == "__main__":
    params, _ = train(jax.random.key(int(*sys.argv[1:])))
    entrants = {"ppo": create_policy(params), "greedy": "greedy", "champion": "champion"}
    print(arena(entrants, RULES, tables="first")["cross_table"]["ppo"])
