"""Converts between Hydra's overrides and designs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, IntervalSweep, Override, Quote, QuotedString

from evoarch import UserError


@dataclass
class SweepParameters:
    """The overrides of a sweep. A gene's name is its key without the `+` prefix."""

    sweeps: dict[str, str] = field(default_factory=dict)
    """Each gene's sweep, in Hydra's syntax."""

    keys: dict[str, str] = field(default_factory=dict)
    """Each gene's key, with its prefix."""

    search_space: dict[str, Any] = field(default_factory=dict)
    """The genes that are declared in `hydra.sweeper.search_space` instead."""

    continuous_genes: list[str] = field(default_factory=list)
    fixed_overrides: list[str] = field(default_factory=list)

    fixed_params: list[str] = field(default_factory=list)
    """The keys of the fixed overrides that come from `hydra.sweeper.params`."""

    group_overrides: list[str] = field(default_factory=list)
    """One override for each swept choice of a config group."""

    def add_override(self, override: Override, config_loader: Any) -> None:
        """Add a gene, or a fixed override."""
        if not override.is_sweep_override():
            self.fixed_overrides.append(str(override.input_line))
            return
        key, sweep = override.get_key_element(), override.value()
        name = key.lstrip("+")
        self.keys[name], self.sweeps[name] = key, str(override.input_line).partition("=")[2]
        if isinstance(sweep, Glob):
            self.sweeps[name] = f"choice({','.join(override.sweep_string_iterator())})"
        if isinstance(sweep, IntervalSweep) and isinstance(sweep.end, float):
            self.continuous_genes.append(name)
        if override.is_discrete_sweep() and config_loader.get_group_options(override.key_or_group):
            self.group_overrides += [f"{key}={name}" for name in override.sweep_string_iterator()]

    def add_search_space_entry(self, key: str, entry: Any) -> None:
        """Add a gene that is declared in the syntax of the Optuna sweeper's `search_space`."""
        name = key.lstrip("+")
        self.keys[name], self.search_space[name] = key, entry
        if isinstance(entry, Mapping) and entry.get("type") == "float" and not entry.get("step"):
            self.continuous_genes.append(name)

    def to_space(self) -> dict[str, Any]:
        """Return the genes as a Hydra config, which is one of the forms that a space can have."""
        if self.search_space:
            return {"hydra": {"sweeper": {"search_space": self.search_space}}}
        return {"hydra": {"sweeper": {"params": self.sweeps}}}

    def to_overrides(self, design: Mapping[str, Any]) -> list[str]:
        """Return all overrides of the job that evaluates `design`."""
        swept_overrides = [
            f"{self.keys[name]}={_format_value(value)}" for name, value in design.items()
        ]
        return [*self.fixed_overrides, *swept_overrides]


def parse_parameters(
    params: Mapping[str, str],
    search_space: Mapping[str, Any],
    arguments: Sequence[str],
    config_loader: Any,
) -> SweepParameters:
    """Parse `params`, `search_space` and the command line's `arguments`, which have priority."""
    lines = [*(f"{key}={sweep}" for key, sweep in params.items()), *arguments]
    overrides = OverridesParser.create(config_loader).parse_overrides(lines)
    parameters = SweepParameters()
    for override in {(item.key_or_group, item.package): item for item in overrides}.values():
        parameters.add_override(override, config_loader)
    parameters.fixed_params = [
        key for key, value in params.items() if f"{key}={value}" in parameters.fixed_overrides
    ]
    overridden_keys = {override.key_or_group for override in overrides}
    for key, entry in search_space.items():
        if key.lstrip("+") not in overridden_keys:
            parameters.add_search_space_entry(key, entry)
    if parameters.sweeps and parameters.search_space:
        raise UserError(
            f"hydra.sweeper.search_space declares {list(parameters.search_space)}, and "
            f"{list(parameters.sweeps)} are swept elsewhere. Move all to hydra.sweeper.params."
        )
    if not parameters.keys:
        raise UserError(
            "There is nothing to search. Give a range, such as 'rate=interval(0,1)', on the "
            "command line or under hydra.sweeper.params."
        )
    return parameters


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    is_identifier = re.fullmatch(r"(?ai)(?!(true|false|null|nan|inf)$)[a-z_][\w./-]*", value)
    return value if is_identifier else QuotedString(value, Quote.single).with_quotes()
