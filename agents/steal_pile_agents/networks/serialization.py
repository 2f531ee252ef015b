"""Saving and loading networks as safetensors files with a JSON header and a checksum.

Nothing is pickled, so loading a file never executes code.
"""

import hashlib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from steal_pile_env import Rules
from steal_pile_env.game import ENVIRONMENT_VERSION, layout_of
from steal_pile_env.utils import (
    CorruptFileError,
    check_file_size,
    decode_versioned,
    report_corruption,
    validate_float,
    write_atomically,
)

from ..utils.imports import ImportSpec
from ..utils.kwargs import parse_kwargs
from .architecture import ARCHITECTURE_NAMES, BuiltinArchitecture, Weights
from .policy import Architecture, NetworkPolicy

FORMAT_VERSION = 2
MAX_BYTES = 1_000_000_000
_CHECKSUM_KEY = "sha256"


class RulesMismatchError(ValueError):
    """A network was trained under different rules from those requested."""


class PolicyHeader(msgspec.Struct, tag_field="format", tag="steal-pile-policy"):
    version: int
    environment_version: int
    rules: dict[str, int | str]
    encoding: list[str]  # the observation's field names
    network: str
    width: int
    trained_against: tuple[str, ...]
    # Since version 2:
    observation: str = "summary"
    temperature: float = 0.1


def compute_checksum(header: str, tensors: Weights) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.shape}{tensor.dtype}".encode() + tensor.tobytes())
    return digest.hexdigest()


def write_tensors(path: Path, header: Any, tensors: Weights) -> None:
    header_json = msgspec.json.encode(header).decode()
    tensors = {name: np.array(tensor, order="C") for name, tensor in tensors.items()}
    # The checksum is a tensor rather than a second metadata key: safetensors writes metadata keys
    # in random order, so identical runs would produce different files.
    checksum = compute_checksum(header_json, tensors)
    tensors[_CHECKSUM_KEY] = np.frombuffer(bytes.fromhex(checksum), np.uint8)
    write_atomically(path, save(tensors, {"header": header_json}))


def read_tensors[Header: msgspec.Struct](
    path: Path, header_type: type[Header], max_version: int
) -> tuple[Header, Weights]:
    check_file_size(path, MAX_BYTES)
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise CorruptFileError(f"{path} is corrupt ({error})") from None
    if "header" not in metadata:
        raise CorruptFileError(f"{path} has no header in its metadata")
    stored_checksum = tensors.pop(_CHECKSUM_KEY, np.empty(0)).tobytes().hex()
    if stored_checksum != compute_checksum(metadata["header"], tensors):
        raise CorruptFileError(f"{path} is corrupt (checksum mismatch)")
    return decode_versioned(path, metadata["header"], header_type, max_version), tensors


def has_header(path: Path) -> bool:
    with suppress(OSError, SafetensorError), safe_open(path, "numpy") as file:
        return "header" in (file.metadata() or {})
    return False


def save_policy(path: Path, policy: NetworkPolicy) -> None:
    architecture, layout = policy.architecture, policy.architecture.layout
    header = PolicyHeader(
        FORMAT_VERSION,
        ENVIRONMENT_VERSION,
        asdict(layout.rules),
        list(layout.fields),
        architecture.network_name,
        architecture.width,
        policy.trained_against,
        layout.observation,
        policy.temperature,
    )
    write_tensors(path, header, policy.weights)


def load_policy(
    path: Path, rules: Rules, user_module: ImportSpec | type | None = None
) -> NetworkPolicy:
    """Load a policy file. A user-defined class comes from `user_module`, never from the header."""
    with report_corruption("restore it, or pass a policy saved by steal-pile train"):
        header, weights = read_tensors(path, PolicyHeader, FORMAT_VERSION)
    trained_rules = Rules().replace_options(**header.rules)
    check_trained_rules(path, trained_rules, header.environment_version, rules)
    expected_fields = list(layout_of(rules, header.observation).fields)
    if header.encoding != expected_fields:
        raise ValueError(
            f"{path} was trained on the observation fields {header.encoding}, expected "
            f"{expected_fields}: retrain it"
        )
    if (header.network in ARCHITECTURE_NAMES) != (user_module is None):
        name = ":".join(header.network.split(":")[:2])
        remedy = (
            f"load it as {path}"
            if user_module
            else f"if you trust that class, load it as {name}:path={path}, prefixed with the "
            "module's directory if that is not the working directory"
        )
        raise ValueError(f"{path} contains weights for the network {name!r}: {remedy}")
    architecture = create_architecture(
        rules, header.network, header.width, header.observation, user_module
    )
    check_weights(path, architecture, weights)
    temperature = validate_float("temperature", header.temperature, 1e-3, 100)
    return NetworkPolicy(architecture, weights, temperature, header.trained_against)


def create_architecture(
    rules: Rules,
    network_name: str,
    width: int,
    observation_type: str,
    user_module: ImportSpec | type | None,
) -> Architecture:
    """Return the built-in architecture `network_name`, or that of `user_module` if it is not None.

    The keyword arguments in `user_module` override those stored in `network_name`.
    """
    if user_module is None:
        return BuiltinArchitecture(rules, network_name, width, observation_type)
    from .user_module import UserModuleArchitecture

    stored_spec = ImportSpec.parse(network_name)
    kwargs = parse_kwargs(stored_spec.kwargs_text) if stored_spec else {}
    kwargs.pop("path", None)  # a header must not cause another file to be read
    if isinstance(user_module, ImportSpec):
        kwargs = kwargs | parse_kwargs(user_module.kwargs_text)
    return UserModuleArchitecture(layout_of(rules, observation_type), user_module, kwargs)


def check_trained_rules(
    path: Path, trained_rules: Rules, environment_version: int, rules: Rules
) -> None:
    """Raise ValueError if `path` was trained under different rules or environment version."""
    if trained_rules != rules:
        raise RulesMismatchError(
            f"{path} was trained with {trained_rules.format_differences(rules)}, not "
            f"{rules.format_differences(trained_rules)}: use its training rules, or train a "
            "policy for the requested rules"
        )
    if environment_version != ENVIRONMENT_VERSION:
        raise ValueError(
            f"{path} was trained on environment v{environment_version}, expected "
            f"v{ENVIRONMENT_VERSION}: retrain it"
        )


def check_weights(path: Path, architecture: Architecture, weights: Weights) -> None:
    shapes = {name: weight.shape for name, weight in weights.items()}
    # A user-defined module may contain attention masks of -inf, so only NaN is invalid there.
    is_builtin = architecture.network_name in ARCHITECTURE_NAMES
    if shapes != architecture.get_weight_shapes() or any(
        (~np.isfinite(weight) if is_builtin else np.isnan(weight)).any()
        for weight in weights.values()
    ):
        raise ValueError(
            f"{path} contains weights that are incompatible with the network "
            f"{architecture.network_name} (wrong names or shapes, or non-finite values): retrain it"
        )
