"""A training run's directory: its settings, checkpoint and output files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from shlex import quote
from typing import Any

import msgspec
from msgspec.structs import astuple

from steal_pile_env import Policy, Rules
from steal_pile_env.game import ENVIRONMENT_VERSION, validate_rules
from steal_pile_env.utils import (
    CorruptFileError,
    decode_versioned,
    format_json,
    read_text,
    report_corruption,
    write_atomically,
)

from ..loading.loader import POLICY_FILE_NAME
from ..networks.architecture import Weights
from ..networks.serialization import check_trained_rules, read_tensors, write_tensors
from ..utils.flags import format_rule_flags
from ..utils.imports import contains_import_spec
from ..utils.locking import ANY_FILE, check_no_outputs, lock_output_directory
from ..utils.outputs import format_csv
from .learning_curve import CurvePoint
from .settings import Settings

__all__ = ["Run"]

SETTINGS_VERSION = 4  # adds partner and jobs
CHECKPOINT_VERSION = 3  # since version 3, a fingerprint covers all of an opponent's settings
RUNS_DIRECTORY = Path("runs")
_RESUME_REMEDY = "add --resume to continue that run, or pass a new or empty directory as --out"
_SETTING_NAMES = {setting.name for setting in fields(Settings)}
_OVERRIDABLE_SETTINGS = "minutes", "steps", "device", "compile", "threads", "jobs", "keep"
_VERSION_1_DEFAULTS = {
    "pool_share": 0.5,
    "entropy_fall": 1,
    "optimizer": "adam",
    "temperature": 0.1,
}


class _SettingsFile(msgspec.Struct, tag_field="format", tag="steal-pile-run"):
    version: int
    rules: Rules
    settings: dict[str, Any]


class TrainingState(msgspec.Struct, frozen=True, tag_field="format", tag="steal-pile-checkpoint"):
    """A run's state between two updates, excluding tensors. It is the checkpoint's header."""

    rules: Rules
    network: str
    width: int
    trained_against: tuple[str, ...]
    version: int = CHECKPOINT_VERSION
    environment_version: int = ENVIRONMENT_VERSION
    updates: int = 0
    steps: int = 0  # decisions trained on, excluding forced moves
    seconds: float = 0.0
    exploiters: int = 0  # the number trained so far
    fixed: tuple[float, ...] = ()  # the learner's win share against each fixed opponent
    pool: tuple[tuple[str, float], ...] = ()  # (opponent name, the learner's win share)
    curve: tuple[CurvePoint, ...] = ()
    opponents: tuple[str, ...] = ()  # fingerprints of `Settings.player_names`, since version 2


@dataclass(frozen=True)
class Run:
    """A training run, to pass to `train`. Create it with `Run.new` or `Run.resume`."""

    directory: Path
    rules: Rules
    settings: Settings
    is_resumed: bool = False
    policies: Mapping[str, Policy] = field(default_factory=dict)  # opponents that need no loading

    @classmethod
    def new(cls, directory: Path | str | None, rules: Rules, settings: Settings) -> Run:
        """Create a run. Nothing is written until `train` is called.

        Args:
            directory: The output directory, which must be empty or not exist. None selects a new
                timestamped directory under `runs/`.
            rules: The rules to train under.
            settings: The hyperparameters and the budget.

        Returns:
            The run. Its settings have the defaults that depend on `rules` filled in.

        Raises:
            FileExistsError: If `directory` is not empty.
            TypeError: If `rules` is not a `Rules`.
        """
        # The random suffix separates runs that start in the same second.
        default_name = f"{datetime.now():%Y-%m-%d-%H%M%S}-{token_hex(2)}"
        rules = validate_rules(rules)
        # Store the resolved values, because a later release may change the defaults.
        settings = settings.resolve_defaults(rules)
        run = cls(Path(directory or RUNS_DIRECTORY / default_name), rules, settings)
        check_no_outputs(run.directory, ANY_FILE, _RESUME_REMEDY)
        return run

    @classmethod
    def resume(cls, directory: Path | str | None, **overrides: Any) -> Run:
        """Load an existing run, which `train` continues from its last checkpoint.

        Args:
            directory: The run's directory. None selects the latest run under `runs/`.
            **overrides: `Settings` fields or rule options. Only `minutes`, `steps`, `device`,
                `compile`, `threads`, `jobs` and `keep` can change. A new budget is the run's total.
                If the run's `network`, `opponent` or `partner` is user code, pass it again, because
                a stored name is never imported. Their files may have moved.

        Returns:
            The run, with `overrides` applied to its stored settings.

        Raises:
            FileNotFoundError: If there is no run to resume.
            ValueError: If `settings.json` is corrupt, an override is invalid or changes any other
                value, or the run's user code is missing from `overrides`.
        """
        latest_path = max(
            RUNS_DIRECTORY.glob("*/settings.json"),
            key=lambda path: path.stat().st_mtime,
            default=None,
        )
        path = Path(directory) / "settings.json" if directory else latest_path
        if not (path and path.is_file()):
            raise FileNotFoundError(
                f"no run to resume in {directory or RUNS_DIRECTORY}: omit --resume to start one"
            )
        remedy = f"restore it, or start a new run with --start {path.parent} and its rule options"
        with report_corruption(remedy):
            file = decode_versioned(path, read_text(path, 100_000), _SettingsFile, SETTINGS_VERSION)
            stored_settings = _parse_stored_settings(path, file)
        setting_overrides = {k: v for k, v in overrides.items() if k in _SETTING_NAMES}
        rule_overrides = {k: v for k, v in overrides.items() if k not in _SETTING_NAMES}
        rules = file.rules.replace_options(**rule_overrides)
        cleared_budget: dict[str, Any] = {"minutes": None, "steps": None}
        has_new_budget = bool(setting_overrides.keys() & cleared_budget)
        settings = replace(
            stored_settings, **(cleared_budget if has_new_budget else {}) | setting_overrides
        )
        _check_imports_confirmed(path.parent, stored_settings, setting_overrides)
        # `restore_architecture` compares these by content, so their files may have moved.
        deferred_names = ["opponent", "partner"] if file.version > 1 else []
        if stored_settings.user_module:
            deferred_names.append("network")
        stored_values = asdict(file.rules) | stored_settings.to_dict()
        new_values = asdict(rules) | settings.to_dict()
        for name, value in stored_values.items():
            if value != new_values[name] and name not in (*_OVERRIDABLE_SETTINGS, *deferred_names):
                raise ValueError(
                    f"{path.parent} was started with {name}={value}, got {new_values[name]}: "
                    "omit that option, or start a new run"
                )
        return cls(path.parent, rules, settings, is_resumed=True)

    @property
    def policy_path(self) -> Path:
        return self.directory / POLICY_FILE_NAME

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / "checkpoint.safetensors"

    def get_policy_path(self, step: int) -> Path:
        """Return where `Settings.keep` saves the policy evaluated at `step`."""
        return self.directory / "policies" / f"{step}.safetensors"

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Lock the directory against other trainers, and delete a killed run's temporary files."""
        with lock_output_directory(self.directory):
            if not self.is_resumed:
                check_no_outputs(self.directory, ANY_FILE, _RESUME_REMEDY)
            for temporary_path in self.directory.rglob(".*.draft"):
                temporary_path.unlink()
            yield

    def save_settings(self) -> None:
        file = _SettingsFile(SETTINGS_VERSION, self.rules, self.settings.to_dict())
        write_atomically(self.directory / "settings.json", format_json(file))

    def save_checkpoint(self, state: TrainingState, tensors: Weights) -> None:
        write_tensors(self.checkpoint_path, state, tensors)
        if state.curve:
            text = format_csv(CurvePoint.__struct_fields__, map(astuple, state.curve))
            write_atomically(self.directory / "progress.csv", text)

    def load_checkpoint(self) -> tuple[TrainingState, Weights]:
        flags = f"--start {quote(str(self.policy_path))} {format_rule_flags(self.rules)}"
        remedy = f"restore it, or start a new run with {flags.strip()}"
        if not self.checkpoint_path.exists():
            raise FileNotFoundError(f"{self.checkpoint_path} does not exist: {remedy}")
        with report_corruption(remedy):
            state, tensors = read_tensors(self.checkpoint_path, TrainingState, CHECKPOINT_VERSION)
        check_trained_rules(
            self.checkpoint_path, state.rules, state.environment_version, self.rules
        )
        return state, tensors


