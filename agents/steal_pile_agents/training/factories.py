"""Creating a run's network and opponents from its settings."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.policy import get_observation_type

from ..loading.loader import compute_fingerprint, load
from ..networks.policy import Architecture, NetworkPolicy
from ..networks.serialization import create_architecture
from ..utils.imports import ImportSpec
from ..utils.seeds import SeedNamespace, create_seed_sequence
from .league import League, LeagueOpponent
from .learner import Learner
from .maskable_ppo import MaskablePPOLearner
from .run import Run, TrainingState
from .self_play_ppo import SelfPlayPPO
from .settings import SELF, Settings


def create_league(rules: Rules, settings: Settings, policies: Mapping[str, Policy] = {}) -> League:
    """Return the league of `settings`. A name in `policies` is not loaded."""

    def create_player(name: str) -> LeagueOpponent:
        policy = policies[name] if name in policies else load(name, rules)
        return LeagueOpponent(name, policy, rules.baseline_win_share)

    if settings.partner and rules.teams != "partners":
        raise ValueError(
            f"partner={settings.partner!r} requires teams='partners': add --teams partners"
        )
    fixed_opponents = [create_player(name) for name in settings.opponent if name != SELF]
    partner = create_player(settings.partner) if settings.partner else None
    if SELF not in settings.opponent:
        return League(fixed_opponents, fixed_fraction=1, partner=partner)
    return League(fixed_opponents, settings.fixed_share, settings.pool_fraction, partner=partner)


def create_learner(
    initial_policy: NetworkPolicy,
    league: League,
    settings: Settings,
    count_decisions: Callable[[int], None] | None = None,
) -> Learner:
    """Return the learner of `settings.algorithm`."""
    learner_class = MaskablePPOLearner if settings.algorithm == "maskable-ppo" else SelfPlayPPO
    return learner_class(initial_policy, league, settings, count_decisions)


def list_training_opponents(initial_policy: NetworkPolicy, settings: Settings) -> tuple[str, ...]:
    # In self-play, a partner is also on the opposing team.
    names = settings.player_names if SELF in settings.opponent else settings.opponent
    return tuple(dict.fromkeys([*initial_policy.trained_against, *names]))


def compute_opponent_fingerprints(
    league: League, settings: Settings, checkpoint_version: int
) -> tuple[str, ...]:
    fingerprints = {
        opponent.name: compute_fingerprint(opponent.policy, checkpoint_version)
        for opponent in league.named_players
    }
    return tuple(fingerprints.get(name, SELF) for name in settings.player_names)


def create_initial_policy(rules: Rules, settings: Settings) -> tuple[NetworkPolicy, Settings]:
    """Return a new run's initial policy, and `settings` updated to match its architecture."""
    if settings.user_module:
        settings = _resolve_user_module_settings(settings, settings.user_module)
    if not settings.start:
        network_name = settings.to_dict()["network"]
        architecture = create_architecture(
            rules, network_name, settings.width, settings.observation, settings.user_module
        )
        rng = np.random.default_rng(create_seed_sequence(settings.seed, SeedNamespace.TRAINING))
        return NetworkPolicy(architecture, architecture.init_weights(rng)), settings
    user_module = None if ImportSpec.parse(settings.start) else settings.user_module
    policy = load(settings.start, rules, network=user_module)
    if not isinstance(policy, NetworkPolicy):
        raise ValueError(f"start must be a trained network or 'champion', got {settings.start!r}")
    if (trained_rules := policy.architecture.layout.rules) != rules:
        raise ValueError(
            f"start={settings.start!r} was trained with {trained_rules.format_differences(rules)}, "
            f"not {rules.format_differences(trained_rules)}: pass a network trained for these rules"
        )
    inherited: dict[str, Any] = {"observation": policy.observation}
    if policy.architecture.width:  # a user-defined module has width 0
        inherited |= {
            "network": policy.architecture.network_name,
            "width": policy.architecture.width,
        }
    elif not settings.user_module:
        inherited["network"] = policy.architecture.network_name
    if any(
        getattr(settings, name) not in (value, getattr(Settings, name))
        for name, value in inherited.items()
    ):
        requested = {name: getattr(settings, name) for name in inherited}
        raise ValueError(
            f"start={settings.start!r} requires {inherited}, got {requested}: "
            "omit --network, --width and --observation"
        )
    return policy, replace(settings, **inherited)


def _resolve_user_module_settings(settings: Settings, user_module: ImportSpec | type) -> Settings:
    """Return `settings` with the observation type that the class `user_module` declares."""
    if settings.width != Settings.width:
        raise ValueError(
            f"--width applies only to built-in networks, got {settings.width} with a user-defined "
            "one: pass a keyword argument to its class instead, as in module:Class:width=8"
        )
    observation_type = get_observation_type(
        user_module.import_object() if isinstance(user_module, ImportSpec) else user_module
    )
    if observation_type == Settings.observation:
        return settings
    if settings.observation not in (observation_type, Settings.observation):
        raise ValueError(
            f"the network requires observation={observation_type!r}, got "
            f"{settings.observation!r}: omit --observation"
        )
    return replace(settings, observation=observation_type)


def restore_architecture(run: Run, state: TrainingState, league: League) -> Architecture:
    """Return the checkpoint's architecture. Raise ValueError if it or the opponents changed."""
    settings = run.settings
    fingerprints = compute_opponent_fingerprints(league, settings, state.version)
    if state.opponents not in ((), fingerprints):  # version 1 stored no fingerprints
        raise ValueError(
            f"{run.directory} was started with different opponents or another partner than "
            f"{', '.join(settings.player_names)}: pass the original --opponent and --partner, "
            f"which its settings.json names, or start a new run with --start {run.policy_path}"
        )
    architecture = create_architecture(
        run.rules, state.network, state.width, settings.observation, settings.user_module
    )
    # Compare without the module name, because the file may have moved.
    if architecture.network_name.split(":", 1)[-1] != state.network.split(":", 1)[-1]:
        raise ValueError(
            f"{run.directory} was started with network={state.network}, got "
            f"{architecture.network_name}: pass the original with --network"
        )
    return architecture
