"""Parsing of keyword arguments that follow a name, as in `search:samples=100,rollout=counting`."""

import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any, get_args

import msgspec

from steal_pile_env import Policy

_TYPES_BY_NAME: dict[str, Any] = {x.__name__: x for x in (int, float, bool, str, Path, Policy)}


def parse_kwargs(
    text: str, is_known_key: Callable[[str], bool] = lambda key: True
) -> dict[str, str]:
    """Parse `key=value,...` into string values with lower-case keys.

    If a value has nested settings, subsequent keys that fail `is_known_key` are appended to it.
    """
    raw_kwargs: dict[str, str] = {}
    last_key = ""
    for setting in filter(str.strip, text.split(",")):
        key, _, value = map(str.strip, setting.partition("="))
        if "=" in raw_kwargs.get(last_key, "") and not is_known_key(key.lower()):
            raw_kwargs[last_key] += f",{setting}"
        elif raw_kwargs.get(key.lower(), value) != value:
            raise ValueError(
                f"the setting {key!r} has two values, {raw_kwargs[key.lower()]!r} and {value!r}: "
                "remove one"
            )
        else:
            raw_kwargs[last_key := key.lower()] = value
    return raw_kwargs


def format_kwargs(raw_kwargs: Mapping[str, str], exclude: str) -> str:
    """Format `raw_kwargs` as `key=value,...`, omitting the key `exclude`."""
    return ",".join(f"{key}={value}" for key, value in raw_kwargs.items() if key != exclude)


def get_signature(function: Callable[..., Any]) -> Signature:
    """Return the signature of a user's callable.

    An annotation that needs a name imported only under `TYPE_CHECKING` is returned as a string.
    """
    evaluated = signature(function, annotation_format=Format.FORWARDREF)
    string_parameters = signature(function, annotation_format=Format.STRING).parameters
    resolved = [
        string_parameters[name] if "ForwardRef" in repr(parameter.annotation) else parameter
        for name, parameter in evaluated.parameters.items()
    ]
    return evaluated.replace(parameters=resolved)


def get_keyword_parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Return the keyword-capable parameters after the first one, keyed by lower-case name."""
    keyword_kinds = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    _, *parameters = get_signature(function).parameters.values() or [None]
    return {
        parameter.name.lower(): parameter
        for parameter in parameters
        if parameter and parameter.kind in keyword_kinds
    }


def convert_kwargs(
    name: str,
    function: Callable[..., Any],
    raw_kwargs: Mapping[str, str] | str,
    load_policy: Callable[[str], Policy] | None = None,
) -> dict[str, Any]:
    """Convert `raw_kwargs`, parsed or as text, to the types of the parameters of `function`.

    `load_policy` converts the values of `Policy` parameters. `name` is used in error messages.
    """
    parameters = get_keyword_parameters(function)
    if isinstance(raw_kwargs, str):
        raw_kwargs = parse_kwargs(raw_kwargs, parameters.__contains__)
    converted = {}
    for key, text in raw_kwargs.items():
        if key not in parameters:
            valid_settings = ", ".join(f"{key}=..." for key in parameters) or "none"
            raise ValueError(f"{name} has no setting {key!r}; valid settings: {valid_settings}")
        value_type = _infer_parameter_type(parameters[key])
        try:
            converted[parameters[key].name] = (
                load_policy(text)
                if load_policy and value_type is Policy
                else _parse_value(text, value_type)
            )
        except (msgspec.ValidationError, TypeError) as error:
            cause = str(error).removesuffix(", got `str`")  # The input is always a string.
            raise ValueError(f"invalid setting {key}={text} for {name}: {cause}") from None
    return converted


def _infer_parameter_type(parameter: Parameter) -> Any:
    """Return the annotated type of `parameter`, or else the type of its default, or `Any`."""
    value_type = parameter.annotation
    # `get_signature` and `from __future__ import annotations` both produce string annotations.
    if isinstance(value_type, str):
        types = (_TYPES_BY_NAME.get(word) for word in re.findall(r"\w+", value_type))
        value_type = next(filter(None, types), Any)
    if value_type in (Parameter.empty, Any):
        return Any if parameter.default in (None, Parameter.empty) else type(parameter.default)
    return Policy if Policy in (value_type, *get_args(value_type)) else value_type


def _parse_value(text: str, value_type: Any) -> Any:
    if value_type in (Policy, str) or str in get_args(value_type):
        return text
    if Path in (value_type, *get_args(value_type)) or (
        isinstance(value_type, type) and issubclass(value_type, Path)
    ):
        return Path(text)
    if value_type is Any:
        try:
            return msgspec.json.decode(text.lower(), type=int | float | bool)
        except msgspec.DecodeError:
            return text
    return msgspec.convert(text, value_type, strict=False)
