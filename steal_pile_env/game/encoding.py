"""The encoding of an observation as one flat array with named fields."""

from collections.abc import Iterable
from functools import cache, cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..cards import format_rank_counts
from ..utils.arrays import Array
from ..utils.validation import validate_option
from .fields import OBSERVATION_FIELDS, OBSERVATION_TYPES, STATE_FIELDS, Field
from .options import Rules, validate_rules


class CardSequence(NamedTuple):
    """The opening table cards followed by the moves, as zero-padded int64 tokens."""

    ranks: Array  # (..., table_size + num_moves): 1 + the rank
    players: Array  # same shape: 1 for the observer, then clockwise; num_players + 1 for the table
    lengths: Array  # (...): the number of tokens before the padding


class Layout:
    """The indices of the named fields in a flat observation.

    The per-rank fields come first, as a flattened (num_ranks, rank_features) block. The methods
    accept any leading batch axes unless they state a shape.

    Args:
        rules: The rules of the game.
        state: If true, describe the full state that `Games.state` returns.
        observation: The observation type: "summary", "visible" or "history".

    Attributes:
        size: Length of the flat observation.
        high: Maximum of each value, int8 (size,). The minimum is 0.
        fields: Each `Field` by name, with the per-rank fields first.
        rank_features: Number of values per rank in the block.
        block_size: `num_ranks * rank_features`.

    Raises:
        TypeError: If `rules` is not a `Rules`.
        ValueError: If `observation` is not an observation type.
    """

    def __init__(self, rules: Rules, *, state: bool = False, observation: str = "summary") -> None:
        self.rules = rules = validate_rules(rules)
        self._is_state = state
        self.observation = validate_option("observation", observation, OBSERVATION_TYPES)
        fields = STATE_FIELDS if state else OBSERVATION_FIELDS[self.observation]
        rank_fields = [field for field in fields if field.per_rank]
        other_fields = [field for field in fields if not field.per_rank]
        self.fields = {field.name: field for field in rank_fields + other_fields}
        self.rank_features = sum(field.get_width(rules) for field in rank_fields)
        self.block_size = rules.num_ranks * self.rank_features
        self.size = self.block_size + sum(field.get_width(rules) for field in other_fields)
        self._columns = self._assign_columns(rank_fields, 0)
        self._columns |= self._assign_columns(other_fields, self.block_size)
        self._field_columns = [
            (name, field.per_rank, self._columns[name]) for name, field in self.fields.items()
        ]
        self._location_cache: dict[tuple[str, int], tuple[Array, tuple[int, ...]]] = {}
        self._face_up_indices = np.concatenate(
            [self.field(np.arange(self.size), name) for name in ("table", "pile_sizes")]
        )
        self.high = np.zeros(self.size, np.int8)
        for name, field in self.fields.items():
            self.field(self.high, name)[...] = field.high(rules)

    def __reduce__(self) -> tuple[Any, ...]:
        return layout_of, (self.rules, self.observation, self._is_state)

    def _assign_columns(self, fields: Iterable[Field], start: int) -> dict[str, int | slice]:
        """Return the index or slice of each field, allocated consecutively from `start`."""
        columns: dict[str, int | slice] = {}
        for field in fields:
            stop = start + field.get_width(self.rules)
            columns[field.name] = slice(start, stop) if field.has_item_axis else start
            start = stop
        return columns

    @cached_property
    def bit_locations(self) -> Array:
        """The byte, shift, mask and constant of each value: uint8 (observer seats, 4, size).

        The value is `state_bytes[byte] >> shift & mask | constant`, in a flattened `GameState`.
        """
        rules, indices = self.rules, np.arange(self.size)
        locations = np.zeros((rules.num_players, 4, self.size), np.uint8)
        for seat, (name, field) in product(rules.seats, self.fields.items()):
            grid = self.field(indices, name).reshape(rules.num_ranks if field.per_rank else 1, -1)
            for (rank, item), index in np.ndenumerate(grid):
                bit, mask = field.locate_bits(rules, seat, rank, item)
                locations[seat, :, index] = bit // 8, bit % 8, mask, seat * (name == "seat")
        return locations

    def get_field_locations(self, name: str, seat: int) -> tuple[Array, tuple[int, ...]]:
        """Return a field's columns of `bit_locations[seat]` and its shape, with axes reversed."""
        if (name, seat) not in self._location_cache:
            indices = self.field(np.arange(self.size), name).T
            self._location_cache[name, seat] = (
                self.bit_locations[seat].take(indices.ravel(), 1),
                indices.shape,
            )
        return self._location_cache[name, seat]

    def block(self, observation: Array) -> Array:
        """Return all per-rank fields.

        Args:
            observation: Array of shape (..., size).

        Returns:
            Array of shape (..., num_ranks, rank_features).

        Raises:
            ValueError: If the last axis of `observation` does not have length `size`.
        """
        self._check_shape(observation)
        shape = (*observation.shape[:-1], self.rules.num_ranks, self.rank_features)
        return observation[..., : self.block_size].reshape(shape)

    def field(self, observation: Array, name: str) -> Array:
        """Return one field of an observation.

        Args:
            observation: Array of shape (..., size).
            name: A key of `fields`.

        Returns:
            A view whose shape is the batch axes followed by the field's `axes`.

        Raises:
            ValueError: If `name` is unknown, or the last axis does not have length `size`.
        """
        if name not in self.fields:
            raise ValueError(f"unknown field name {name!r}: choose from {', '.join(self.fields)}")
        if self.fields[name].per_rank:
            return self.block(observation)[..., self._columns[name]]
        self._check_shape(observation)
        return observation[..., self._columns[name]]

    def split_transposed(self, observations: Array) -> dict[str, Array]:
        """Return each field of `observations` (games, size) with its axes reversed: games last."""
        block, transposed = self.block(observations).swapaxes(0, 2), observations.T
        return {
            name: (block if per_rank else transposed)[columns]
            for name, per_rank, columns in self._field_columns
        }

    def _check_shape(self, observation: Array) -> None:
        if observation.shape[-1:] != (self.size,):
            label = "the state" if self._is_state else f"the {self.observation!r} observation"
            raise ValueError(
                f"{label} must have shape (..., {self.size}) under these rules, got "
                f"{tuple(observation.shape)}: use the same rules and observation type for the "
                "policy and the environment"
            )

    def split(self, observation: Array) -> dict[str, Array]:
        """Return all fields of an observation.

        Args:
            observation: Array of shape (..., size).

        Returns:
            A dict from each field's name to the view that `field` returns.

        Raises:
            ValueError: If the last axis of `observation` does not have length `size`.
        """
        return {name: self.field(observation, name) for name in self.fields}

    def get_turn(self, observation: Array) -> Array:
        """Return the number of moves played, as integers (...), from `observation` (..., size)."""
        self._check_shape(observation)
        face_up_count = np.add.reduce(
            np.asarray(observation).take(self._face_up_indices, -1), -1, int
        )
        return np.asarray(face_up_count - self.rules.table_size)

    def sequence(self, observation: Array) -> CardSequence:
        """Return a "history" observation as tokens for a transformer or an RNN.

        Args:
            observation: Array of shape (..., size).

        Returns:
            `(ranks, players, lengths)`: see `CardSequence`.

        Raises:
            ValueError: If the layout is not of type "history", or the last axis does not have
                length `size`.
        """
        rules = self.rules
        revealed = [self.field(observation, name) for name in ("opening", "moves")]
        ranks = np.concatenate(revealed, axis=-1).astype(np.int64)
        seat = np.asarray(self.field(observation, "seat"), np.int64)
        players = np.full(ranks.shape, rules.num_players + 1)
        turn_order = np.array(rules.turn_order[:-1])
        players[..., rules.table_size :] = 1 + (turn_order - seat[..., None]) % rules.num_players
        return CardSequence(ranks, players * (ranks > 0), np.count_nonzero(ranks, axis=-1))

    def describe(self, observation: Array) -> str:
        """Format one observation as a line of text.

        Args:
            observation: Array of shape (size,).

        Returns:
            The seat, hand, table, stock size and piles, starting with the observer's pile.

        Raises:
            ValueError: If the last axis of `observation` does not have length `size`.
        """
        fields = self.split(np.asarray(observation, int))
        piles = zip(fields["pile_sizes"], fields["tops"].T, strict=True)
        return (
            f"seat {fields['seat']}, hand {format_rank_counts(fields['hand'])}, "
            f"table {format_rank_counts(fields['table'])}, "
            f"stock {fields['stock_size']}, piles from own: "
            + ", ".join(f"{size} (top {format_rank_counts(top)})" for size, top in piles)
        )


@cache
def layout_of(rules: Rules, observation: str = "summary", state: bool = False) -> Layout:
    """Return a cached `Layout`, since search creates many short-lived batches.

    The name, module and parameter order are frozen: `Layout.__reduce__` writes them into pickles,
    such as the `policy_kwargs` of saved Stable-Baselines3 models.
    """
    return Layout(rules, state=state, observation=observation)


def extract_summary(rules: Rules, observation: Array) -> Array:
    """Return the "summary" prefix of a "history" observation, and any other one unchanged."""
    size = layout_of(rules).size
    is_longer = observation.shape[-1] > size
    is_history = is_longer and observation.shape[-1] == layout_of(rules, "history").size
    return observation[..., :size] if is_history else observation
