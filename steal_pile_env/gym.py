"""The Gymnasium environment, in which the learner plays one seat against fixed opponents."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import DTypeLike

from .game.actions import validate_action
from .game.options import Rules, resolve_rules
from .single_agent.adapter import SingleAgentAdapter
from .single_agent.base_envs import SingleAgentEnv
from .single_agent.kernels import REWARD
from .single_agent.opponents import OpponentSpec
from .utils.arrays import Array

__all__ = ["StealPileEnv"]


class StealPileEnv(SingleAgentEnv):
    """Steal Pile as a single-agent Gymnasium environment, registered as `StealPile-v0`.

    An action is the rank to play, and an observation is an array of `dtype` (layout.size,). The
    learner starts in a random seat, which advances by one each episode. Every info has
    `action_mask`, int8 (num_ranks,); `illegal_action`; and `win_share`, which is 0 until the end.

    Args:
        opponent: A policy, a policy name or path, or a list with one for each other seat, clockwise
            from the learner. The default plays uniformly at random.
        reward: "win" for a terminal reward, or "cards" for each step's change in the team's lead,
            divided by the deck size.
        on_illegal: The response to a rank that is not in the hand. "penalize" subtracts 0.1 from
            the reward and plays a random legal action. "raise" raises `IllegalActionError`.
        render_mode: "ansi", "human", "rgb_array" or None.
        render_view: Whose hand `render` shows: "learner", or "spectator" for every hand.
        rules: The base rules. The default is `Rules()`.
        observation: The observation type: "summary", "visible" or "history".
        dtype: The dtype of observations and states: `np.float32` or `np.int8`.
        **options: Fields of `Rules`, such as `num_players`, which override those of `rules`.

    Raises:
        TypeError: If a keyword is unknown.
        ValueError: If an argument has an invalid value.
    """

    def __init__(
        self,
        opponent: OpponentSpec = None,
        reward: str = "win",
        on_illegal: str = "penalize",
        render_mode: str | None = None,
        render_view: str = "learner",
        rules: Rules | None = None,
        *,
        observation: str = "summary",
        dtype: DTypeLike = np.float32,
        **options: Any,
    ) -> None:
        rules = resolve_rules(self, rules, **options)
        adapter = SingleAgentAdapter(rules, 1, opponent, reward, on_illegal, observation, dtype)
        super().__init__(adapter, 0, render_mode, render_view)
        self._source_rng: np.random.Generator | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Deal a new game and play until the learner's first turn.

        Args:
            seed: The seed of this episode and the following ones.
            options: May contain the learner's `seat`, and `deck`, a permutation of
                `range(4 * num_ranks)`.

        Returns:
            `(observation, info)`.

        Raises:
            ValueError: If `seat` or `deck` is invalid.
        """
        seat, deck = self.adapter.validate_options(options)
        gymnasium.Env.reset(self, seed=seed)
        if (rng := self.np_random) is not self._source_rng:
            # `spawn` ignores the state of an assigned generator, so draw a new seed from it.
            self._seed_streams(np.random.default_rng(rng.integers(2**63)) if seed is None else rng)
            self._source_rng = rng
        if deck is None:
            deck = self._deck_rng.permutation(self.rules.num_cards)
        self.adapter.reset(np.array([0]), seat, deck)
        return self.render_and_get_observation_and_info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Play the learner's move, then the opponents' moves until the learner's next turn.

        Args:
            action: The rank to play.

        Returns:
            `(observation, reward, terminated, truncated, info)`. `truncated` is always False.

        Raises:
            IllegalActionError: If `action` is out of range, or illegal with `on_illegal="raise"`.
            ValueError: If `action` is not an integer.
            RuntimeError: If no game is in progress.
        """
        adapter = self.adapter
        if adapter.finished_count:
            raise RuntimeError("the game is over: call reset() first")
        adapter.step([validate_action(action)])
        observation, info = self.render_and_get_observation_and_info()
        return (
            observation,
            adapter.scores.item(REWARD, 0),
            bool(adapter.finished_count),
            False,
            info,
        )

    def _seed_streams(self, rng: np.random.Generator) -> None:
        # The streams are separate so that the decks do not depend on the actions.
        self._deck_rng, self.adapter.rng, kernel_rng = rng.spawn(3)
        self.adapter.seed_envs(np.array([0]), kernel_rng.integers(2**63, size=1))
        num_players = self.rules.num_players
        # The + 1 keeps each seed's seat unchanged within this environment version.
        self.adapter.next_seats[0] = (rng.integers(num_players) + 1) % num_players
