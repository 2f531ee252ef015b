"""Prompts, rewards and a multi-turn environment for training language models, with any trainer."""

import string
from collections.abc import Sequence
from copy import deepcopy
from os import PathLike
from typing import Any, Self

import gymnasium
import numpy as np

from steal_pile_env import Rules
from steal_pile_env.game import resolve_rules
from steal_pile_env.gym import StealPileEnv
from steal_pile_env.utils import Array, validate_option

from .analysis.oracle import Oracle, compute_regrets
from .policies.prompts import format_prompt
from .policies.reply_parser import parse_action

__all__ = ["TextEnv", "compute_regret_reward", "format_prompt", "parse_action"]

_MAX_REGRET = 1.0


def compute_regret_reward(
    *, completions: Sequence[Any], action_values: Sequence[Any], **columns: Any
) -> list[float]:
    """Return each completion's negated regret: 0 for a best card, and -1 for an invalid reply.

    Args:
        completions: Each a reply, or a list of chat messages of which the last is the reply.
        action_values: For each reply, its position's column from `steal-pile dataset`.
        **columns: Ignored. TRL passes every column of the data set.
    """
    if len(completions) != len(action_values) or any(np.ndim(x) != 1 for x in action_values):
        raise ValueError("action_values must have a list of values for each of the completions")
    rewards = []
    for completion, values in zip(completions, action_values, strict=True):
        regrets = compute_regrets(np.array(values, float))
        try:
            rewards.append(0 - float(regrets[parse_action(_get_reply(completion), regrets >= 0)]))
        except ValueError:
            rewards.append(-_MAX_REGRET)
    return rewards


def _get_reply(completion: Any) -> str:
    match completion:
        case str() | None | []:
            return completion or ""
        case [*_, last]:  # messages, or the parts of one's content
            return _get_reply(last)
        case {"role": _} | {"content": _} | {"type": _}:
            return _get_reply(completion.get("content", completion.get("text")))
    raise TypeError(f"a completion must be a str or a list of chat messages, got {completion!r}")


class TextEnv(gymnasium.Env[str, str]):
    """One seat of a game, in which an observation is a prompt and an action is a reply.

    Each prompt is complete without the earlier ones. After the first, forced moves are played
    without a prompt. An invalid reply ends the episode with a return that no legal play is below.
    Every info has `action_mask`; `invalid_reply`, the reason or ""; and `win_share`, 0 until a win.

    Args:
        opponent: As for `StealPile-v0`: a policy, a name, or a list for the other seats.
        reward: "win" for a terminal reward, or "regret" for each move's negated regret.
        rules: The base rules. The default is `Rules()`.
        solution: The output of `steal-pile solve`, for "regret" under rules without a table.
        **options: Fields of `Rules`, such as `num_players`, which override those of `rules`.

    Attributes:
        base_env: The `StealPile-v0` environment that it plays, whose `record()` reveals every card.

    Raises:
        ValueError: If an argument is invalid, or `reward` is "regret" and the game is not solved.
    """

    def __init__(
        self,
        opponent: Any = None,
        reward: str = "win",
        rules: Rules | None = None,
        *,
        solution: str | PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self.rules = resolve_rules(self, rules, **options)
        is_regret = validate_option("reward", reward, ("win", "regret")) == "regret"
        if solution and not is_regret:
            raise ValueError("solution applies only to reward='regret': pass that, or omit it")
        self._oracle = Oracle(self.rules, solution) if is_regret else None
        self.base_env = StealPileEnv(
            opponent, rules=self.rules, observation="history", dtype=np.int8
        )
        self.observation_space = gymnasium.spaces.Text(4096, charset=string.printable)
        self.action_space = gymnasium.spaces.Text(4096, min_length=0, charset=string.printable)
        self._observation: Array | None = None

    def __copy__(self) -> Self:
        return deepcopy(self)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        """Deal a game, and return `(prompt, info)`. `options` may contain `seat` and `deck`."""
        self._observation, _ = self.base_env.reset(seed=seed, options=options)
        super().reset(seed=seed)
        return format_prompt(self._observation, self.rules), self._create_info()

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Play the card of the reply `action`. Return Gymnasium's five values."""
        if (observation := self._observation) is None:
            raise RuntimeError("no game is in progress: call reset() first")
        if not isinstance(action, str):
            raise TypeError(f"action must be a reply such as 'Answer: K', got {action!r}")
        try:
            rank = parse_action(action, self.base_env.action_masks())
        except ValueError as error:
            return self._forfeit_game(observation, str(error))
        self._observation, reward, is_over, _, info = self.base_env.step(rank)
        while not is_over and (mask := self.base_env.action_masks()).sum() == 1:
            self._observation, reward, is_over, _, info = self.base_env.step(mask.argmax())
        if self._oracle:
            evaluation = self._oracle.evaluate(observation[None], beliefs=False)
            reward = 0 - float(evaluation.regrets[0, rank])
        if is_over:
            self._observation = None
            return "The game is over.", reward, True, False, self._create_info(info["win_share"])
        prompt = format_prompt(self._observation, self.rules)
        return prompt, reward, False, False, self._create_info()

    def _forfeit_game(
        self, observation: Array, reason: str
    ) -> tuple[str, float, bool, bool, dict[str, Any]]:
        move_count = self.rules.moves_per_player - self.base_env.layout.get_turn(observation) // 2
        self._observation, reward = None, -_MAX_REGRET * move_count if self._oracle else -1
        prompt = f"You forfeit the game, because your reply cannot be used: {reason}."
        return prompt, float(reward), True, False, self._create_info(invalid_reply=reason)

    def _create_info(self, win_share: float = 0.0, invalid_reply: str = "") -> dict[str, Any]:
        mask = (self.base_env.action_masks() & (self._observation is not None)).astype(np.int8)
        return {"action_mask": mask, "invalid_reply": invalid_reply, "win_share": win_share}
