"""One game, without the batch axis."""

from typing import Any, Self

import numpy as np

from ..compiled.observations import unpack_rows
from ..game.actions import create_illegal_action_error, validate_action
from ..game.decks import validate_decks
from ..game.encoding import Layout
from ..game.options import Rules
from ..records.record import Record
from ..utils.arrays import Array
from .base import SCALAR_ARRAYS, Engine


class Game(Engine):
    """One game, with the interface of `Games` but no batch axis. Call `reset` to deal.

    Args:
        rules: The rules of the game. Defaults to `Rules()`.
        seed: The seed of the shuffles: any value that `numpy.random.default_rng` accepts.
        reward: The reward type: "win" or "cards".
        observation: The default type for `observe`: "summary", "visible" or "history".

    Attributes:
        seat: The current player.
        turn: The number of moves played.
        done: Whether the game is over.
        layout: The `Layout` of the default observation type.
        rng: The generator that shuffles the deck.

    Raises:
        TypeError: If `rules` is not a `Rules`.
        ValueError: If another argument is invalid.
    """

    @classmethod
    def from_state(cls, rules: Rules, state: Any, **options: Any) -> Self:
        """Restore a game from the output of `state()`.

        Args:
            rules: The rules of the game.
            state: Numeric array of shape (size,).
            **options: The constructor's `seed`, `reward` and `observation`.

        Returns:
            The game. Until `reset`, it has only the "summary" observation, and no record.

        Raises:
            ValueError: If `state` has the wrong shape or is impossible.
        """
        game = cls(rules, **options)
        game._restore_states(np.asarray(state)[None])
        return game

    def reset(self, deck: Any = None, seed: int | None = None) -> None:
        """Start a new game.

        Args:
            deck: Integers (num_cards,): a permutation of the cards `4 * rank + suit`, in dealing
                order. By default, `rng` shuffles the deck.
            seed: If not None, reseeds `rng` first.

        Raises:
            ValueError: If `deck` has the wrong shape or dtype, or is not a permutation.
        """
        rng = self.rng if seed is None else np.random.default_rng(seed)
        if deck is None:
            deck = rng.permutation(self.rules.num_cards).astype(np.int8)
        else:
            deck = validate_decks(self.rules, deck, (self.rules.num_cards,))
        self.rng = rng
        self.reset_unchecked(deck[None])

    def step(self, action: Any) -> None:
        """Play one move. If `action` is rejected, the game does not change.

        The kernel `compiled.moves.play_moves` applies the rules in `game.play`.

        Args:
            action: The rank that the current player plays, 0 to `num_ranks - 1`.

        Raises:
            IllegalActionError: If the rank is not in the current player's hand.
            ValueError: If `action` is not an integer.
            RuntimeError: If the game is over, or `reset` has not been called.
        """
        rank = action if type(action) is int else validate_action(action)
        if not (0 <= rank < 16 and self._try_fast_step(SCALAR_ARRAYS[rank])):
            self._check_not_done()
            if rank not in np.flatnonzero(mask := self.get_action_mask()[0]).tolist():
                raise create_illegal_action_error(0, self.seat, rank, mask)
            self.step_unchecked(SCALAR_ARRAYS[rank])

    def record(self, dealer: int | None = None) -> Record:
        """Return the record of the game up to the current turn.

        Args:
            dealer: The index of the dealer among the record's players. Defaults to the last.

        Raises:
            ValueError: If the game was restored from a state.
        """
        return self._create_record(0, dealer)

    def unpack_observation(
        self, layout: Layout, seat: int, dtype: Any = np.int8
    ) -> tuple[Array, Array]:
        values, mask = np.empty(layout.size, dtype), np.empty(self.rules.num_ranks, bool)
        unpack_rows(0, dtype)(self.words, layout.bit_locations, SCALAR_ARRAYS[seat], values, mask)
        return values, mask

    def _drop_batch_axis(self, array: Array) -> Array:
        first: Array = array[0]
        return first

    def _repr_png_(self) -> bytes | None:
        return None if self.decks is None else self.record()._repr_png_()
