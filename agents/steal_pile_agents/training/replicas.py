"""Data-parallel training: each further process trains a replica of process 0's learner."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import msgspec
from threadpoolctl import threadpool_limits

from steal_pile_env import Policy

from ..networks.policy import NetworkPolicy
from ..networks.serialization import create_architecture
from ..utils.imports import ImportSpec
from .checkpoints import Checkpoint
from .devices import assign_device
from .factories import create_league
from .launching import start_workers
from .league import League
from .process_group import ProcessGroup
from .run import TrainingState
from .schedule import UpdateSchedule, compile_ahead
from .settings import Settings


def start_replicas(settings: Settings, league: League) -> AbstractContextManager[ProcessGroup]:
    """Start the other local processes. They get the loaded opponents and the network's class."""
    network = settings.user_module
    if isinstance(network, ImportSpec):  # A worker cannot import this process's `__main__`.
        network = network.import_object() if network.module == "__main__" else None
    policies = {player.name: player.policy for player in league.named_players}
    return start_workers(settings.jobs, partial(train_replica, network=network, policies=policies))


def send_checkpoint(group: ProcessGroup, settings: Settings, checkpoint: Checkpoint) -> None:
    """Send all that `train_replica` needs, so that only process 0 uses the run's directory."""
    group.broadcast_bytes(msgspec.json.encode([settings.to_dict(), checkpoint.state]))
    group.broadcast_arrays(checkpoint.tensors)


def train_replica(
    group: ProcessGroup, network: object = None, policies: Mapping[str, Policy] = {}
) -> NetworkPolicy:
    """Train until process 0 stops. A class as `network`, and `policies`, replace their names."""
    header = group.broadcast_bytes()
    options, state = msgspec.json.decode(header, type=tuple[dict[str, Any], TrainingState])
    checkpoint = Checkpoint(state, group.broadcast_arrays({}))
    options["device"] = assign_device(options["device"], group.local_rank)
    if isinstance(network, type):
        options["network"] = network
    settings = Settings(**options)
    architecture = create_architecture(
        state.rules, state.network, state.width, settings.observation, settings.user_module
    )
    league = create_league(state.rules, settings, policies)
    learner = checkpoint.restore_learner(architecture, league, settings)
    compile_ahead(learner, state)
    learner.group = group
    group.wait_for_all()
    with threadpool_limits(1):
        for _ in UpdateSchedule(learner, lambda: 0, state.updates, state.steps, state.exploiters):
            pass
    return learner.snapshot_policy(trained_against=state.trained_against)
