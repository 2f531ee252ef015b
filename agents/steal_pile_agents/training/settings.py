"""The hyperparameters and budget of a training run."""

from dataclasses import dataclass, field, fields, replace
from math import ceil, inf
from pathlib import Path
from typing import Any

from steal_pile_env import Rules
from steal_pile_env.game import OBSERVATION_TYPES, REWARD_TYPES
from steal_pile_env.utils import validate_float, validate_option

from ..networks.architecture import ARCHITECTURE_NAMES, WIDTH_RANGE
from ..utils.imports import ImportSpec, format_import_name
from ..utils.parallel import count_workers
from ..utils.seeds import SEED_RANGE

__all__ = ["Settings"]

DISTILL_DEAL_COUNT, DISTILL_STEP_COUNT, DISTILL_WIDTH = 12_000, 30_000_000, 64  # of `distill`
SELF = "self"
MAX_DEFAULT_JOBS = 4  # A smaller share of a default batch would be mostly overhead.
_MAX_BATCH_ACTIVATIONS = 2**24  # batch_size * width; a gradient step then uses about 4 GB
_MAX_MOVES_PER_GAME = 52
_DEFAULT_ENV_COUNT = 1024
_DEFAULT_BATCH_SIZE = 5000
_BATCH_GROWTH_START_STEP = 12_000_000
_MAX_BATCH_GROWTH = 6
_MAX_ACCELERATOR_GROWTH = 32
_MIN_STEPS_PER_GROWTH = 5_000_000  # so that a run has at least about 140 updates


