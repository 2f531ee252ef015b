"""The learner's seat, opponents, illegal actions and rewards, for one or more environments."""

import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..compiled.observations import unpack_rows
from ..compiled.storage import allocate_words, pack_rules, view_words
from ..engine import MAX_GAMES, Engine, Games, create_record
from ..game.actions import create_illegal_action_error, validate_actions
from ..game.decks import validate_decks
from ..game.encoding import Layout, layout_of
from ..game.fields import OBSERVATION_TYPES
from ..game.options import Rules
from ..game.scores import REWARD_TYPES
from ..policy import Policy, random_policy
from ..records.record import Record
from ..rollouts.runner import PolicyRunner
from ..spaces import validate_dtype
from ..utils.arrays import Array, require_writable
from ..utils.validation import validate_option
from .cohort import Cohort
from .kernels import (
    HAS_COHORT,
    ILLEGAL_PENALTY,
    IS_FINISHED,
    NO_ACTION,
    SEAT,
    SEED,
    advance_games,
    deal_games,
    replace_illegal_actions,
)
from .opponents import Opponents, OpponentSpec


class SingleAgentAdapter:
    """`num_envs` games that reset independently. The learner's seat advances by one each episode.

    Kernels play random opponents, on a separate random stream for each environment. A `Cohort`
    plays any other opponents. Each step or reset replaces the following arrays with new ones.

    Attributes:
        scores: float64 (2, num_envs), with the rows `REWARD` and `WIN_SHARE` of `kernels`.
        flags: bool (3, num_envs), with the rows `TERMINATED`, `TRUNCATED` and `ILLEGAL`.
        observations: The learners' observations, `dtype` (num_envs, layout.size).
        masks: The learners' legal actions, bool (num_envs, num_ranks).
    """

    scores: Array
    flags: Array
    observations: Array
    masks: Array

    def __init__(
        self,
        rules: Rules,
        num_envs: int,
        opponent: OpponentSpec,
        reward: str,
        on_illegal: str,
        observation: str,
        dtype: Any,
        max_steps: int | None = None,
    ) -> None:
        self.rules, self.packed_rules = rules, pack_rules(rules)
        self.dtype = validate_dtype(dtype)
        self.num_envs = num_envs = validate_option("num_envs", num_envs, range(1, MAX_GAMES + 1))
        self.layout = layout_of(
            rules, validate_option("observation", observation, OBSERVATION_TYPES)
        )
        self.uses_card_reward = validate_option("reward", reward, REWARD_TYPES) == "cards"
        self.rejects_illegal = (
            validate_option("on_illegal", on_illegal, ("penalize", "raise")) == "raise"
        )
        self.max_steps = rules.num_moves + 1
        if max_steps not in (None, -1):  # both mean no limit, as in `gymnasium.make`
            self.max_steps = validate_option("max_episode_steps", max_steps, range(1, 2**63))
        self.opponents = Opponents(rules, num_envs, opponent)
        self.words = allocate_words(num_envs)
        self.env_data = np.zeros((5, num_envs), np.int64)
        self.seats = self.env_data[SEAT]
        self.returns = np.zeros(num_envs)
        self._seeds, self._is_seeded = np.full(num_envs, -1), False
        self.next_seats = np.zeros(num_envs, np.int64)
        self.decks = np.zeros((num_envs, rules.num_cards), np.int8)
        self.rng = np.random.default_rng()  # passed to the cohorts' policies
        self.cohorts: list[Cohort] = []
        self.step_callback: Callable[[Engine], None] | None = None
        self.finished_count = 0
        self._has_warned = False
        self._not_ready_reason: str | None = "the environment has not been reset"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(require_writable(state))
        self.seats = self.env_data[SEAT]

    def get_seeds(self) -> Array:
        """Return the seeds. Missing ones are drawn now, so that clones made earlier differ."""
        if not self._is_seeded and len(indices := np.flatnonzero(self._seeds < 0)):
            self.rng = np.random.default_rng()
            self.seed_envs(indices, self.rng.integers(2**62) + indices)
        self._is_seeded = True
        return self._seeds

    def seed_envs(self, indices: Array, seeds: Array) -> None:
        """Seed the next games. Consecutive seeds start in consecutive seats, for balance."""
        self.env_data[SEED, indices] = self._seeds[indices] = seeds
        self.next_seats[indices] = seeds % self.rules.num_players

    def validate_options(self, options: dict[str, Any] | None) -> tuple[int | None, Array | None]:
        """Return the validated reset options `seat` and `deck`, each None if absent."""
        options, rules = options or {}, self.rules
        seat, deck = options.get("seat"), options.get("deck")
        return (
            None if seat is None else validate_option("seat", seat, range(rules.num_players)),
            None if deck is None else validate_decks(rules, deck, (rules.num_cards,)),
        )

    def deal_games(
        self, indices: Array, seat: int | None = None, deck: Array | None = None
    ) -> None:
        """Deal to the environments at `indices`. Call `start_games` or `step` next."""
        self.get_seeds()
        num_players = self.rules.num_players
        self.seats[indices] = seats = self.next_seats[indices] if seat is None else seat
        self.next_seats[indices] = (seats + 1) % num_players
        self.returns[indices] = 0
        if deck is not None:
            self.decks[indices] = deck
        arguments = self.words, self.packed_rules, self.env_data, self.decks, indices, deck is None
        deal_kernel = deal_games(num_players)
        deal_kernel(*arguments)

    def start_games(self, indices: Array) -> None:
        """Play the games just dealt at `indices` until the learner's first turn."""
        self._advance_games(
            np.full(self.num_envs, NO_ACTION), np.zeros((3, self.num_envs), bool), indices
        )

    def reset(self, indices: Array, seat: int | None = None, deck: Array | None = None) -> None:
        if len(indices) < self.num_envs:
            self.check_ready()
        self.deal_games(indices, seat, deck)
        self.start_games(indices)

    def step(self, actions: Any) -> None:
        """Play `actions` and the opponents' replies, and reset the games that had finished."""
        self.check_ready()
        actions = validate_actions(actions, self.num_envs)
        ranks, flags = actions.astype(np.int64), np.zeros((3, self.num_envs), bool)
        arguments = self.words, self.packed_rules, self.env_data, ranks, self.rejects_illegal, flags
        replacement_kernel = replace_illegal_actions(self.rules.num_players)
        if (result := replacement_kernel(*arguments)) != -1:
            self._report_illegal_action(result, actions)
        finished_indices = self.find_finished_indices() if self.finished_count else None
        if finished_indices is not None:
            self.deal_games(finished_indices)
        self._advance_games(ranks, flags, finished_indices)

    def find_finished_indices(self) -> Array:
        return np.flatnonzero(self.env_data[IS_FINISHED])

    def observe(self, layout: Layout | None = None) -> tuple[Array, Array]:
        """Return the learners' observations and bool masks, as new C-contiguous arrays."""
        layout = layout or self.layout
        observations = np.empty((self.num_envs, layout.size), self.dtype)
        masks = np.empty((self.num_envs, self.rules.num_ranks), bool)
        unpack_rows(0, self.dtype.type)(
            self.words, layout.bit_locations, self.seats, observations.ravel(), masks.ravel()
        )
        return observations, masks

    def read_state(self, index: int) -> Array:
        """Return one environment's state, at a cost that does not depend on `num_envs`."""
        self.check_ready()
        game = Games.from_words_unchecked(self.rules, self.words, np.array([index]), 0, self.rng)
        state: Array = game.state(self.seats[index])[0].astype(self.dtype)
        return state

    def get_record(self, index: int) -> Record:
        self.check_ready()
        index = validate_option("index", index, range(self.num_envs))
        rules = self.rules
        roles, seats = rules.get_role_names("learner"), rules.get_seats_from(self.seats[index])
        names = tuple(roles[seats.index(seat)] for seat in rules.seats)
        return replace(create_record(rules, self.words, index, self.decks), players=names)

    def set_step_callback(self, callback: Callable[[Engine], None]) -> None:
        """Call `callback` with each batch before it moves. This puts every game in a cohort."""
        self.step_callback = callback
        for cohort in self.cohorts:
            cohort.games.step_callback = callback
        if not self._not_ready_reason:
            is_unassigned = ~(self.env_data[HAS_COHORT] | self.env_data[IS_FINISHED]).astype(bool)
            self._create_cohorts(is_unassigned.nonzero()[0])

    def create_copy_memo(self) -> dict[int, Any]:
        """Return a `deepcopy` memo that shares the opponents' weights, clients and locks."""
        memo: dict[int, Any] = {id(policy): policy for policy in self.opponents.list_policies()}
        return memo | {id(x.runner.policies): copy(x.runner.policies) for x in self.cohorts}

    def check_ready(self) -> None:
        """Raise `RuntimeError` before the first reset, and after an opponent's exception."""
        if self._not_ready_reason:
            scope = " for all environments" if self.num_envs > 1 else ""
            raise RuntimeError(f"{self._not_ready_reason}: call reset(){scope}")

    def _advance_games(self, actions: Array, flags: Array, dealt_indices: Array | None) -> None:
        self.opponents.policy_cache.clear()
        self._not_ready_reason = "an opponent raised an exception during a game"
        if dealt_indices is not None and self.cohorts:
            is_dealt = np.zeros(self.num_envs, bool)
            is_dealt[dealt_indices] = True
            for cohort in self.cohorts:
                cohort.remove_envs(is_dealt)
            self.cohorts = [cohort for cohort in self.cohorts if len(cohort.rows)]
        for cohort in self.cohorts:
            if actions[cohort.indices[0]] != NO_ACTION:
                cohort.step(actions, self.words)
        if dealt_indices is not None and self._needs_cohort(self.opponents.list_policies()):
            self._create_cohorts(dealt_indices)
        self.scores, self.flags = np.zeros((2, self.num_envs)), flags
        advance_kernel = advance_games(self.rules.num_players)
        self.finished_count = advance_kernel(
            self.words, self.packed_rules, self.env_data, actions, self.uses_card_reward,
            self.max_steps, self.returns, self.scores, flags,
        )  # fmt: skip
        self.observations, self.masks = self.observe()
        self._not_ready_reason = None

    def _needs_cohort(self, policies: list[Policy]) -> bool:
        return bool(self.step_callback) or any(policy is not random_policy for policy in policies)

    def _create_cohorts(self, indices: Array) -> None:
        turns = view_words(self.words, "turn").flat[indices]
        # A key packs (opponent group, turn, learner seat), with turn < 64 and seat < 4.
        keys = (self.opponents.group_indices[indices] * 64 + turns) * 4 + self.seats[indices]
        for key in sorted(set(keys.tolist())):
            member_indices = indices[keys == key]
            policies = self.opponents.get_policies(member_indices[0])
            if self._needs_cohort(policies):
                self._create_cohort(member_indices, policies, turn=key // 4 % 64)

    def _create_cohort(self, indices: Array, policies: list[Policy], turn: int) -> None:
        games = Games.from_words_unchecked(self.rules, self.words, indices, turn, self.rng)
        games.step_callback = self.step_callback
        runner = PolicyRunner.from_opponents(games, self.seats[indices[0]], policies, self.rng)
        self.env_data[HAS_COHORT, indices] = True
        self.cohorts.append(Cohort(games, runner, indices))
        self.cohorts[-1].run_opponents(self.words)

    def _report_illegal_action(self, index: int, actions: Array) -> None:
        """Raise for the action at `index`. If `index` is negative, warn once of a replacement."""
        if index >= 0:
            seat, mask = self.seats[index], self.masks[index]
            raise create_illegal_action_error(index, seat, int(actions[index]), mask)
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "the learner played a rank that is not in its hand: each illegal action has a "
                f"penalty of {ILLEGAL_PENALTY} and is replaced by a random legal action. Use "
                'action_masks(), or pass on_illegal="raise" to raise an error instead.',
                stacklevel=4,
            )
