"""Compare policies on duplicate decks: every lineup plays the same decks in every seating."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, combinations_with_replacement, permutations
from math import ceil
from os import PathLike, fspath
from typing import Any

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.policy import check_policy_rules
from steal_pile_env.utils import validate_float, validate_option

from ..loading.loader import PolicySpec, resolve_policy
from ..networks.architecture import BuiltinArchitecture
from ..networks.policy import NetworkPolicy
from ..policies.baselines import Random
from ..policies.mixture import Team
from ..utils.intervals import Estimate
from ..utils.parallel import PickledByValue, ProgressCallback, map_parallel, split_chunks
from ..utils.seeds import SEED_RANGE, SeedNamespace, create_seed_sequence
from .match import (
    Entrant,
    MatchResult,
    concatenate_games,
    create_dealt_games,
    create_lineup,
    list_seatings,
    play_match,
)
from .results import ArenaSettings, Result, summarize_partners, summarize_results
from .scores import Lineup, Loss, ScoreAccumulator, select_worst_losses

type EntrantSpec = PolicySpec | tuple[PolicySpec, PolicySpec]
DEFAULT_GAME_COUNT = 10_000
MIN_DECK_COUNT = 30
MAX_ENTRANT_COUNT = 32
_PILOT_DECK_COUNT = 400  # played first, to estimate the variance for `precision`
_MAX_BATCH_SIZE = 8192  # in decks


def arena(
    entrants: Sequence[EntrantSpec] | Mapping[str, EntrantSpec],
    rules: Rules | None = None,
    *,
    games: int | None = None,
    precision: float | None = None,
    seed: int = 0,
    jobs: int | None = None,
    keep: int = 0,
    tables: str = "all",
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Result:
    """Play each lineup of `entrants` on the same decks, in every distinct seating.

    Args:
        entrants: 2 to 32 policies, or names or paths that `load` accepts, as a sequence or as a
            mapping from display names. With `teams="partners"`, an entrant plays both seats of
            its team, or is a tuple of two partners.
        rules: The game's rules. Defaults to `Rules()`.
        games: The minimum number of games per lineup. Defaults to 10,000.
        precision: Instead of `games`, play until the 95% interval of every win share has at most
            this half-width.
        seed: The seed of the decks and of the policies' random number generators.
        jobs: joblib's `n_jobs`. It affects only the timings, if the entrants sample from `rng`.
        keep: The number of each entrant's worst losses to return as records, from 0 to 100.
        tables: The lineups to play. With `"first"`, only the first entrant plays, against copies
            of each other entrant. With `"all"`, every entrant does, and mixed lineups are added;
            with partners, each pair of entrants also plays as a team against the last entrant.
        on_progress: Called after each batch with the completed and the planned number of decks,
            summed over lineups. With `precision`, the planned number can grow.

    Returns:
        A JSON-serializable dict. `result["cross_table"][a][b]` is the win share of `a` against
        copies of `b`, with the keys `value`, `low` and `high`.

    Raises:
        ValueError: If an argument is invalid, both `games` and `precision` are set, an entrant
            was created for other rules, or an entrant cannot be pickled for worker processes.
        IllegalActionError: If an entrant returns an illegal action.
        EntrantError: If an entrant raises an exception or returns an array of the wrong shape.
    """
    rules = validate_rules(rules)
    seed = validate_option("seed", seed, SEED_RANGE)
    keep = validate_option("keep", keep, range(101))
    loaded_entrants = _load_entrants(entrants, rules)
    settings = _validate_settings(games, precision, seed, tables)
    main_lineups = _create_main_lineups(len(loaded_entrants), rules, settings["tables"])
    partner_lineups = _create_partner_lineups(len(loaded_entrants), rules, settings["tables"])
    lineups = main_lineups + partner_lineups
    scores = {lineup: ScoreAccumulator(rules, lineup) for lineup in lineups}
    # The extra index is the opponent in `partner_lineups`.
    indexed_entrants = [*loaded_entrants, loaded_entrants[-1]]
    is_vectorized = {
        lineup: all(_is_vectorized_policy(indexed_entrants[index][1]) for index in lineup)
        for lineup in lineups
    }
    play_batch = partial(_play_batch, rules, PickledByValue(indexed_entrants), seed, keep)
    deck_count, target_deck_count = 0, _get_initial_deck_count(settings, rules)
    while deck_count < target_deck_count:
        batches = (
            (lineup, shards)
            for lineup in lineups
            for shards in _split_decks(deck_count, target_deck_count, is_vectorized[lineup])
        )
        # A small workload finishes in less time than worker processes take to start.
        is_small = (
            all(is_vectorized.values())
            and (target_deck_count - deck_count) * len(lineups) <= _MAX_BATCH_SIZE
        )
        for batch_scores in map_parallel(play_batch, batches, 1 if is_small and jobs else jobs):
            lineup_scores = scores[batch_scores.lineup]
            lineup_scores.merge_from(batch_scores)
            lineup_scores.losses = select_worst_losses(lineup_scores.losses, keep)
            completed_count = sum(accumulator.deck_count for accumulator in scores.values())
            on_progress(completed_count, target_deck_count * len(scores))
        deck_count = target_deck_count
        if precision := settings["precision"]:
            target_deck_count = max(
                _estimate_required_deck_count(precision, accumulator)
                for accumulator in scores.values()
            )
    main_scores = [scores[lineup] for lineup in main_lineups]
    result = summarize_results(rules, loaded_entrants, main_scores, settings, keep)
    if partner_lineups:
        partner_scores = [scores[lineup] for lineup in partner_lineups]
        result["partners"] = summarize_partners(result, partner_scores)
    return result


def estimate_win_share(
    policy: Policy, opponent: Entrant, rules: Rules, **options: Any
) -> tuple[Estimate, int]:
    """Return the win share against copies of `opponent`, and the number of games."""
    entrants = {"agent": policy, f"the opponent {opponent[0]}": opponent[1]}
    (lineup,) = arena(entrants, rules, tables="first", **options)["tables"]
    return Estimate(**lineup["results"]["agent"]["share"]), lineup["games"]


def _load_entrants(
    entrants: Sequence[EntrantSpec] | Mapping[str, EntrantSpec], rules: Rules
) -> list[Entrant]:
    """Return `(name, policy)` pairs. A repeated name gets the suffix " #2", " #3" and so on."""
    if isinstance(entrants, str) or not 2 <= len(entrants) <= MAX_ENTRANT_COUNT:
        received = f"the string {entrants!r}" if isinstance(entrants, str) else len(entrants)
        raise ValueError(
            f"entrants must contain 2 to {MAX_ENTRANT_COUNT} policies, such as greedy and random, "
            f"got {received}"
        )
    named_specs = (
        entrants.items()
        if isinstance(entrants, Mapping)
        else [(get_default_name(spec), spec) for spec in entrants]
    )
    policies: dict[str, Policy] = {}
    for name, spec in named_specs:
        candidate_names = (
            f"{name} #{number}" if number > 1 else str(name)
            for number in range(1, len(policies) + 2)
        )
        unique_name = next(name for name in candidate_names if name not in policies)
        policies[unique_name] = load_entrant(spec, rules)
        try:
            check_policy_rules(policies[unique_name], rules)
        except ValueError as error:
            raise ValueError(f"entrant {unique_name!r}: {error}") from None
    return list(policies.items())


def load_entrant(spec: EntrantSpec, rules: Rules) -> Policy:
    if not isinstance(spec, tuple):
        return resolve_policy(spec, rules)
    if len(spec) != 2:
        raise ValueError(f"a team must be a tuple of two policies, got {len(spec)}")
    return Team(rules, *(resolve_policy(member, rules) for member in spec))


def get_default_name(spec: EntrantSpec) -> str:
    if isinstance(spec, tuple):
        return " + ".join(map(get_default_name, spec))
    if isinstance(spec, str | PathLike):
        return fspath(spec)
    if not callable(spec):
        raise ValueError(
            f"an entrant must be a policy, a name or a path, got {spec!r}; "
            "write a team as a tuple, and wrap an SB3 model in from_sb3()"
        )
    return str(getattr(spec, "__name__", type(spec).__name__.lower()))


def _create_main_lineups(num_entrants: int, rules: Rules, selection: str) -> list[Lineup]:
    """Return each entrant against copies of each other one, then the most diverse lineups.

    With `selection="first"`, return only entrant 0 against copies of each other one.
    """
    num_teams = len(rules.team_seats)
    assignments = [
        (entrant, *[opponent] * (num_teams - 1))
        for entrant, opponent in permutations(range(num_entrants), 2)
        if selection == "all" or entrant == 0
    ]
    if selection == "all":
        combine = combinations if num_entrants >= num_teams else combinations_with_replacement
        max_distinct_count = min(num_entrants, num_teams)
        assignments += [
            assignment
            for assignment in combine(range(num_entrants), num_teams)
            if len(set(assignment)) == max_distinct_count
        ]
    return list(dict.fromkeys(create_lineup(rules, assignment) for assignment in assignments))


def _create_partner_lineups(num_entrants: int, rules: Rules, selection: str) -> list[Lineup]:
    """Return each pair of entrants as a team against the last entrant.

    The opponent has the index `num_entrants`, to score it separately when it is also in the pair.
    """
    if rules.teams != "partners" or selection != "all":
        return []
    return [(*pair, num_entrants, num_entrants) for pair in combinations(range(num_entrants), 2)]


def _validate_settings(games: object, precision: object, seed: int, tables: str) -> ArenaSettings:
    if games is not None and precision is not None:
        raise ValueError(
            f"pass games or precision, not both; got games={games!r} and precision={precision!r}"
        )
    return {
        "games": None if games is None else validate_option("games", games, range(1, 10**10 + 1)),
        "precision": (
            None if precision is None else validate_float("precision", precision, 1e-5, 0.5)
        ),
        "seed": seed,
        "tables": validate_option("tables", tables, ("all", "first")),
    }


def _get_initial_deck_count(settings: ArenaSettings, rules: Rules) -> int:
    if settings["precision"]:
        return _PILOT_DECK_COUNT
    game_count = settings["games"] or DEFAULT_GAME_COUNT
    return max(MIN_DECK_COUNT, ceil(game_count / len(rules.team_seats)))


def _estimate_required_deck_count(precision: float, scores: ScoreAccumulator) -> int:
    """Return the total deck count that reaches `precision` at the observed variance.

    If more decks are needed, the target is 2% narrower than `precision`, as a safety margin.
    """
    deck_count = scores.deck_count
    if scores.predict_max_half_width(deck_count) <= precision:
        return deck_count
    while scores.predict_max_half_width(deck_count) > 0.98 * precision:
        deck_count = ceil(1.02 * deck_count)
    return deck_count


def _is_vectorized_policy(policy: Policy) -> bool:
    """Return whether `policy` gains more speed from a large batch than from several cores."""
    if isinstance(policy, NetworkPolicy):
        return isinstance(policy.architecture, BuiltinArchitecture)
    return isinstance(policy, Random)  # the base class of the baselines


def _split_decks(start: int, stop: int, merge_shards: bool) -> Iterator[list[range]]:
    """Yield batches of shards. A shard is a range of deck indices with its own seed sequence.

    A batch has one shard unless `merge_shards` is true. The shard size depends only on `start` and
    `stop`, so the number of workers cannot change a result.
    """
    shard_size = int(np.clip(ceil((stop - start) / 8), 32, _MAX_BATCH_SIZE))
    batch_size = shard_size * (_MAX_BATCH_SIZE // shard_size if merge_shards else 1)
    for batch in split_chunks(range(start, stop), batch_size):
        yield [*split_chunks(batch, shard_size)]


def _play_batch(
    rules: Rules,
    pickled_entrants: PickledByValue[list[Entrant]],
    seed: int,
    losses_per_entrant: int,
    batch: tuple[Lineup, list[range]],
) -> ScoreAccumulator:
    """Play one lineup on the decks of one batch, in every seating."""
    entrants = pickled_entrants.value
    lineup, shards = batch
    pickled_entrants.reseed_generators(
        create_seed_sequence(seed, SeedNamespace.WORKER, shards[0].start)
    )
    dealt_games = concatenate_games(
        [
            create_dealt_games(
                rules, len(shard), create_seed_sequence(seed, SeedNamespace.ARENA, shard.start)
            )
            for shard in shards
        ]
    )
    matches = [
        play_match(dealt_games, entrants, seating) for seating in list_seatings(rules, lineup)
    ]
    scores = ScoreAccumulator(rules, lineup)
    scores.add_batch(matches, shards[0].start)
    if losses_per_entrant:
        names = [name for name, _ in entrants]
        scores.losses = _record_worst_losses(matches, names, losses_per_entrant)
    return scores


def _record_worst_losses(
    matches: list[MatchResult], entrant_names: list[str], losses_per_entrant: int
) -> list[Loss]:
    """Return each entrant's worst losses. Records are created only for the selected games."""
    candidates = []
    for match in matches:
        margins = np.where(match.games.win_shares == 0, match.games.leads, np.inf)
        for seat, *_ in match.games.rules.team_seats:
            entrant = match.seating[seat]
            for game_index in np.argsort(margins[:, seat], kind="stable")[:losses_per_entrant]:
                if (margin := margins[game_index, seat]) < np.inf:
                    candidates.append((float(margin), entrant, (match, game_index)))
    losses = []
    for margin, entrant, (match, game_index) in select_worst_losses(candidates, losses_per_entrant):
        names = [entrant_names[index] for index in match.seating]
        if match.games.rules.teams == "partners":  # The seat distinguishes partners.
            names = [f"{name} ({seat})" for seat, name in enumerate(names)]
        losses.append((margin, entrant, replace(match.games.record(game_index), players=(*names,))))
    return losses
