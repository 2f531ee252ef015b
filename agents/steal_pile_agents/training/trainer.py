"""The training loop, with its checkpoints, evaluations, logs and callback."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import numpy as np
from msgspec import structs
from threadpoolctl import threadpool_limits

from steal_pile_env.utils import require_extra

from ..networks.policy import NetworkPolicy
from ..networks.serialization import check_weights, save_policy
from ..policies.logits import InvalidLogitsError
from ..tournament.match import Entrant
from ..utils.torchrun import get_torchrun_size
from .evaluation import CurveEvaluator, select_best_policy
from .learning_curve import CurvePoint, get_due_steps, plot_learning_curve
from .run import CHECKPOINT_VERSION, Run, TrainingState
from .settings import SELF

with require_extra("train"):
    from torch.utils.tensorboard import SummaryWriter

    from . import factories
    from .checkpoints import Checkpoint, get_opponent_weights
    from .launching import join_torchrun
    from .process_group import ProcessGroup
    from .replicas import send_checkpoint, start_replicas, train_replica
    from .schedule import UpdateSchedule, compile_ahead

__all__ = ["TrainingUpdate", "train"]

_SAVE_INTERVAL_BOUNDS = 3, 30  # seconds; within them, the interval is 1/20 of the elapsed time


@dataclass(frozen=True)
class TrainingUpdate:
    """What the callback of `train` receives after each update."""

    updates: int
    steps: int  # decisions trained on
    seconds: float  # of training, without compilation and evaluation
    progress: float  # the fraction of the budget that is used
    losses: dict[str, float]  # of this update, as under `train/` in TensorBoard
    is_exploiter: bool  # whether `losses` are an exploiter's, and not the learner's
    evaluation: CurvePoint  # the latest, with `steps`, `win_share`, `low` and `high`
    has_new_evaluation: bool
    policy: NetworkPolicy  # a copy of the learner's current weights


def train(
    run: Run,
    callback: Callable[[TrainingUpdate], bool | None] | None = None,
    *,
    on_status: Callable[[str], None] = lambda text: None,
) -> NetworkPolicy:
    """Train with PPO until the budget of `run` is used, and save the results in its directory.

    Any exception during training, including KeyboardInterrupt, saves a checkpoint and propagates.
    If the network has diverged, the previous checkpoint is kept instead.

    Args:
        run: The result of `Run.new` or `Run.resume`.
        callback: Called after each update. If it returns a false value other than None, training
            stops and is saved, and `Run.resume` can continue it. Only process 0 calls it.
        on_status: Called before the first update, with the name of each slow stage of start-up.

    Returns:
        The policy saved at `run.policy_path`: the final network, unless a snapshot in the opponent
        pool is significantly better. The other processes of `torchrun` return the final network.

    Raises:
        ValueError: If every move is forced under `run.rules`, the network, opponents or device are
            invalid, the checkpoint is corrupt or does not match them, or the loss is not finite.
        TypeError: If `callback` is not callable.
        FileExistsError: If another run is using the directory, or a new run's is not empty.
        FileNotFoundError: If a resumed run has a policy file but no checkpoint.
        ChildProcessError: If another process of the run fails or is killed.
        EntrantError: If an opponent raises an exception.
        IllegalActionError: If an opponent returns an illegal action.
    """
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of a TrainingUpdate, got {callback!r}")
    if run.rules.hand_size == 1 or run.rules.moves_per_player == 1:
        raise ValueError(
            "training requires hands of at least 2 cards, but every move is forced with "
            f"hand_size={run.rules.hand_size} and {run.rules.moves_per_player} move(s) per player: "
            "increase hand_size or num_ranks"
        )
    with ExitStack() as stack:
        is_torchrun = run.settings.jobs > 1 and get_torchrun_size(run.settings.jobs)
        group = stack.enter_context(join_torchrun()) if is_torchrun else None
        if group and group.rank:
            return train_replica(group, run.settings.network, run.policies)
        stack.enter_context(run.lock_directory())
        stack.enter_context(threadpool_limits(1))
        trainer = _Trainer(run)
        if not group and run.settings.jobs > 1 and trainer.compute_progress() < 1:
            on_status("starting the processes")
            group = stack.enter_context(start_replicas(trainer.settings, trainer.league))
        return trainer.train(group or ProcessGroup(), callback or (lambda update: None), on_status)


class _Trainer:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.rules = run.rules
        self.settings = run.settings
        self.league = factories.create_league(self.rules, self.settings, run.policies)
        self.evaluator = CurveEvaluator(self.rules, self.settings, self.league)
        fingerprints = factories.compute_opponent_fingerprints(
            self.league, self.settings, CHECKPOINT_VERSION
        )
        is_restorable = run.is_resumed and (
            run.checkpoint_path.exists() or run.policy_path.exists()
        )
        state = self._restore_state() if is_restorable else self._init_state()
        self._commit_state(
            structs.replace(state, version=CHECKPOINT_VERSION, opponents=fingerprints)
        )

    def train(
        self,
        group: ProcessGroup,
        callback: Callable[[TrainingUpdate], bool | None],
        on_status: Callable[[str], None],
    ) -> NetworkPolicy:
        self.run.save_settings()
        send_checkpoint(group, self.settings, self._checkpoint[0])
        compile_ahead(self.learner, self.state, lambda name: on_status(f"compiling {name}"))
        self.learner.group = group
        writer: Any = SummaryWriter(
            str(self.run.directory / "tensorboard"), purge_step=self.state.steps + 1
        )
        try:
            self._run_updates(writer, callback)
        except InvalidLogitsError:  # do not overwrite the last checkpoint with diverged weights
            raise
        except BaseException:
            self._save_outputs(writer, include_plot=True)
            raise
        else:
            self._save_outputs(writer, include_plot=True)
        finally:
            writer.close()
        policy = self._select_final_policy()
        save_policy(self.run.policy_path, policy)
        return policy

    def _init_state(self) -> TrainingState:
        policy, self.settings = factories.create_initial_policy(self.rules, self.settings)
        self.run = replace(self.run, settings=self.settings)
        self.learner = factories.create_learner(policy, self.league, self.settings)
        trained_against = factories.list_training_opponents(policy, self.settings)
        architecture = policy.architecture
        return TrainingState(
            self.rules, architecture.network_name, architecture.width, trained_against
        )

    def _restore_state(self) -> TrainingState:
        checkpoint = Checkpoint(*self.run.load_checkpoint())
        architecture = factories.restore_architecture(self.run, checkpoint.state, self.league)
        check_weights(self.run.checkpoint_path, architecture, checkpoint.get_group("learner"))
        self.learner = checkpoint.restore_learner(architecture, self.league, self.settings)
        return checkpoint.state

    def _commit_state(self, state: TrainingState) -> None:
        """Set `self.state`, and copy a consistent checkpoint in case an update is interrupted."""
        checkpoint = Checkpoint.from_learner(self.learner, state)
        policy = self.learner.snapshot_policy(trained_against=state.trained_against)
        self.state, self._checkpoint = checkpoint.state, (checkpoint, policy)

    def _save_outputs(self, writer: Any, include_plot: bool = False) -> None:
        (state, tensors), policy = self._checkpoint
        self.run.save_checkpoint(state, tensors)
        save_policy(self.run.policy_path, policy)
        interval = float(np.clip(self.state.seconds / 20, *_SAVE_INTERVAL_BOUNDS))
        self._next_save_seconds = self.state.seconds + interval
        writer.flush()
        if include_plot and state.curve:
            plot_learning_curve(self.run.directory / "curve.png", state.curve, self.rules)

    def compute_progress(self) -> float:
        return self.settings.compute_progress(self.state.steps, self.state.seconds)

    def _run_updates(self, writer: Any, callback: Callable[[TrainingUpdate], bool | None]) -> None:
        state = self.state
        schedule = UpdateSchedule(
            self.learner, self.compute_progress, state.updates, state.steps, state.exploiters
        )
        self.learner.group.wait_for_all()
        self._start_time = monotonic() - state.seconds
        self._evaluate_if_due(writer)
        self._save_outputs(writer)
        for losses, is_exploiter in schedule:
            previous = self.state
            self._read_counters(schedule)
            if not is_exploiter:
                self._commit_state(self.state)
                self._evaluate_if_due(writer)
            state = self.state
            for name, value in losses.items():
                writer.add_scalar(
                    f"{'exploiter' if is_exploiter else 'train'}/{name}", value, state.steps
                )
            rate = (state.steps - previous.steps) / (state.seconds - previous.seconds)
            writer.add_scalar("time/steps_per_second", rate, state.steps)
            if state.seconds >= self._next_save_seconds:
                self._save_outputs(writer)
            policy = self._checkpoint[1]
            update = TrainingUpdate(
                state.updates,
                state.steps,
                state.seconds,
                self.compute_progress(),
                losses,
                is_exploiter,
                state.curve[-1],
                has_new_evaluation=len(state.curve) > len(previous.curve),
                policy=replace(policy, weights=deepcopy(policy.weights)),
            )
            if (result := callback(update)) is not None and not result:
                schedule.stop()
                return
        self._commit_state(structs.replace(self.state, exploiters=schedule.exploiters))
        self._evaluate_if_due(writer)  # if the budget ended with an exploiter

    def _read_counters(self, schedule: UpdateSchedule) -> None:
        self.state = structs.replace(
            self.state,
            updates=schedule.updates,
            steps=schedule.steps,
            exploiters=schedule.exploiters,
            seconds=monotonic() - self._start_time,
        )

    def _evaluate_if_due(self, writer: Any) -> None:
        """Extend the learning curve. Evaluation has separate seeds and does not affect weights."""
        (state, _), policy = self._checkpoint
        last_evaluated_step = state.curve[-1].steps if state.curve else -1
        due_steps = get_due_steps(last_evaluated_step, state.steps, self.settings.steps)
        if not due_steps:
            return
        evaluation_start = monotonic()
        point = self.evaluator.evaluate(policy, state)
        self._start_time += monotonic() - evaluation_start  # The budget is for training alone.
        writer.add_scalar("eval/win_share", point.win_share, state.steps)
        if point.champion_win_share is not None:
            writer.add_scalar("eval/champion_win_share", point.champion_win_share, state.steps)
        if self.settings.keep:
            for step in due_steps:
                save_policy(self.run.get_policy_path(step), policy)
        points = (structs.replace(point, steps=step) for step in due_steps)
        self._commit_state(structs.replace(state, curve=(*state.curve, *points)))

    def _select_final_policy(self) -> NetworkPolicy:
        """Return the latest policy, unless one of every fourth snapshot is significantly better."""
        _, latest_policy = self._checkpoint
        snapshots = [member for member in self.league.pool if member.name.startswith("snapshot")]
        candidates = [latest_policy]
        candidates += [
            replace(latest_policy, weights=get_opponent_weights(snapshot))
            for snapshot in snapshots[::-4]
        ]
        weighted_opponents: list[tuple[Entrant, float]] = [((SELF, latest_policy), 1.0)]
        weighted_opponents += [
            (opponent.entrant, self.settings.fixed_share)
            for opponent in self.league.fixed_opponents
        ]
        num_decks = int(np.clip(self.state.steps // 2000, 30, 20_000))
        return select_best_policy(
            candidates, weighted_opponents, num_decks, self.settings.seed, self.evaluator.partner
        )
