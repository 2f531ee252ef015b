"""A synchronized batch of games."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cache, partial
from typing import Any, Self

import numpy as np

from ..compiled.moves import copy_games
from ..compiled.storage import LANES, allocate_words
from ..game.decks import shuffle_decks, validate_decks
from ..game.encoding import Layout
from ..game.options import Rules
from ..records.record import Record
from ..utils.arrays import Array
from ..utils.validation import validate_option
from .base import NO_MASKS, Engine

MAX_GAMES = 10_000_000
_MIN_GAMES_PER_THREAD = 16_384  # a smaller chunk takes less time than waking a thread


class Games(Engine):
    """A batch of games that are all at the same turn. Call `reset` to deal.

    Args:
        rules: The rules of the game. Defaults to `Rules()`.
        num_games: The batch size, 1 to 10,000,000.
        seed: The seed of the shuffles: any value that `numpy.random.default_rng` accepts.
        reward: The reward type: "win" or "cards".
        observation: The default type for `observe`: "summary", "visible" or "history".
        threads: The maximum number of threads, 1 to 1,024. Results do not depend on it.

    Attributes:
        seat: The current player in all games.
        turn: The number of moves played in each game.
        done: Whether the games are over.
        layout: The `Layout` of the default observation type.
        rng: The generator that shuffles the decks.

    Raises:
        TypeError: If `rules` is not a `Rules`.
        ValueError: If another argument is invalid.
    """

    def __init__(
        self,
        rules: Rules | None = None,
        num_games: int = 1,
        seed: Any = None,
        reward: str = "win",
        observation: str = "summary",
        threads: int = 1,
    ) -> None:
        super().__init__(rules, seed, reward, observation)
        self._num_games = validate_option("num_games", num_games, range(1, MAX_GAMES + 1))
        self.threads = validate_option("threads", threads, range(1, 1025))

    @classmethod
    def from_state(cls, rules: Rules, state: Any, **options: Any) -> Self:
        """Restore a batch from the output of `state()`.

        Args:
            rules: The rules of the game.
            state: Numeric array of shape (num_games, size).
            **options: The constructor's `seed`, `reward`, `observation` and `threads`.

        Returns:
            The batch. Until `reset`, it has only the "summary" observation, and no records.

        Raises:
            ValueError: If `state` has the wrong shape, a state is impossible, or the games are at
                different turns.
        """
        states = np.asarray(state)
        games = cls(rules, len(states) if states.ndim == 2 else 1, **options)
        games._restore_states(states)
        return games

    @classmethod
    def from_words_unchecked(
        cls, rules: Rules, words: Array, indices: Array, turn: int, rng: np.random.Generator
    ) -> Self:
        """Return a copy of the games at `indices` in `words`, which are all at `turn`."""
        games = cls(rules, 1, rng)
        games.words, games.is_dealt = words, True
        games.set_turn(turn)
        return games.take_unchecked(indices)

    @property
    def num_games(self) -> int:
        return self._num_games

    def reset(self, decks: Any = None) -> None:
        """Start a new game in each row of the batch.

        Args:
            decks: Integers (num_games, num_cards). Each row is a permutation of the cards
                `4 * rank + suit`, in dealing order. By default, `rng` shuffles the decks.

        Raises:
            ValueError: If `decks` has the wrong shape or dtype, or a row is not a permutation.
        """
        rng = self.rng  # created even with `decks`, so that a clone of this game repeats later ones
        if decks is None:
            self.reset_unchecked(shuffle_decks(self.rules.num_cards, self._num_games, rng))
        else:
            self.reset_unchecked(
                validate_decks(self.rules, decks, (self._num_games, self.rules.num_cards))
            )

    step = Engine._step_batch  # in the base class, since `Game.ask` also steps a batch

    def take(self, indices: Any) -> Self:
        """Copy selected games into a new batch.

        Args:
            indices: A 1-D integer array. Indices may repeat or be negative.

        Returns:
            An independent batch of `len(indices)` games.

        Raises:
            IndexError: If an index is out of range.
            ValueError: If `indices` is not a 1-D integer array of 1 to 10,000,000 elements.
        """
        indices = np.asarray(indices)
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise ValueError(
                f"indices must be a 1-D integer array, got dtype={indices.dtype}, "
                f"shape={indices.shape}"
            )
        validate_option("num_games", len(indices), range(1, MAX_GAMES + 1))
        if not -self._num_games <= int(indices.min()) <= int(indices.max()) < self._num_games:
            raise IndexError(
                f"indices must be from {-self._num_games} to {self._num_games - 1}, got "
                f"{indices.min()} to {indices.max()}"
            )
        clone = self.take_unchecked(indices.astype(np.int64) % self._num_games)
        clone.rng = deepcopy(self.rng)
        clone.decks = None if self.decks is None else self.decks[indices]
        if np.ndim(self._previous_returns):
            clone._previous_returns = self._previous_returns[indices]
        return clone

    def take_unchecked(self, indices: Array) -> Self:
        """Return `take(indices)` for valid contiguous int64 `indices`; share `rng`, omit decks."""
        clone = self._copy_shallow(self.rng)
        clone._num_games, clone.words = len(indices), allocate_words(len(indices))
        clone.decks, clone._previous_returns = None, 0.0
        copy_games()(self.words, indices, clone.words, np.arange(len(indices)))
        return clone

    def record(self, index: int) -> Record:
        """Return the record of one game up to the current turn.

        Args:
            index: The index of the game, 0 to `num_games - 1`.

        Raises:
            ValueError: If `index` is out of range, or the batch was restored or sampled.
        """
        return self._create_record(validate_option("index", index, range(self._num_games)))

    def unpack_observation(self, layout: Layout, seat: int) -> tuple[Array, Array]:
        """Return the observations and masks in column-major order, which policies read fastest."""
        masks = np.zeros((self.rules.num_ranks, self._num_games), np.bool_)
        values = self._unpack_columns(
            layout.bit_locations[seat], masks if seat == self.seat else NO_MASKS
        )
        return values.T, masks.T

    def _drop_batch_axis(self, array: Array) -> Array:
        return array

    def _run_kernel(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Call `kernel` on one chunk of games per thread, and return the first result not -1."""
        if (
            self.threads == 1
            or (chunk_count := min(self.threads, self._num_games // _MIN_GAMES_PER_THREAD)) < 2
        ):
            return kernel(*arguments, 0, self._num_games)
        starts = [
            self._num_games * chunk // chunk_count // LANES * LANES for chunk in range(chunk_count)
        ]
        pool = _get_thread_pool(self.threads, os.getpid())
        results = list(
            pool.map(partial(kernel, *arguments), starts, [*starts[1:], self._num_games])
        )
        return next((result for result in results if result != -1), -1)


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a pool that is cached per `process_id`, since a forked process inherits no threads."""
    return ThreadPoolExecutor(thread_count)