def convert_whole_float(value: Any) -> Any:
    """Return a float such as 1e6 as an int, and any other value unchanged."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _create_field(default: Any, allowed: Any = None, bounds: Any = None) -> Any:
    """Create a field restricted to `allowed` (integers or strings) or `bounds` (floats)."""
    return field(default=default, metadata={"allowed": allowed, "bounds": bounds})


@dataclass(frozen=True)
class Settings:
    """The hyperparameters and budget of a run. Each field is an option of `steal-pile train`.

    A step is a decision of the learner: a move with more than one legal action. Gamma is 1.

    Args:
        minutes: The training time in minutes. By default 1, unless `steps` is set.
        steps: The number of decisions to train on, rounded up to a complete update.
        seed: The seed for the initial weights, the decks and all action sampling.
        opponent: One or more policies to train against, by name or path; "self" is self-play.
            On the command line, repeat the option for each.
        fixed_share: The fraction of games against the named opponents, if mixed with "self".
        exploiters: The number of best responses to train and add to the opponent pool, up to 10.
            Each uses 3% of the budget.
        start: The name or path of a trained network, or "champion", whose architecture and
            weights initialize the run.
        network: "ranks", "mlp", or a torch module as a class or "module:Class:key=value".
        width: The hidden layer width of "ranks" or "mlp", from 8 to 512.
        reward: The reward type, "win" or "cards".
        learning_rate: The initial learning rate, annealed linearly to 0.
        entropy: The initial entropy coefficient. By default 0.25 for two players, and otherwise
            0.1 / (players - 1).
        gae_lambda: The lambda of generalized advantage estimation.
        envs: The number of games per update. By default 1,024, and it grows as `batch_size` does.
        batch_size: The minibatch size in moves. By default 5,000. Unless it or `envs` is set,
            both grow in proportion to the step count from 12 million steps, up to sixfold.
            On an accelerator they are instead up to 32 times as large for each process.
        epochs: The number of passes over each update's rollouts.
        device: The torch device, such as "cuda", on which the games and the updates run.
        threads: The number of torch threads. The trained weights depend on it.
        observation: The observation type: "summary", "visible" or "history".
        pool_share: The fraction of self-play games against snapshots and exploiters. By default
            0.5 with `exploiters`, and otherwise 0.
        entropy_fall: The factor by which the entropy coefficient decays over the run.
        optimizer: "muon" (Muon for weight matrices and Adam for the rest) or "adam".
        keep: Whether to save the policy at each evaluation, in `policies/`.
        temperature: The softmax temperature of the saved policy. By default, for two players,
            1 up to 40 cards and 0.2 above; for more players, 0.1.
        algorithm: "self-play-ppo", or "maskable-ppo" for sb3-contrib's MaskablePPO.
        clip_range: PPO's bound on the change of an action's probability ratio.
        vf_coef: The coefficient of the value loss.
        compile: Whether "self-play-ppo" uses `torch.compile`: "on", "off", or "auto" for CUDA only.
        partner: A fixed policy, by name or path, that plays the other seat of the learner's team.
            By default, the learner plays both.
        jobs: The number of processes that share each update's games and minibatches, or -1 for one
            per core. The trained weights depend on it. By default 1 in Python.

    Raises:
        ValueError: If a value is invalid, both `minutes` and `steps` are set, `exploiters` is set
            without an opponent pool, or the minibatch size times `width` exceeds 2**24.
    """

    minutes: float | None = _create_field(None, bounds=(1e-3, 1e6))
    steps: int | None = _create_field(None, range(1, 10**13 + 1))
    seed: int = _create_field(0, SEED_RANGE)
    opponent: tuple[str, ...] = (SELF,)
    fixed_share: float = _create_field(0.2, bounds=(0, 1))
    exploiters: int = _create_field(0, range(11))
    start: str | None = None
    network: str | type = "ranks"
    width: int = _create_field(32, WIDTH_RANGE)
    reward: str = _create_field("win", REWARD_TYPES)
    learning_rate: float = _create_field(8e-3, bounds=(1e-9, 1))
    entropy: float | None = _create_field(None, bounds=(0, 10))
    gae_lambda: float = _create_field(0.35, bounds=(0, 1))
    envs: int | None = _create_field(None, range(1, 262_145))
    batch_size: int | None = _create_field(None, range(2, 262_145))
    epochs: int = _create_field(1, range(1, 101))
    device: str = "cpu"
    threads: int = _create_field(1, range(1, 257))
    observation: str = _create_field("summary", OBSERVATION_TYPES)
    pool_share: float | None = _create_field(None, bounds=(0, 1))
    entropy_fall: float = _create_field(5, bounds=(1, 1000))
    optimizer: str = _create_field("muon", ("muon", "adam"))
    keep: bool = False
    temperature: float | None = _create_field(None, bounds=(1e-3, 100))
    algorithm: str = _create_field("self-play-ppo", ("self-play-ppo", "maskable-ppo"))
    clip_range: float = _create_field(0.2, bounds=(1e-3, 1))
    # With a low lambda the advantages depend on the values, so those get most of the shared layers.
    vf_coef: float = _create_field(3.0, bounds=(0, 100))
    compile: str = _create_field("auto", ("auto", "on", "off"))
    partner: str | None = None
    jobs: int = _create_field(1, range(1, 257))

    def __post_init__(self) -> None:
        if self.jobs == -1:
            self._set_field("jobs", count_workers(-1))
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            allowed, bounds = setting.metadata.get("allowed"), setting.metadata.get("bounds")
            if value is None and setting.default is None:
                continue
            if name == "steps":
                value = convert_whole_float(value)
            if allowed:
                self._set_field(name, validate_option(name, value, allowed))
            if bounds:
                self._set_field(name, validate_float(name, value, *bounds))
        self._set_field("opponent", _validate_opponents(self.opponent))
        for name in "start", "partner":
            if (value := getattr(self, name)) is not None:
                self._set_field(name, _validate_policy_name(name, value))
        self._set_field("network", _validate_network(self.network))
        self._set_field("device", str(self.device))
        if self.keep not in (True, False):
            raise ValueError(f"keep must be true or false, got {self.keep!r}")
        self._set_field("keep", bool(self.keep))
        self._check_consistency()

    def _set_field(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_consistency(self) -> None:
        if self.minutes and self.steps:
            raise ValueError(
                f"pass minutes or steps, not both; got minutes={self.minutes}, steps={self.steps}"
            )
        if self.exploiters and not (SELF in self.opponent and self.pool_fraction):
            raise ValueError(
                f"exploiters={self.exploiters} requires 'self' in opponent and pool_share > 0, got "
                f"opponent={self.opponent}, pool_share={self.pool_fraction}"
            )
        if self.jobs > 1 and self.algorithm == "maskable-ppo":
            raise ValueError(
                f"algorithm='maskable-ppo' runs in one process, got jobs={self.jobs}: omit jobs"
            )
        num_games, batch_size = self.get_batch_sizes(_MAX_BATCH_GROWTH * _BATCH_GROWTH_START_STEP)
        max_batch_size = min(batch_size, num_games * _MAX_MOVES_PER_GAME)
        if max_batch_size * self.width > _MAX_BATCH_ACTIVATIONS:
            raise ValueError(
                f"batch_size * width must be at most {_MAX_BATCH_ACTIVATIONS:,} (about 4 GB), got "
                f"{batch_size:,} * {self.width}: reduce batch_size to "
                f"{_MAX_BATCH_ACTIVATIONS // self.width:,}"
            )

    @property
    def pool_fraction(self) -> float:
        """`pool_share`, or its default if it is None."""
        return 0.5 * bool(self.exploiters) if self.pool_share is None else self.pool_share

    @property
    def uses_cpu(self) -> bool:
        return self.device.strip().lower().partition(":")[0] == "cpu"

    @property
    def player_names(self) -> tuple[str, ...]:
        """The opponents, and then any partner."""
        return *self.opponent, *filter(None, [self.partner])

    @property
    def user_module(self) -> ImportSpec | type | None:
        """The class or import spec of a user-defined `network`, or None for a built-in one."""
        return ImportSpec.parse(self.network) if isinstance(self.network, str) else self.network

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON-serializable values."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        if isinstance(self.network, type):
            values["network"] = format_import_name(self.network)
        return values

    def resolve_defaults(self, rules: Rules) -> Settings:
        """Return a copy with the defaults of `entropy` and `temperature` for `rules` filled in.

        A mixed strategy conceals the hand, which matters most with two players. It costs a little
        on every move, so the default temperature is lower for the full deck.
        """
        defaults: dict[str, Any] = {"entropy": 0.1 / (rules.num_players - 1), "temperature": 0.1}
        if rules.num_players == 2:
            defaults = {"entropy": 0.25, "temperature": 1 if rules.num_cards <= 40 else 0.2}
        return replace(self, **{k: v for k, v in defaults.items() if getattr(self, k) is None})

    def get_batch_sizes(self, global_step: int, uses_host: bool = False) -> tuple[int, int]:
        """Return one process's games per update and minibatch size, after `global_step` decisions.

        The defaults grow, because the gradient's signal-to-noise ratio falls late in training.
        `uses_host` is whether some opponent cannot run on an accelerator.
        """
        growth = min(max(global_step / _BATCH_GROWTH_START_STEP, 1), _MAX_BATCH_GROWTH)
        if not self.uses_cpu:
            growth = self._get_accelerator_growth(uses_host)
        if self.envs or self.batch_size or self.algorithm == "maskable-ppo":
            growth = 1
        num_games = self.envs or int(_DEFAULT_ENV_COUNT * growth)
        batch_size = self.batch_size or int(_DEFAULT_BATCH_SIZE * growth)
        return ceil(num_games / self.jobs), max(2, batch_size // self.jobs)

    def _get_accelerator_growth(self, uses_host: bool) -> float:
        """Return a constant factor, so that the shapes are compiled once."""
        limits = (  # for all processes together
            # An opponent on the host is slow, and a user's network may need much more memory.
            self.jobs * (4 if uses_host or self.user_module else _MAX_ACCELERATOR_GROWTH),
            self.jobs * (_MAX_BATCH_ACTIVATIONS // (_DEFAULT_BATCH_SIZE * self.width)),
            self.steps // _MIN_STEPS_PER_GROWTH if self.steps else inf,
        )
        return max(1, min(limits))

    def compute_progress(self, global_step: int, elapsed_seconds: float) -> float:
        """Return the fraction of the budget that has been used, from 0 to 1."""
        if self.steps:
            return min(1.0, global_step / self.steps)
        return min(1.0, elapsed_seconds / (60 * (self.minutes or 1)))


def _validate_policy_name(setting_name: str, value: object) -> str:
    if isinstance(value, Path):  # the "./" prevents a match with a built-in policy's name
        return str(value) if len(value.parts) > 1 else f"./{value}"
    if not isinstance(value, str):
        raise ValueError(
            f"{setting_name} must be a string or a path, so that a resumed run can reload it, got "
            f"{value!r}: pass a built-in name, a path, or module:attribute, such as "
            "'__main__:policy'"
        )
    return str(value)


def _validate_opponents(value: object) -> tuple[str, ...]:
    """Return the unique opponent names in `value`, which is one name or a sequence of names."""
    opponents = value if isinstance(value, list | tuple) else [value]
    names = [_validate_policy_name("opponent", opponent) for opponent in opponents]
    names = [SELF if name.strip().lower().removesuffix(":") == SELF else name for name in names]
    return tuple(dict.fromkeys(names or [SELF]))


def _validate_network(value: object) -> str | type:
    if isinstance(value, type) or (isinstance(value, str) and ImportSpec.parse(value)):
        return value
    if isinstance(value, str) and value.strip().lower() in ARCHITECTURE_NAMES:
        return value.strip().lower()
    raise ValueError(f"network must be 'ranks', 'mlp', module:Class or a class, got {value!r}")
