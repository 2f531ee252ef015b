"""Data sets: positions from a policy's games, labeled by the `Oracle`."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from steal_pile_env import Games, Policy, Rules, random_policy
from steal_pile_env.policy import check_policy_rules
from steal_pile_env.rollouts import PolicyWrapper
from steal_pile_env.utils import Array, validate_float, validate_option, write_atomically

from ..loading.loader import PolicySpec, compute_fingerprint, resolve_policy
from ..policies.action_sampling import sample_from_probabilities
from ..policies.errors import LegalActionWrapper
from ..tournament.arena import get_default_name
from ..tournament.match import play_match
from ..utils.locking import ANY_FILE, check_no_outputs, lock_output_file
from ..utils.parallel import ProgressCallback
from ..utils.seeds import SeedNamespace
from .labeled_positions import (
    LabeledPositions,
    concatenate_positions,
    load_positions,
    resolve_positions,
    validate_suffix,
)
from .oracle import Oracle
from .shards import map_shards, split_decks

DEFAULT_GAME_COUNT = 1000


class NoisyPolicy(PolicyWrapper):
    """Replaces each action with a random one, with probability `random_rate`."""

    def __init__(self, policy: Policy, random_rate: float) -> None:
        super().__init__(policy)
        self.random_rate = validate_float("random_rate", random_rate, 0, 1)

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        inputs, is_random = (observation, mask, rng), rng.random(len(mask)) < self.random_rate
        return np.where(is_random, random_policy(*inputs), self.policy(*inputs))


@dataclass(frozen=True)
class Labeler:
    """Plays games with `policy` in both seats, and labels some deals' unforced decisions."""

    oracle: Oracle
    policy: Policy
    deal_turns: list[range]
    min_spread: float = 0
    replay_count: int = 0
    replay_random_rate: float = 0.05  # so that the replays include positions after a mistake

    def __call__(self, dealt_games: Games) -> LabeledPositions:
        moves = play_match(dealt_games, [("the policy", self.policy)], (0, 0)).games.get_moves()
        positions = concatenate_positions(
            part
            for turns in self.deal_turns
            for part in self._label_deal(dealt_games, moves, turns)
        )
        spreads = np.nanmax(positions.regrets, axis=1)
        rows = np.argsort(positions.game_indices, kind="stable")
        return positions[rows[spreads[rows] >= self.min_spread]]

    def _label_deal(
        self, dealt_games: Games, moves: Array, turns: range
    ) -> Iterator[LabeledPositions]:
        """Yield each turn's positions. A replay has the same earlier deals, and other hands."""
        rules, rng = dealt_games.rules, dealt_games.rng
        shape = len(moves), 1 + self.replay_count
        game_indices, replay_indices = np.indices(shape).reshape(2, -1)
        decks = np.asarray(dealt_games.decks)[game_indices]
        shuffled = replay_indices > 0, slice(rules.table_size + turns.start, None)
        decks[shuffled] = rng.permuted(decks[shuffled], axis=1)
        games = Games(rules, len(decks), rng, observation="history")
        games.reset(decks)
        for turn in range(turns.stop - 2):  # The last two moves are forced.
            ranks = moves[game_indices, turn]
            if turn in turns:
                observations, masks = games.observe()
                values, probabilities, *_ = self.oracle.evaluate(observations, beliefs=False)
                columns = observations, values, probabilities, game_indices
                yield LabeledPositions(rules, *columns)[masks.sum(axis=1) > 1]
                uniform, rate = masks / masks.sum(axis=1, keepdims=True), self.replay_random_rate
                sampled_ranks = sample_from_probabilities(
                    (1 - rate) * probabilities + rate * uniform, rng
                )
                ranks = np.where(replay_indices, sampled_ranks, ranks)
            games.step(ranks)


def select_deals(rules: Rules, numbers: Iterable[int] | None) -> list[range]:
    """Return the turns of each deal that has a decision, and whose number from 1 is listed."""
    if isinstance(numbers, str | int):
        raise ValueError(f"deals must be a list of numbers, such as [5, 6], got {numbers!r}")
    allowed = range(1, len(rules.deal_turns) + 1)
    numbers = allowed if numbers is None else {validate_option("deal", x, allowed) for x in numbers}
    if not (deals := [x for n, x in enumerate(rules.deal_turns, 1) if n in numbers and len(x) > 2]):
        raise ValueError(
            "every move is forced, since no deal has hands of two cards or more: use other deals, "
            "or a larger hand_size or deck"
        )
    return deals


