"""Parses and validates the command line's overrides, and rewrites them for Hydra."""

from collections.abc import Callable, Collection, Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from evoarch.config.registry import KINDS
from evoarch.config.settings import KEYS
from evoarch.errors import UserError, unknown

GLOBAL_GROUPS = ("method", "experiment")
"""The config groups whose files may set any key."""

GROUPS = (*KINDS, *GLOBAL_GROUPS)

VERBATIM_KEYS = {"output": "'\"", "problem.command": "'\"["}
"""The value of each of these keys is text, unless it starts with one of the given characters."""


def parse_overrides(arguments: Iterable[str]) -> list[Override]:
    """Parse `KEY=VALUE` arguments. Raise `UserError` for one that is malformed."""
    parser = OverridesParser.create()
    return [_parse_override(parser, argument) for argument in arguments]


def _parse_override(parser: OverridesParser, argument: str) -> Override:
    """Quote a value with accents, parentheses or `=`, which Hydra's grammar would reject."""
    key, _, value = argument.partition("=")
    if key in VERBATIM_KEYS and value not in ("", "null") and value[0] not in VERBATIM_KEYS[key]:
        argument = f"{key}={quote_value(value)}"
    try:
        return parser.parse_override(argument)
    except HydraException as error:
        cause = str(error).partition("\n")[0]
    is_list = value.startswith("[") and value.endswith("]")
    items = (value[1:-1] if is_list else value).split(",")
    quoted_items = ",".join(quote_value(item.strip()) for item in items)
    try:
        return parser.parse_override(
            f"{key}=[{quoted_items}]" if is_list else f"{key}={quoted_items}"
        )
    except HydraException:
        raise UserError(f"Cannot parse the override {argument!r}: {cause}.") from None


def validate_keys(overrides: Iterable[Override], groups: Collection[str]) -> None:
    """Raise `UserError` for a key that starts with neither a setting nor a config group."""
    valid_keys = {*KEYS, *groups, *GROUPS} - {"hydra"}
    for override in overrides:
        top_level_key = override.key_or_group.replace("/", ".").partition(".")[0]
        if top_level_key not in (*valid_keys, "report", "hydra"):
            raise unknown("setting", override.key_or_group, valid_keys)


def is_glob(override: Override) -> bool:
    return isinstance(override.value(), Glob)


def expand_glob(override: Override, list_choices: Callable[[str], list[str]]) -> Override:
    """Replace `glob(…)` by the `choice(…)` of its matches, which exclude the `preset` entry."""
    if not isinstance(glob := override.value(), Glob):
        return override
    choices = sorted(set(list_choices(override.key_or_group)) - {"preset"})
    if not (matches := glob.filter(choices)):
        raise UserError(f"{override.input_line} matches none of: {', '.join(choices)}.")
    return parse_overrides([f"{override.get_key_element()}=choice({','.join(matches)})"])[0]


def quote_value(text: str) -> str:
    """Quote text as one value of an override."""
    return QuotedString(text, Quote.single).with_quotes()


def list_values(overrides: Iterable[Override], key: str) -> list[str]:
    """List each scalar that the overrides give `key`, including those in lists and sweeps."""
    scalars: list[object] = []
    for override in overrides:
        if override.key_or_group == key and not is_glob(override):
            is_sweep = override.is_sweep_override()
            for value in override.sweep_iterator() if is_sweep else [override.value()]:
                scalars += value if isinstance(value, list) else [value]
    return [
        str(getattr(value, "text", value))
        for value in scalars
        if not isinstance(value, dict | None)
    ]


def count_values(override: Override) -> int:
    """Count the values that an override sweeps over."""
    is_enumerable = override.is_discrete_sweep() and not is_glob(override)
    return len(list(override.sweep_iterator())) if is_enumerable else 1


def format_overrides(
    overrides: Iterable[Override], grid: Iterable[Override], unselected_groups: Collection[str]
) -> list[str]:
    """Return the overrides with the `+` and `++` prefixes that Hydra needs.

    A component's option is added with `++`, so that the validation of settings reports a typo.

    Args:
        overrides: The command line's overrides.
        grid: The sweeps in `hydra.sweeper.params`. An override of one of their keys gets the same
            prefix, so that it replaces that sweep.
        unselected_groups: The user's config groups that no defaults list mentions.
    """
    grid_keys = {override.key_or_group: override.get_key_element() for override in grid}
    arguments = []
    for override in overrides:
        key, argument = override.key_or_group, override.input_line or ""
        value = argument.partition("=")[2]
        has_prefix = not argument.startswith(key)
        if key in grid_keys and not override.is_delete():
            argument = f"{grid_keys[key]}={value}"
        elif key in GROUPS and override.is_add():
            argument = f"{key}={value}"
        elif key in unselected_groups and not has_prefix:
            argument = f"+{argument}"
        elif not has_prefix and "." in key and not key.startswith("hydra"):
            argument = f"++{argument}"
        arguments.append(argument)
    return arguments
