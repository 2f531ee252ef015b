"""Shared command-line options, including those generated from `Rules` and `Settings`."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, fields
from functools import wraps
from inspect import Parameter, Signature, getdoc, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from steal_pile_env import Rules
from steal_pile_env.utils import require_extra, validate_option

from ..utils.flags import format_flag

SeedOption = Annotated[
    int, typer.Option(min=0, help="Random seed. The same seed reproduces the result.")
]
JobsOption = Annotated[int, typer.Option(help="Number of worker processes; -1 uses one per core.")]
POLICIES_ARGUMENT = typer.Argument(
    help="Policies, each a built-in name, a run directory, a policy.safetensors file "
    "or module:attribute."
)
SolutionOption = Annotated[
    Path | None,
    typer.Option(help="The output of steal-pile solve, for rules without a bundled solution."),
]
BackendOption = Annotated[
    str,
    typer.Option(
        metavar="local|ray",
        callback=lambda value: validate_option("backend", value, ("local", "ray")),
        help="Backend that runs the worker processes.",
    ),
]


def use_backend(backend: str) -> Any:
    """Return a context in which joblib runs its workers on `backend`."""
    from joblib import parallel_config

    if backend == "local":
        return parallel_config("loky")
    with require_extra("ray"):
        from ray.util.joblib import register_ray
    register_ray()
    return parallel_config("ray")


def add_dataclass_options[Command: Callable[..., None]](
    *classes: Any, exclude: Iterable[str] = (), defaults: Mapping[str, Any] = {}
) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's `**options` with one option per field.

    An option that the user omits is None. `defaults` overrides the defaults shown by `--help`.
    """

    def add_options(command: Command) -> Command:
        declared = signature(command).parameters
        parameters = [declared[name] for name in declared if name not in ("options", "rules")]
        parameters += [
            _create_option_parameter(cls, field, defaults)
            for cls in classes
            for field in fields(cls)
            if field.name not in exclude
        ]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return command

    return add_options


def add_rule_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `rules` with one option per field of `Rules`."""

    @add_dataclass_options(Rules)
    @wraps(command)
    def run_command(**options: Any) -> None:
        rule_options = {field.name: options.pop(field.name) for field in fields(Rules)}
        command(Rules(**get_explicit_options(rule_options)), **options)

    return run_command


def _create_option_parameter(cls: Any, field: Field[Any], defaults: Mapping[str, Any]) -> Parameter:
    """Return the option for `field`. Its help is its entry under `Args` in the class docstring."""
    entry = re.search(rf"(?m)^ {{4}}{field.name}:(.*(\n {{8}}.*)*)", getdoc(cls) or "")
    help_text = " ".join(entry[1].split()) if entry else ""  # python -OO removes docstrings
    allowed_values, default = field.metadata.get("allowed"), defaults.get(field.name, field.default)
    if field.name in defaults:
        help_text = help_text.partition(" By default")[0]
    option_type: Any = str if isinstance(field.default, str) else field.type
    if isinstance(default, tuple):
        option_type, default = list[str], " ".join(default)
    is_unset = default is None or default is False
    option = typer.Option(
        format_flag(field.name),
        help=help_text + ("" if is_unset else f"  [default: {default}]"),
        metavar="|".join(allowed_values) if isinstance(allowed_values, tuple) else None,
    )
    if field.name == "steps":
        option.parser, option.metavar = parse_count, "COUNT"
    annotation = Annotated[option_type | None, option]
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parse_count(text: str | int) -> int:
    """Parse an integer such as `1000000`, `1_000_000`, `1,000,000` or `1e6`."""
    with suppress(ValueError):
        if (value := float(re.sub(r",(?=\d{3}(,|$))", "", str(text)))).is_integer():
            return int(value)
    raise typer.BadParameter(f"expected an integer such as 1000000 or 1e6, got {text!r}")


def get_explicit_options(options: dict[str, Any], cls: Any = None) -> dict[str, Any]:
    """Return the `options` that are not None, restricted to the fields of `cls` if it is passed.

    `partner` implies `teams="partners"`, which implies `num_players=4`, unless that option is set.
    """
    if options.get("partner") and not options.get("teams"):
        options = options | {"teams": "partners"}
    if str(options.get("teams")).strip().lower() == "partners" and not options.get("num_players"):
        options = options | {"num_players": 4}
    names = [field.name for field in fields(cls)] if cls else options
    return {name: options[name] for name in names if options.get(name) is not None}
