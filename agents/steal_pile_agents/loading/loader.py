"""Resolution of policy names, and content fingerprints of the loaded policies."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from hashlib import sha256
from inspect import isclass
from pathlib import Path
from typing import TYPE_CHECKING

from steal_pile_env import Policy, Rules
from steal_pile_env.game import layout_of, validate_rules
from steal_pile_env.policy import get_observation_type

from ..networks.policy import NetworkPolicy
from ..networks.serialization import RulesMismatchError, compute_checksum, has_header, load_policy
from ..policies.baselines import Counting, Greedy, Random
from ..policies.mixture import Team
from ..search.expert import Expert, get_default_sample_count
from ..search.monte_carlo import Search
from ..solver.limits import TABLE_NAME
from ..utils.flags import format_rule_flags
from ..utils.imports import ImportSpec
from ..utils.kwargs import (
    convert_kwargs,
    format_kwargs,
    get_keyword_parameters,
    get_signature,
    parse_kwargs,
)
from .imported import ImportedPolicy
from .solutions import load_nash

if TYPE_CHECKING:
    import torch

type PolicySpec = Policy | str | os.PathLike[str]

WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "networks" / "weights"
POLICY_FILE_NAME = "policy.safetensors"  # in a run directory

_SB3_ZIP_MESSAGE = """\
an SB3 .zip file contains pickles, which can execute arbitrary code when loaded. If you trust \
it, put these lines in my_agent.py (with PPO for an unmasked model) and pass my_agent:policy
    from sb3_contrib import MaskablePPO
    from steal_pile_agents import from_sb3
    policy = from_sb3(MaskablePPO.load({path!r}))"""


# Maps the training rules of each bundled champion to the suffix of its weights file.
CHAMPIONS = {
    **{Rules(num_players): str(num_players) for num_players in (2, 3, 4)},
    Rules(4, teams="partners"): "partners",
    Rules(num_ranks=10, hand_size=3): "argentine",
}


def load_champion(rules: Rules, teams: str | None = None) -> NetworkPolicy:
    """Load the bundled network that was trained for `rules`.

    `teams` overrides `rules.teams` in the lookup: `teams="none"` selects the network that
    maximizes its individual win share, even in a game with partners.
    """
    if (training_rules := rules.replace_options(teams=teams or rules.teams)) not in CHAMPIONS:
        differences = training_rules.format_differences(Rules(rules.num_players))
        raise RulesMismatchError(
            f"no champion was trained for {differences}. Train one with: steal-pile train "
            f"{format_rule_flags(training_rules)} --opponent self --opponent greedy "
            "--opponent counting --minutes 10"
        )
    policy = load_policy(
        WEIGHTS_DIRECTORY / f"champion-{CHAMPIONS[training_rules]}.safetensors", training_rules
    )
    return replace(policy, rules_override=rules)


def create_expert(
    rules: Rules,
    samples: int | None = None,
    guide: Policy | None = None,
    rival: Policy | None = None,
) -> Expert:
    """Create an `Expert` whose `guide` defaults to the champion for `rules`."""
    samples = get_default_sample_count(rules) if samples is None else samples
    return Expert(rules, samples, guide or load_champion(rules), rival)


BUILTIN_POLICIES: dict[str, Callable[..., Policy]] = {
    "random": Random,
    "greedy": Greedy,
    "counting": Counting,
    "search": Search,
    "champion": load_champion,
    "expert": create_expert,
    "nash": load_nash,
    "team": Team,
}  # The package `best_response` adds its own, since it depends on this one.


def load(
    name: str | os.PathLike[str],
    rules: Rules | None = None,
    *,
    network: ImportSpec | type | None = None,
) -> Policy:
    """Load a built-in, saved or user-defined policy.

    Args:
        name: A built-in name (`random`, `greedy`, `counting`, `search`, `champion`, `expert`,
            `nash`, `best_response`, `team`), a `.safetensors` file, a run directory, or an import
            spec: `module:attribute` or `file.py:attribute`, which executes that module. Built-in
            names and classes accept settings, as in `search:samples=100,rollout=counting`. A path
            object is always treated as a file or run directory.
        rules: The rules that the policy will play under. Defaults to `Rules()`.
        network: The user-defined network class for the weights at `name`. Alternatively, name
            both in one string, as in `mine:Net:path=runs/mine`.

    Returns:
        A policy `(observation, mask, rng) -> actions`, with `observation` int8 of shape
        (num_games, observation_size), `mask` bool of shape (num_games, num_ranks) and integer
        `actions` of shape (num_games,).

    Raises:
        FileNotFoundError: If the weights file or the `.py` file in another directory is missing.
        ValueError: If `name` is unknown, ambiguous or an SB3 `.zip` file, a setting is invalid,
            the import fails, or the weights are corrupt or were trained for other rules.
        TypeError: If `rules` is not a `Rules`.
    """
    is_path = not isinstance(name, str)
    name = os.fspath(name).strip()
    rules = validate_rules(rules)
    prefix, _, kwargs_text = name.partition(":")
    path = _expand_path(name)
    import_spec = ImportSpec.parse(name)
    if prefix.lower() in BUILTIN_POLICIES and not (import_spec or network or is_path):
        check_builtin_name_conflict(name)
        factory = BUILTIN_POLICIES[prefix.lower()]
        kwargs = convert_kwargs(prefix.lower(), factory, kwargs_text, partial(load, rules=rules))
        return factory(rules, **kwargs)
    if import_spec and not (network or is_path or path.exists()):
        if (module_path := _expand_path(prefix.strip())).parent.name and not module_path.is_file():
            raise FileNotFoundError(f"policy module not found: {module_path}. Check the path")
        return _load_from_import_spec(import_spec, rules)
    if path.suffix.lower() == ".zip":
        raise ValueError(_SB3_ZIP_MESSAGE.format(path=name))
    if (path / TABLE_NAME).is_file() and not (path / POLICY_FILE_NAME).exists():
        raise ValueError(f"{name} contains a value table: write nash:path={name} to play it")
    if network or is_path or path.suffix.lower() == ".safetensors" or (name and path.is_dir()):
        return load_policy(_resolve_policy_file(path), rules, network)
    raise ValueError(
        f"unknown policy {name!r}: expected one of {', '.join(BUILTIN_POLICIES)}, "
        "a .safetensors file, an existing run directory, or module:attribute"
    )


def resolve_policy(spec: PolicySpec, rules: Rules | None) -> Policy:
    """Return `spec` if it is a policy, and otherwise load it."""
    return spec if callable(spec) else load(spec, rules)


def load_network(
    name: str | os.PathLike[str], rules: Rules | None = None, *, network: type | None = None
) -> torch.nn.Module:
    """Load a trained network as a torch module, in evaluation mode. Needs the train extra.

    Args:
        name: "champion", a run directory or a `.safetensors` file, as for `load`.
        rules: The rules that it was trained under. None selects the standard game.
        network: The class, if the network is your own.

    Returns:
        A `RankNetwork`, or an instance of your class, with the trained weights.

    Raises:
        ValueError: If `name` is not a trained network for `rules`.
    """
    from ..networks.modules import create_module

    if not isinstance(policy := load(name, rules, network=network), NetworkPolicy):
        raise ValueError(f"name must be a trained network, such as 'champion', got {name!r}")
    return create_module(policy)


def check_builtin_name_conflict(builtin_name: str) -> None:
    """Raise `ValueError` if `builtin_name` is also a run directory in the working directory."""
    if (Path(builtin_name) / POLICY_FILE_NAME).is_file():
        raise ValueError(
            f"{builtin_name!r} is both a built-in name and a run directory: write "
            f"./{builtin_name} for the run, or {builtin_name}: for the built-in policy"
        )


def _expand_path(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises on an unknown user)


def _resolve_policy_file(path: Path) -> Path:
    return path / POLICY_FILE_NAME if path.is_dir() else path


def _load_from_import_spec(import_spec: ImportSpec, rules: Rules) -> Policy:
    if not _is_network_class(imported := import_spec.import_object()):
        return ImportedPolicy(import_spec, rules, load)
    raw_kwargs = parse_kwargs(import_spec.kwargs_text)
    path = _resolve_policy_file(_expand_path(raw_kwargs.get("path", "")))
    if "path" in get_keyword_parameters(imported) and not (
        "path" in raw_kwargs and has_header(path)
    ):
        # `path` is not a saved policy, so the network's constructor loads the weights itself.
        from ..networks.modules import get_weights
        from ..networks.user_module import UserModuleArchitecture

        architecture = UserModuleArchitecture(
            layout_of(rules, get_observation_type(imported)), import_spec, raw_kwargs
        )
        return NetworkPolicy(architecture, get_weights(architecture.create_module()))
    if "path" not in raw_kwargs:
        raise ValueError(
            f"{import_spec} is a network, so path= must name its weights, as in "
            f"{import_spec}:path=runs/mine"
        )
    return load_policy(
        path, rules, replace(import_spec, kwargs_text=format_kwargs(raw_kwargs, exclude="path"))
    )


def _is_network_class(value: object) -> bool:
    """Return whether `value` is a torch module class with `forward(self, observations)`.

    A module that overrides `__call__` is treated as a policy instead.
    """
    if not (isclass(value) and hasattr(value, "state_dict") and hasattr(value, "forward")):
        return False
    parameters = get_signature(value.forward).parameters.values()
    required = [parameter for parameter in parameters if parameter.default is parameter.empty]
    return len(required) == 2 and value.__call__.__module__.startswith("torch.")


def compute_fingerprint(policy: object, version: int = 3) -> str:
    """Return a SHA-256 hex digest of a policy from `load`, independent of its files' locations.

    `version` is the checkpoint format version. Versions before 3 hash fewer settings.
    """
    # Checkpoints store this digest, and `--resume` rejects a run if it differs. Do not change the
    # hashed parts or their order. They include the class names Random, Greedy, Counting, Search
    # and Expert, so do not rename those classes. The `__name__` values "imported" and "sb3" must
    # also stay: they are not hashed, but arena results store them as default entrant names.
    version_3_parts: list[object] = []
    match policy:
        case NetworkPolicy(architecture=architecture):
            import_spec = getattr(architecture, "source", None)
            code = import_spec.read_source() if isinstance(import_spec, ImportSpec) else b""
            parts: list[object] = [compute_checksum("", policy.weights), policy.temperature, code]
            version_3_parts = [
                architecture.network_name.partition(":")[2]
            ]  # user class and its settings
        case Search():
            parts = [type(policy).__name__, policy.samples, policy.endgame, policy.horizon]
            parts.append(compute_fingerprint(policy.rollout, version))
            if isinstance(policy, Expert):
                parts.append(compute_fingerprint(policy.guide, version))
                version_3_parts = [policy.rival is not None]
        case Team():
            parts = [compute_fingerprint(member, version) for member in policy.policies]
        case ImportedPolicy(import_spec=import_spec):
            raw_kwargs = parse_kwargs(import_spec.kwargs_text).items()
            paths = {key: _expand_path(value) for key, value in raw_kwargs}
            contents = {
                key: paths[key].read_bytes() if paths[key].is_file() else value
                for key, value in raw_kwargs
            }
            parts = [import_spec.read_source(), import_spec.attribute, sorted(contents.items())]
            policy_files = (paths[key] / POLICY_FILE_NAME for key in sorted(paths))
            version_3_parts = [path.read_bytes() for path in policy_files if path.is_file()]
        case _:
            parts = [type(policy).__name__]
            if parts == ["BestResponse"]:  # Importing these two classes would load Numba.
                parts.append(compute_fingerprint(vars(policy)["opponent"], version))
            elif parts == ["Nash"]:
                parts.append(vars(policy)["table"].tolerance)
    return sha256(repr(parts + version_3_parts * (version >= 3)).encode()).hexdigest()
