"""The base class of `Game` and `Games`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from ..cards import Card
from ..compiled.moves import CHECK, END_DEAL, PLAY, compute_scores, deal_tables, play_moves
from ..compiled.observations import pack_rows, unpack_columns
from ..compiled.storage import LANES, allocate_words, pack_rules, view_words
from ..game.actions import create_illegal_action_error, validate_actions
from ..game.bits import get_nibble
from ..game.encoding import Layout, layout_of
from ..game.fields import OBSERVATION_TYPES
from ..game.options import Rules, validate_rules
from ..game.scores import REWARD_TYPES
from ..game.validation import validate_states
from ..policy import Policy, bind_policy, get_observation_type, random_policy, unpack_policy_output
from ..records.record import Record
from ..utils.arrays import Array, require_writable
from ..utils.validation import validate_option
from .buffers import allocate_values

NO_MASKS = np.empty((0, 0), bool)
# Preallocated one-element arrays, to pass a single action or seat to a kernel.
SCALAR_ARRAYS = [np.array([value]) for value in range(16)]


class Engine(ABC):
    """The state and methods that `Game` and `Games` share.

    Shapes are stated for `Games`. For `Game`, the leading `num_games` axis is absent unless a
    docstring says otherwise. Reading the state before `reset` raises `RuntimeError`.
    """

    seat: int  # the current player. Seat 0 is left of the dealer
    turn: int  # the number of moves so far
    done: bool
    words: Array  # the states: see `compiled.storage`

    def __init__(
        self,
        rules: Rules | None = None,
        seed: Any = None,
        reward: str = "win",
        observation: str = "summary",
    ) -> None:
        self.rules = validate_rules(rules)
        self.reward = validate_option("reward", reward, REWARD_TYPES)
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.layout = layout_of(
            self.rules, validate_option("observation", observation, OBSERVATION_TYPES)
        )
        self.packed_rules = pack_rules(self.rules)
        self.is_dealt = False
        self.has_history = True
        self.decks: Array | None = None  # (games, cards), with the suits that only records need
        self.step_callback: Callable[[Engine], None] | None = None  # called before each legal move
        self.threads = 1
        self._num_games = 1
        self._stages_by_turn = _compute_stages_by_turn(self.rules)
        self._previous_returns: Any = 0.0

    def __getattr__(self, name: str) -> Any:
        # These are unset before `reset`. Checking here keeps the check out of `step`.
        if name in ("seat", "turn", "done", "words"):
            raise RuntimeError("no cards are dealt yet: call reset() first")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(require_writable(state))

    @cached_property
    def rng(self) -> np.random.Generator:
        """Without a seed, it is created on first use, so that earlier clones deal other games."""
        return np.random.default_rng()

    @property
    def pile_sizes(self) -> Array:
        """The number of cards in each seat's pile: int64 (num_games, num_players)."""
        return self._drop_batch_axis(self.read_field("pile_sizes", 0).T.astype(np.int64))

    @property
    def win_shares(self) -> Array:
        """Each seat's win share: float64 (num_games, num_players), all 0 until `done`.

        It is 1 for a sole winner, 1/k for each of k tied winners, and otherwise 0.
        """
        return self._drop_batch_axis(self.compute_scores()[0].T)

    @property
    def leads(self) -> Array:
        """Each seat's team card count minus the other teams' mean: float64, as `win_shares`."""
        return self._drop_batch_axis(self.compute_scores()[1].T)

    @property
    def returns(self) -> Array:
        """Each seat's cumulative reward: float64 (num_games, num_players).

        The reward of a move is the change in this value.
        """
        return self._drop_batch_axis(self.compute_scores()[2].T)

    def compute_scores(self) -> Array:
        """Return the win shares, leads and returns, always as (3, num_players, num_games)."""
        scores = np.empty((3, self.rules.num_players, self._num_games))
        uses_card_reward = self.reward == "cards"
        compute_scores(self.rules.num_players)(
            self.words, self.packed_rules, uses_card_reward, scores
        )
        return scores

    def compute_rewards(self) -> Array | None:
        """Return each seat's reward since the previous call, as float64 (num_games, num_players).

        Returns None if `reward="win"` and the game has not terminated.
        """
        if self.reward == "win" and not self.done:
            return None
        previous, self._previous_returns = self._previous_returns, self.returns
        rewards: Array = self._previous_returns - previous
        return rewards

    def observe(
        self, seat: int | None = None, observation: str | None = None
    ) -> tuple[Array, Array]:
        """Return the observation and action mask of one seat.

        Args:
            seat: The observer. Defaults to the current player.
            observation: The observation type. Defaults to the one passed to the constructor.

        Returns:
            New arrays: the observation, int8 (num_games, size), and the mask, bool
            (num_games, num_ranks). The mask is all false if it is not the turn of `seat`.

        Raises:
            ValueError: If an argument is invalid, or the observation type needs earlier moves
                that restored or sampled games do not have.
        """
        layout = self.layout if observation is None else self._get_layout(observation)
        return self.unpack_observation(
            layout, self.seat if seat is None else self._validate_seat(seat)
        )

    def state(self, seat: int | None = None) -> Array:
        """Return the full state: one seat's "summary" observation plus the hidden cards.

        Args:
            seat: The observer. Defaults to the current player.

        Returns:
            A new int8 array (num_games, size), described by `Layout(rules, state=True)`.

        Raises:
            ValueError: If `seat` is out of range.
        """
        seat = self.seat if seat is None else self._validate_seat(seat)
        return self.unpack_observation(layout_of(self.rules, state=True), seat)[0]

    def read_field(self, name: str, seat: int) -> Array:
        """Return one field of `state(seat)` with its axes reversed, always with the games last."""
        locations, shape = layout_of(self.rules, state=True).get_field_locations(name, seat)
        return self._unpack_columns(locations).reshape(*shape, self._num_games)

    def get_moves(self) -> Array:
        """Return the ranks played so far, as int8 (num_games, turn)."""
        history = self._get_layout("history")
        return history.field(self.unpack_observation(history, 0)[0], "moves")[..., : self.turn] - 1

    def get_action_mask(self) -> Array:
        """Return the current player's bool mask, always of shape (num_games, num_ranks)."""
        return (self.read_field("hand", self.seat) > 0).T

    def ask(self, policy: Policy, rng: np.random.Generator) -> None:
        """Play one move with `policy`: observe, call the policy, and step.

        Args:
            policy: A `Policy`, which always receives a batch. Its `observation` attribute selects
                the observation type. It is not copied, so a stateful policy needs one instance
                per seat.
            rng: The generator that is passed to the policy.

        Raises:
            IllegalActionError: If the policy returns an illegal action.
            ValueError: If the policy is for other rules, or its output has the wrong shape or
                dtype.
            RuntimeError: If the game is over.
        """
        bind_policy(policy, self.rules)
        self.step_policy(policy, rng, get_observation_type(policy))

    def step_policy(self, policy: Policy, rng: np.random.Generator, observation_type: str) -> None:
        """Play one move as `ask` does, without checking `policy` against the rules."""
        self._check_not_done()
        if policy is random_policy:  # it reads only the mask, so skip the observation
            self.step_unchecked(random_policy(None, self.get_action_mask(), rng))
        else:
            inputs = self.observe(None, observation_type)
            output = policy(np.atleast_2d(inputs[0]), np.atleast_2d(inputs[1]), rng)
            self._step_batch(unpack_policy_output(output)[0])

    def step_unchecked(self, actions: Array) -> None:
        """Play `actions`, a contiguous int64 array with a legal rank for each game."""
        if self.step_callback:
            self.step_callback(self)
        self.run_stages_unchecked(actions, self._stages_by_turn[self.turn])
        self.set_turn(self.turn + 1)

    def reset_unchecked(self, decks: Array) -> None:
        """Deal `decks`, a contiguous int8 array (games, cards) of permutations."""
        self.deal_tables_unchecked(decks)
        self.run_stages_unchecked(SCALAR_ARRAYS[0], END_DEAL)

    def deal_tables_unchecked(self, decks: Array) -> None:
        """Run `reset_unchecked` up to the first deal. A negative card is one not yet known."""
        self.words, self.decks = allocate_words(self._num_games), decks
        self._run_kernel(deal_tables(self.rules.num_players), self.words, self.packed_rules, decks)
        self.is_dealt = self.has_history = True
        self._previous_returns = 0.0
        self.set_turn(0)

    def set_turn(self, turn: int) -> None:
        rules = self.rules
        self.turn = turn
        self.seat = rules.turn_order[turn]
        self.done = turn == rules.num_moves

    def copy(self, *, shares_rng: bool = False) -> Self:
        """Copy the engine.

        Args:
            shares_rng: If true, the copy uses the same `rng` object instead of a copy of it.

        Returns:
            An independent copy that continues identically. Unless `shares_rng` is true, that
            includes the shuffles of later resets.
        """
        clone = self._copy_shallow(self.rng if shares_rng else deepcopy(self.rng))
        if self.is_dealt:
            clone.words = self.words.copy()
        return clone

    __copy__ = copy

    @abstractmethod
    def unpack_observation(self, layout: Layout, seat: int) -> tuple[Array, Array]:
        """Decode `words` into the observation and action mask of `seat`, without validation."""

    @abstractmethod
    def _drop_batch_axis(self, array: Array) -> Array: ...

    def _copy_shallow(self, rng: np.random.Generator) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), rng=rng)
        return clone

    def _run_kernel(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Call `kernel(*arguments, start, stop)` on all games."""
        return kernel(*arguments, 0, self._num_games)

    def run_stages_unchecked(self, actions: Array, stages: int) -> int:
        """Call the kernel `play_moves` and return its result. Only the `CHECK` stage validates."""
        kernel = play_moves(self.rules.num_players)
        illegal_game: int = self._run_kernel(kernel, self.words, self.packed_rules, actions, stages)
        return illegal_game

    def _step_batch(self, actions: Any) -> None:
        """Play one move in each game. If any action is rejected, no game changes.

        Args:
            actions: The rank that the current player plays in each game, integers (num_games,).

        Raises:
            IllegalActionError: If a rank is not in the current player's hand.
            ValueError: If `actions` has the wrong shape or dtype.
            RuntimeError: If the games are over, or `reset` has not been called.
        """
        ranks = validate_actions(actions, self._num_games).astype(np.int64)
        if not self._try_fast_step(ranks):
            self._check_not_done()
            if (game := self.run_stages_unchecked(ranks, CHECK)) >= 0:
                mask = self.get_action_mask()[game]
                raise create_illegal_action_error(game, self.seat, int(actions[game]), mask)
            self.step_unchecked(ranks)

    def _try_fast_step(self, actions: Array) -> bool:
        """Check and play `actions` in one call of the kernel `play_moves`, and return True.

        Returns False and changes nothing if an action is illegal, or if a callback or threads
        require separate calls. The caller then raises an error or calls `step_unchecked`.
        """
        if self.step_callback or self.threads > 1:
            return False
        kernel = play_moves(self.rules.num_players)
        stages = CHECK | self._stages_by_turn[self.turn]
        if kernel(self.words, self.packed_rules, actions, stages, 0, self._num_games) >= 0:
            return False
        self.set_turn(self.turn + 1)
        return True

    def _unpack_columns(self, locations: Array, masks: Array = NO_MASKS) -> Array:
        values = allocate_values(self, (locations.shape[1], self._num_games))
        self._run_kernel(unpack_columns(), self.words, locations, values, masks)
        return values

    def _restore_states(self, states: Array) -> None:
        layout = layout_of(self.rules, state=True)
        turn = validate_states(layout, states)
        self.restore_unchecked(layout, states.astype(np.int8, order="C"), turn)
        self._get_layout(self.layout.observation)  # raises if that type needs the history
        self._previous_returns = self.returns

    def restore_unchecked(self, layout: Layout, values: Array, turn: int) -> None:
        """Load states or observations at `turn` from a contiguous int8 array (games, size)."""
        self.words = allocate_words(self._num_games)
        self.decks = None
        self.is_dealt = True
        self.set_turn(turn)
        pack_rows()(
            values, layout.bit_locations, layout.field(values, "seat").astype(np.int64), self.words
        )
        view_words(self.words, "turn")[:] = turn
        view_words(self.words, "seat")[:] = self.seat
        self.has_history = layout.observation == "history"

    def _create_record(self, index: int, dealer: int | None = None) -> Record:
        if self.is_dealt and self.decks is None:
            raise ValueError(
                "games restored from a state or sampled from an observation have no record"
            )
        return create_record(self.rules, self.words, index, self.decks, dealer)

    def _get_layout(self, observation_type: str) -> Layout:
        layout = layout_of(self.rules, observation_type)
        if not self.has_history and layout.observation != "summary":
            raise ValueError(
                f"observation={layout.observation!r} requires the earlier moves, but these games "
                "were sampled from a summary or restored from a state: use observation='summary'"
            )
        return layout

    def _validate_seat(self, seat: int) -> int:
        return validate_option("seat", seat, range(self.rules.num_players))

    def _check_not_done(self) -> None:
        if self.done:
            raise RuntimeError("the game is over: call reset() to start a new game")


def create_record(
    rules: Rules, words: Array, index: int, decks: Any, dealer: int | None = None
) -> Record:
    """Return the record of game `index` in `words`, which was dealt from `decks[index]`."""
    block, lane = divmod(index, LANES)
    revealed = [int(view_words(words, "revealed", item)[block, lane]) for item in range(4)]
    indices = range(rules.table_size, rules.table_size + view_words(words, "turn")[block, lane])
    moves = (Card(get_nibble(revealed[i // 16], i % 16) - 1) for i in indices)
    return Record.of(rules, decks[index].tolist(), moves, dealer)


@cache
def _compute_stages_by_turn(rules: Rules) -> list[int]:
    """Return the `stages` argument of `play_moves` for each turn."""
    return [PLAY | END_DEAL * is_deal_end for is_deal_end in rules.is_deal_end_by_turn]
