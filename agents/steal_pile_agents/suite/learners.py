"""Resolve a learner argument to the built-in trainer or to a user-defined function."""

import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, fields
from functools import partial
from hashlib import sha256
from inspect import getfile, isroutine
from pathlib import Path
from typing import Any

from steal_pile_env import Policy
from steal_pile_env.utils import require_extra

from ..training.config import find_setting_name
from ..training.settings import Settings
from ..utils.imports import ImportSpec, check_source_unchanged
from ..utils.kwargs import convert_kwargs, parse_kwargs
from .trial import Trial

type LearnFunction = Callable[..., Policy | None]
_TRIAL_SETTINGS = "minutes", "steps", "seed", "observation", "keep", "jobs"  # the suite's choice


def run_trainer(trial: Trial, **options: Any) -> None:
    """Run the algorithm of `steal-pile train` on `trial`. `options` are fields of `Settings`."""
    with require_extra("train"):
        from ..training import factories
        from ..training.schedule import UpdateSchedule

    settings = Settings(
        steps=trial.budget, seed=trial.seed, observation=trial.observation, **options
    )
    initial_policy, settings = factories.create_initial_policy(trial.rules, settings)
    league = factories.create_league(trial.rules, settings)
    for policy in initial_policy, *(opponent.policy for opponent in league.named_players):
        trial.check_not_held_out(policy)
    learner = factories.create_learner(initial_policy, league, settings, trial.add_decisions)
    trained_against = factories.list_training_opponents(initial_policy, settings)
    trial.submit(learner.snapshot_policy(trained_against=trained_against))
    for _ in UpdateSchedule(learner, lambda: trial.decisions / trial.budget):
        trial.submit(learner.snapshot_policy(trained_against=trained_against))


def _parse_trainer_settings(text: str) -> dict[str, Any]:
    """Parse and validate the `key=value,...` after `trainer:`."""
    names, texts = [field.name for field in fields(Settings)], {}
    for key, value in parse_kwargs(text, lambda key: key.replace("-", "_") in names).items():
        if not value:
            raise ValueError(
                f"trainer takes key=value, got {key!r}: join opponents with +, as in "
                "opponent=self+greedy"
            )
        if key in _TRIAL_SETTINGS:
            raise ValueError(
                f"trainer cannot set {key}: the suite sets the budget, seed, observation and "
                "processes, and saves only the final policy"
            )
        name = find_setting_name(key, [x for x in names if x not in _TRIAL_SETTINGS], "trainer")
        if name in texts:
            raise ValueError(f"trainer sets {name} twice: remove one")
        texts[name] = value
    options = convert_kwargs("trainer", Settings, texts)
    if "opponent" in options:
        options["opponent"] = tuple(name.strip() for name in options["opponent"].split("+"))
    Settings(**options)
    return options


@dataclass(frozen=True)
class LearnerSpec:
    """A picklable reference to a learn function, with its keyword arguments."""

    name: str
    target: ImportSpec | LearnFunction
    kwargs: dict[str, Any]

    @classmethod
    def from_learner(cls, learner: str | LearnFunction) -> LearnerSpec:
        """Create a spec from a callable, from "trainer", or from an import string."""
        if callable(learner):
            check_source_unchanged(function := getattr(learner, "func", learner))
            name = getattr(function, "__name__", type(learner).__name__)
            return cls(name, learner, {})
        name = str(learner).strip()
        prefix, _, suffix = name.partition(":")
        prefix = prefix.strip()
        if prefix.lower() == "trainer":
            return cls(name, run_trainer, _parse_trainer_settings(suffix))
        if prefix.endswith(".py") and not Path(prefix).expanduser().is_file():
            raise FileNotFoundError(f"learner file {prefix} does not exist: check the path")
        import_spec = ImportSpec.parse(name)
        if not (import_spec and callable(function := import_spec.import_object())):
            raise ValueError(
                f"learner must be 'trainer' or a function such as mine.py:learn, got {name!r}"
            )
        kwargs = convert_kwargs(str(import_spec), function, parse_kwargs(import_spec.kwargs_text))
        name = f"{import_spec}:{import_spec.kwargs_text}".removesuffix(":")
        return cls(name, import_spec, kwargs)

    @property
    def description(self) -> str:
        """The value of `Result.learner`: `name`, followed by the bound arguments of a `partial`."""
        if not isinstance(self.target, partial):
            return self.name
        keywords = (f"{key}={value!r}" for key, value in self.target.keywords.items())
        arguments = ",".join([*map(repr, self.target.args), *keywords])
        return f"{self.name}:{re.sub(r' at 0x\w+', '', arguments)[:1000]}"

    def hash_file(self) -> str:
        """Return the SHA-256 of the file that defines the learner, or "" if there is none."""
        if isinstance(self.target, ImportSpec):
            return sha256(self.target.read_source()).hexdigest()
        function = getattr(self.target, "func", self.target)
        with suppress(OSError, TypeError):  # defined in a notebook or an interactive session
            path = getfile(function if isroutine(function) else type(function))
            return sha256(Path(path).read_bytes()).hexdigest()
        return ""

    def load_function(self) -> LearnFunction:
        function: LearnFunction = (
            self.target.import_object() if isinstance(self.target, ImportSpec) else self.target
        )
        return function

    def enter_import_context(self) -> Any:
        """Return a context manager in which the learner can import from its own directory."""
        if isinstance(self.target, ImportSpec):
            return self.target.enter_import_context()
        return nullcontext()