def generate_positions(
    policy: PolicySpec = "counting",
    rules: Rules | None = None,
    *,
    games: int = DEFAULT_GAME_COUNT,
    deals: Iterable[int] | None = None,
    min_spread: float = 0,
    random_rate: float = 0,
    replays: int = 0,
    seed: int = 0,
    jobs: int | None = None,
    solution: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> LabeledPositions:
    """Play games with `policy` in both seats, and label each decision that is not forced.

    Args:
        policy: Any policy, or a name or path that `load` accepts.
        rules: The rules of a two-player game. Defaults to `Rules()`.
        games: The number of games, up to 1,000,000.
        deals: The numbers of the deals to keep, from 1. Defaults to all.
        min_spread: The least difference between the best and the worst action's value to keep.
        random_rate: The probability that a random move replaces one of `policy`.
        replays: How often `nash` replays each kept deal with other hands, up to 1,000.
        seed: The seed of the decks and of the policy's random generator.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        solution: The output of `steal-pile solve`, for rules that `nash` has no table for.
        out: A new `.npz` or `.jsonl` file to write. Repeating an interrupted call resumes it.
            A Python function counts as the same policy if it has the same name.
        on_progress: Called with the completed and the total number of games.

    Raises:
        ValueError: If an argument is invalid, there is no solution for `rules`, or `out` would
            be empty.
        FileExistsError: If `out` exists, or has an unfinished run with other arguments.
    """
    oracle, name = Oracle(rules, solution), get_default_name(policy)
    rules, policy = oracle.rules, resolve_policy(policy, oracle.rules)
    check_policy_rules(policy, rules)
    labeler = Labeler(
        oracle,
        NoisyPolicy(LegalActionWrapper(name, policy, rules), random_rate),
        select_deals(rules, deals),
        validate_float("min_spread", min_spread, 0, 1),
        validate_option("replays", replays, range(1001)),
    )
    shards = split_decks(rules, validate_option("games", games, range(1, 10**6 + 1)))

    def label_shards(shards: list[range]) -> Iterator[LabeledPositions]:
        parts = map_shards(labeler, rules, shards, seed, jobs, on_progress, SeedNamespace.DATASET)
        for shard, part in zip(shards, parts, strict=True):
            yield replace(part, game_indices=part.game_indices + shard.start)

    if not out:
        return concatenate_positions(label_shards(shards))
    max_count = games * (1 + replays) * sum(len(turns) - 2 for turns in labeler.deal_turns)
    validate_suffix(path := Path(out), max_count)
    settings = [name, compute_fingerprint(policy), compute_fingerprint(oracle.nash), rules, games]
    settings += [labeler.deal_turns, labeler.min_spread, float(random_rate), replays, seed]
    with lock_output_file(path):
        directory = path.with_name(f"{path.name}.partial")
        _check_settings(settings_path := directory / "settings.txt", repr(settings))
        part_paths = {shard: directory / f"{shard.start}.npz" for shard in shards}
        missing_shards = [shard for shard in shards if not part_paths[shard].exists()]
        for shard, part in zip(missing_shards, label_shards(missing_shards), strict=True):
            if not settings_path.exists():
                write_atomically(settings_path, repr(settings))
            part.save(part_paths[shard])
        if positions := concatenate_positions(map(load_positions, part_paths.values())):
            positions.save(path)
        shutil.rmtree(directory)
    return resolve_positions(positions, rules)


def _check_settings(path: Path, settings: str) -> None:
    """Raise `FileExistsError` if the directory of `path` has files, but not these `settings`."""
    if not (path.exists() and path.read_bytes() == settings.encode()):
        remedy = "repeat the command that wrote it, delete its directory, or choose another output"
        check_no_outputs(path.parent, ANY_FILE, f"it is from a run with other options; {remedy}")
