"""An adapter from a text-to-text function, such as a language model, to a policy."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.game import layout_of, validate_rules
from steal_pile_env.policy import RulesAwarePolicy
from steal_pile_env.utils import Array, validate_option

from ..utils.replies import add_replies
from .action_sampling import sample_uniform_action
from .functions import PerGamePolicy
from .prompts import format_answer_request, format_prompt
from .reply_parser import parse_action

_MAX_ATTEMPTS = 3


def from_text(ask: Callable[[str], str], rules: Rules | None = None, threads: int = 1) -> Policy:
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

    Returns:
        A policy `(observation, mask, rng) -> actions`, with a "history" `observation` int8 of
        shape (num_games, observation_size), `mask` bool of shape (num_games, num_ranks) and
        `actions` int64 of shape (num_games,).

    Raises:
        TypeError: If `rules` is not a `Rules`.
        ValueError: If `threads` is not an integer from 1 to 1024.
    """
    return TextPolicy(
        ask, validate_rules(rules), validate_option("threads", threads, range(1, 1025))
    )


class TextPolicy(PerGamePolicy, RulesAwarePolicy):
    """Selects actions by prompting `ask`. See `from_text`."""

    observation = "history"

    def __init__(self, ask: Callable[[str], str], rules: Rules, num_threads: int) -> None:
        super().__init__(ask, "text")
        self.rules, self.num_threads = rules, num_threads

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        actions, copies = sample_uniform_action(mask, rng), self.get_copies(len(mask))
        games = np.flatnonzero(mask.sum(axis=1) > 1)
        inputs = [copies[game] for game in games], np.asarray(observation[games], np.int8)
        with ThreadPoolExecutor(self.num_threads) as pool:
            map_function = pool.map if self.num_threads > 1 else map
            results = list(map_function(self._query_with_retries, *inputs))
        for game, (rank, attempt_count) in zip(games, results, strict=True):
            actions[game] = actions[game] if rank is None else rank
            add_replies(
                decisions=1, asked_again=attempt_count - 1, played_at_random=int(rank is None)
            )
        return actions

    def _query_with_retries(
        self, ask: Callable[[str], str], observation: Array
    ) -> tuple[int | None, int]:
        """Return the selected rank, or None if all attempts fail, and the number of attempts."""
        prompt = format_prompt(self.rules, observation)
        retry_prompt = ""
        legal_ranks = np.flatnonzero(
            layout_of(self.rules, "history").field(observation, "hand")
        ).tolist()
        for attempt_count in range(1, _MAX_ATTEMPTS + 1):
            reply = ask(prompt + retry_prompt)
            if not isinstance(reply, str | None):
                raise TypeError(f"ask must return str or None, got {type(reply).__name__}")
            try:
                return parse_action(reply or "", legal_ranks), attempt_count
            except ValueError as error:
                retry_prompt = (
                    f"\n\nYour answer {(reply or '')[-200:]!r} cannot be used: {error}. "
                    + format_answer_request(legal_ranks)
                )
        return None, _MAX_ATTEMPTS