def _parse_stored_settings(path: Path, file: _SettingsFile) -> Settings:
    defaults: dict[str, Any] = _VERSION_1_DEFAULTS if file.version == 1 else {}
    try:
        return Settings(**defaults | file.settings)
    except (TypeError, ValueError) as error:
        raise CorruptFileError(f"{path} is corrupt ({error})") from None


def _check_imports_confirmed(
    directory: Path, stored_settings: Settings, overrides: dict[str, Any]
) -> None:
    """Raise ValueError unless each setting that imports user code is also in `overrides`.

    Only the caller may choose code to import, never a run's files.
    """
    names_by_setting: dict[str, Sequence[object]] = {
        "network": [stored_settings.network],
        "opponent": stored_settings.opponent,
        "partner": [stored_settings.partner],
    }
    if not (directory / POLICY_FILE_NAME).exists():  # `start` is loaded only until the first save
        names_by_setting["start"] = [stored_settings.start]
    missing_flags = [
        f"--{setting} {quote(str(name))}"
        for setting, names in names_by_setting.items()
        if setting not in overrides and any(contains_import_spec(str(name)) for name in names)
        for name in names
    ]
    if missing_flags:
        raise ValueError(
            f"{directory} imports user code: if you trust it, add {' '.join(missing_flags)}"
        )
