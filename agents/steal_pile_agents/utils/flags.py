"""Formatting of dataclass fields as command-line options."""

from dataclasses import fields

from steal_pile_env import Rules


def format_flag(name: str) -> str:
    """Return a field's command-line option: `--players` for `num_players`."""
    return "--" + name.removeprefix("num_").replace("_", "-")


def format_rule_flags(rules: Rules) -> str:
    """Return the command-line options for the non-default fields of `rules`."""
    changed_names = (
        field.name for field in fields(rules) if getattr(rules, field.name) != field.default
    )
    return " ".join(f"{format_flag(name)} {getattr(rules, name)}" for name in changed_names)
