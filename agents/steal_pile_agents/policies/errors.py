"""Errors that report which policy failed, and in which game state."""

import numpy as np

from steal_pile_env import IllegalActionError, Layout, Policy, Rules
from steal_pile_env.game import create_illegal_action_error, layout_of
from steal_pile_env.policy import call_policy
from steal_pile_env.rollouts import PolicyWrapper
from steal_pile_env.utils import Array


class EntrantError(RuntimeError):
    """Raised when a policy raises an exception or returns malformed actions.

    Valid actions are integers with shape (num_games,). The message contains the entrant's name,
    the original error, and the move number and observation of the first game in the batch. The
    original exception is chained as `__cause__`. A well-formed but illegal action raises
    `IllegalActionError` instead.
    """


class ErrorContextWrapper(PolicyWrapper):
    """Re-raises a policy's exceptions and malformed outputs as `EntrantError`."""

    def __init__(self, name: str, policy: Policy, rules: Rules) -> None:
        super().__init__(policy)
        self.name = name
        self.layout = layout_of(rules, self.observation)

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        first_observation = observation[0].copy()  # The policy may modify its input.
        try:
            return call_policy(self.policy, observation, mask, rng)
        except (Exception, SystemExit) as error:
            raise EntrantError(
                f"{self.name!r} failed with {type(error).__name__}: {error}. The first game of its "
                f"batch was at move {self.layout.get_turn(first_observation) + 1}, "
                f"{self.layout.describe(first_observation)}"
            ) from error


class LegalActionWrapper(ErrorContextWrapper):
    """Also rejects illegal actions, and keeps the policy from writing to the caller's arrays."""

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        actions = super().__call__(observation.copy("K"), mask.copy("K"), rng)
        is_legal = (mask.T & (actions == np.arange(mask.shape[1])[:, None])).any(axis=0)
        if not is_legal.all():
            game = int(is_legal.argmin())
            seat = int(self.layout.field(observation[game], "seat"))
            error = create_illegal_action_error(game, seat, int(actions[game]), mask[game])
            raise add_illegal_action_context(self.name, self.layout, observation[game], error)
        return actions


def add_illegal_action_context(
    name: str, layout: Layout, observation: Array, error: IllegalActionError
) -> IllegalActionError:
    """Return a new error that adds the policy's `name` and `observation` to `error`."""
    return IllegalActionError(
        f"{name!r} played illegally in {error}. It was move {layout.get_turn(observation) + 1}, "
        f"{layout.describe(observation)}"
    )
