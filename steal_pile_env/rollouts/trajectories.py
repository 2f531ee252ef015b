"""Collection of each seat's observations, actions and rewards from a batch of games."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..engine import Games
from ..policy import Policy, unpack_policy_output
from ..utils.arrays import Array
from .runner import PolicyRunner


@dataclass(frozen=True)
class Trajectory:
    """One seat's steps in a batch of games.

    Every array has the leading axes (T, N), where T is `rules.moves_per_player` and N is
    `num_games`. Index t is the same move in all of them.

    Attributes:
        observations: int8 (T, N, size), of the observation type that the seat's policy takes.
        masks: bool (T, N, num_ranks), the legal actions.
        actions: int64 (T, N).
        rewards: float32 (T, N), the seat's reward from this move until its next move or the end of
            the game. Step 0 includes any reward before the seat's first move.
        forced: bool (T, N), whether only one action was legal.
        states: int8 (T, N, state size), or None unless `trajectories` was passed `states=True`.
        extras: The arrays that the policy returned with its actions, each (T, N, ...).
    """

    observations: Array
    masks: Array
    actions: Array
    rewards: Array
    forced: Array
    states: Array | None = None
    extras: dict[str, Array] = field(default_factory=dict)


def trajectories(
    games: Games,
    policy: Policy | Sequence[Policy],
    rng: np.random.Generator | int | None = None,
    *,
    states: bool = False,
) -> list[Trajectory]:
    """Play `games` to the end and return each seat's trajectory.

    Args:
        games: The batch to play. It is reset first, unless it has just been reset.
        policy: One policy for all seats, or a policy for each seat. If a policy returns
            `(actions, {"value": values})`, `values` is stored in its seat's `extras["value"]`.
        rng: The generator passed to the policies, or a seed. The default is spawned from
            `games.rng`.
        states: Whether to store `games.state()` before each move, for a centralized critic.

    Returns:
        A list of `num_players` trajectories, in seat order.

    Raises:
        ValueError: If `policy` is not a callable or a list of `num_players` callables, `games` is
            partly played, or a policy's extras change their names or lack a row for each game.
        IllegalActionError: If a policy returns an illegal action.
    """
    num_players = games.rules.num_players
    policies = list(policy) if isinstance(policy, Sequence) else [policy] * num_players
    if len(policies) != num_players or not all(map(callable, policies)):
        raise ValueError(
            f"policy must be one policy or a list of {num_players}, got {policy!r}: "
            "use steal_pile_agents.load to create a policy from a name"
        )
    if not games.is_dealt or games.done:
        games.reset()
    if games.turn:
        raise ValueError(
            "games must be unplayed or finished, "
            f"got games at move {games.turn + 1}: call reset() first"
        )
    buffers = [_TrajectoryBuffer(games.rules.moves_per_player, games.num_games) for _ in policies]
    # The default is a separate random stream, so that later decks do not depend on the actions.
    rng = games.rng.spawn(1)[0] if rng is None else np.random.default_rng(rng)
    runner = PolicyRunner(games, policies, rng)
    while not games.done:
        buffer, seat_policy = buffers[games.seat], runner.policies[games.seat]
        assert seat_policy is not None
        observation, mask = games.observe(None, runner.observation_types[games.seat])
        # Store the inputs first, since the policy may modify them.
        buffer.store_array("observations", observation)
        buffer.store_array("masks", mask)
        if states:
            buffer.store_array("states", games.state())
        actions, extras = unpack_policy_output(seat_policy(observation, mask, rng))
        games.step(actions)
        buffer.store_array("actions", np.asarray(actions, np.int64))
        if extras or buffer.extras:
            buffer.store_extras(extras)
        buffer.step_count += 1
        if (rewards := games.compute_rewards()) is not None:
            for buffer, seat_rewards in zip(buffers, rewards.T, strict=True):
                # A reward before the seat's first move is added to step 0.
                buffer.rewards[max(buffer.step_count - 1, 0)] += seat_rewards
    return [buffer.build_trajectory() for buffer in buffers]


class _TrajectoryBuffer:
    def __init__(self, num_steps: int, num_games: int) -> None:
        self.step_count = 0
        self.rewards = np.zeros((num_steps, num_games), np.float32)
        self.arrays: dict[str, Array] = {}
        self.extras: list[Mapping[str, Array]] = []

    def store_array(self, name: str, values: Array) -> None:
        """Write `values` (num_games, ...) to the array `name` at the current step."""
        if not self.step_count:
            # The games axis is contiguous, as in the engine, so that a step is one memory copy.
            shape = (len(self.rewards), *values.T.shape)
            self.arrays[name] = np.empty(shape, values.dtype).swapaxes(1, -1)
        self.arrays[name][self.step_count] = values

    def store_extras(self, policy_extras: Mapping[str, Any]) -> None:
        extras = {name: np.asarray(values).copy() for name, values in policy_extras.items()}
        self.extras.append(extras)
        first_extras = self.extras[0] if len(self.extras) > self.step_count else {}
        num_games = self.rewards.shape[1]
        has_wrong_shape = any(values.shape[:1] != (num_games,) for values in extras.values())
        if extras.keys() != first_extras.keys() or has_wrong_shape:
            shapes = {name: values.shape for name, values in extras.items()}
            raise ValueError(
                f"a policy's extras must have the same names at every turn, {list(first_extras)}, "
                f"and a row for each of {num_games} games, got shapes {shapes}"
            )

    def build_trajectory(self) -> Trajectory:
        forced = self.arrays["masks"].sum(axis=2, dtype=np.int8) == 1
        names = self.extras[0] if self.extras else ()
        extras = {
            name: np.stack([step_extras[name] for step_extras in self.extras]) for name in names
        }
        return Trajectory(**self.arrays, rewards=self.rewards, forced=forced, extras=extras)
