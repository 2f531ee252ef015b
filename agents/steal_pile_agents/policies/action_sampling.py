"""Action sampling. Changing how these functions consume `rng` changes the suite's scores."""

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.policy import sample_legal_actions
from steal_pile_env.utils import Array


def sample_uniform_action(mask: Array, rng: np.random.Generator) -> Array:
    """Sample a true index uniformly from each row of `mask` (num_games, num_ranks).

    An all-false row, as of a finished game in a vector environment, gets an arbitrary index.
    """
    if len(mask) <= 256:
        return np.asarray((rng.random(mask.shape) + mask).argmax(axis=1))
    return sample_legal_actions(mask, rng)[0]


def sample_from_logits(logits: Array, rng: np.random.Generator) -> Array:
    """Sample from the softmax of each row of `logits` with the Gumbel-max trick."""
    noisy_logits = logits.flatten()
    (legal_indices,) = (noisy_logits > -np.inf).nonzero()
    noisy_logits[legal_indices] += rng.gumbel(size=len(legal_indices))
    return np.asarray(noisy_logits.reshape(logits.shape).argmax(axis=1))


def sample_from_probabilities(probabilities: Array, rng: np.random.Generator) -> Array:
    with np.errstate(divide="ignore"):
        return sample_from_logits(np.log(probabilities), rng)


def select_unforced_actions(
    policy: Policy, observation: Array, mask: Array, rng: np.random.Generator
) -> Array:
    """Return an action per game, calling `policy` only on games with several legal actions.

    This saves work because a third of all moves are forced.
    """
    mask = np.asarray(mask, bool)
    actions = sample_uniform_action(mask, rng)
    (decision_indices,) = (mask.sum(axis=1, dtype=np.int8) > 1).nonzero()
    if len(decision_indices) == len(mask):
        actions[:] = policy(observation, mask, rng)
    elif len(decision_indices):
        observation, mask = (
            array.T.take(decision_indices, axis=1).T for array in (observation, mask)
        )
        actions[decision_indices] = policy(observation, mask, rng)
    return actions
