"""An adapter from a text-to-text function, such as a language model, to a policy."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from operator import call
from typing import Any

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.policy import RulesAwarePolicy
from steal_pile_env.utils import Array, validate_option

from ..utils.replies import active_reply_log, add_replies
from .action_sampling import sample_uniform_action
from .functions import PerGamePolicy
from .prompts import format_answer_request, format_prompt
from .reply_parser import parse_action

_MAX_ATTEMPTS = 3
_FALLBACK_NOTE = "[No reply named a legal card, so one was played at random.]\n"


def from_text(
    ask: Callable[[Any], Any],
    rules: Rules | None = None,
    threads: int = 1,
    *,
    batched: bool = False,
) -> Policy:
    """Create a policy from a function that replies to a text prompt, such as a language model.

    Each prompt contains the rules, the visible cards, the move history and the legal cards. Forced
    moves send no prompt. If a reply selects no legal card, the policy retries up to twice with the
    reason appended, and then plays a random legal card.

    Args:
        ask: A callable `ask(prompt) -> reply`. Each seat of each game uses a separate copy. A
            reply of None counts as empty, and any other non-string makes the policy raise
            `TypeError`. Exceptions from `ask` propagate without a retry.
        rules: The rules for direct calls to the policy. Defaults to `Rules()`. The arena, the
            environments and `trajectories` replace them with the rules of their game.
        threads: The maximum number of concurrent calls to `ask`, from 1 to 1024. Concurrent calls
            belong to different games.
        batched: If true, `ask` takes a list of prompts and returns a list of replies. Each seat
            then uses one copy for all games, and `threads` must be 1.

    Returns:
        A policy `(observation, mask, rng) -> actions`, with a "history" `observation` int8 of
        shape (num_games, observation_size), `mask` bool of shape (num_games, num_ranks) and
        `actions` int64 of shape (num_games,).

    Raises:
        TypeError: If `rules` is not a `Rules`.
        ValueError: If `threads` is not an integer from 1 to 1024, or is over 1 with `batched`.
    """
    threads = validate_option("threads", threads, range(1, 1025))
    if batched and threads > 1:
        raise ValueError("a batched function gets all prompts in one call: omit threads")
    return TextPolicy(ask, validate_rules(rules), threads, batched)


class TextPolicy(PerGamePolicy, RulesAwarePolicy):
    """Selects actions by prompting `ask`. See `from_text`."""

    observation = "history"

    def __init__(self, ask: Any, rules: Rules, num_threads: int, is_batched: bool) -> None:
        super().__init__(ask, "text")
        self.rules, self.num_threads, self.is_batched = rules, num_threads, is_batched

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        actions, games = sample_uniform_action(mask, rng), np.flatnonzero(mask.sum(axis=1) > 1)
        first_prompts = {game: format_prompt(observation[game], self.rules) for game in games}
        prompts, prompt_count, last_replies = first_prompts, 0, dict[Any, str]()
        for _ in range(_MAX_ATTEMPTS):
            replies = dict(zip(prompts, self._request_replies(prompts, len(mask)), strict=True))
            prompts, prompt_count = {}, prompt_count + len(replies)
            last_replies |= replies
            for game, reply in replies.items():
                try:
                    actions[game] = parse_action(reply, mask[game] > 0)
                except ValueError as error:
                    reason = f"Your answer {reply[-200:]!r} cannot be used: {error}."
                    request = format_answer_request(mask[game])
                    prompts[game] = f"{first_prompts[game]}\n\n{reason} {request}"
        if (log := active_reply_log.get()) is not None:
            last_replies |= {game: _FALLBACK_NOTE + last_replies[game] for game in prompts}
            log |= {(first_prompts[x], int(actions[x])): last_replies[x] for x in games}
        if count := len(games):
            add_replies(
                decisions=count, asked_again=prompt_count - count, played_at_random=len(prompts)
            )
        return actions

    def _request_replies(self, prompts: dict[Any, str], num_games: int) -> list[str]:
        """Return the replies to `prompts`, whose keys are the indices of their games."""
        if self.is_batched and prompts:
            replies = self.get_copies(1)[0]([*prompts.values()])
            if not isinstance(replies, list | tuple) or len(replies) != len(prompts):
                raise TypeError(f"ask must return a list of {len(prompts)} replies, one per prompt")
        else:
            copies = [self.get_copies(num_games)[game] for game in prompts]
            with ThreadPoolExecutor(self.num_threads) as pool:
                map_function = pool.map if self.num_threads > 1 else map
                replies = [*map_function(call, copies, prompts.values())]
        for reply in replies:
            if not isinstance(reply, str | None):
                raise TypeError(f"ask must return str or None, got {type(reply).__name__}")
        return [reply or "" for reply in replies]
