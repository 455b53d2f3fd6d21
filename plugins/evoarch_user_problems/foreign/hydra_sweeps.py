"""The translator of the sweeps under `hydra.sweeper`."""

from collections.abc import Mapping
from typing import Any

from evoarch import Choice, Float, Int, UserError
from evoarch.errors import unknown
from evoarch.spaces import create_choice
from evoarch_user_problems.foreign.parameters import (
    create_uniform,
    translate_parameters,
    validate_keys,
    validate_list,
)

UNSUPPORTED_KEYS = ("custom_search_space", "parametrization", "ax_config")
"""Keys under which the Optuna, Nevergrad and Ax sweepers declare further parameters."""


def translate_sweeper_config(sweeper: Any) -> dict[str, Any]:
    """Translate `params`, or without it `search_space`, as Hydra's Optuna sweeper does."""
    sweeper = sweeper if isinstance(sweeper, Mapping) else {}
    for key in UNSUPPORTED_KEYS:
        if sweeper.get(key):
            raise UserError(
                f"hydra.sweeper.{key} cannot be read. Write its parameters as hydra.sweeper.params."
            )
    translators = {"params": _translate_sweep, "search_space": _translate_search_space_entry}
    for key, translate_entry in translators.items():
        if isinstance(entries := sweeper.get(key), Mapping) and entries:
            # The plus signs tell Hydra to add a key, and are not part of its name.
            entries = {str(name).lstrip("+"): entry for name, entry in entries.items()}
            return translate_parameters("Hydra", entries, translate_entry)
    raise UserError(
        "hydra.sweeper.params must map names to sweeps, as in rate: interval(0, 1), but is "
        f"{sweeper.get('params')!r}."
    )


def _translate_sweep(text: Any) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Glob, Transformer
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException as error:
        raise UserError(str(error).partition("\n")[0]) from None
    if not override.is_sweep_override():
        return Choice([override.value()])
    sweep: Any = override.value()
    if isinstance(sweep, Glob):
        raise UserError("a glob needs its application: list the options with choice(…)")
    log = "log" in sweep.tags
    if override.is_interval_sweep():
        if type(sweep.start) is type(sweep.end) is int:
            return Int(sweep.start, sweep.end, log)
        return Float(sweep.start, sweep.end, log).exclude_bounds(low=False, high=True)
    if override.is_range_sweep():
        return _translate_range(sweep, log)
    return create_choice(map(_strip_quotes, override.sweep_iterator(Transformer.identity)))


def _translate_range(sweep: Any, log: bool) -> Any:
    values = sweep.range()
    values = values if isinstance(values, range) else list(values)
    if not values:
        raise UserError(f"range({sweep.start}, {sweep.stop}, {sweep.step}) is empty")
    if not log:
        return values if isinstance(values, range) else create_choice(values)
    (low, high), step = sorted((values[0], values[-1])), abs(float(sweep.step))
    if low <= 0:
        raise UserError(f"a log scale needs values above 0, not {low}")
    if isinstance(values, range) and step == 1:
        return Int(low, high, log=True)
    start = max(low - step / 2, low / 2)
    return create_uniform(start, high + step / 2, True, step, origin=low, bounds=(low, high))


def _strip_quotes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strip_quotes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strip_quotes, value))
    return getattr(value, "text", value)


def _translate_search_space_entry(entry: Mapping[str, Any]) -> Any:
    """Translate Optuna's syntax, in which both bounds are included and `log` overrides `step`."""
    validate_keys(entry, ("type", "choices", "low", "high", "log", "step"))
    type_name = entry["type"]
    if type_name == "categorical":
        return create_choice(validate_list(entry["choices"]))
    if type_name not in ("int", "float"):
        raise unknown("type", type_name, ("categorical", "int", "float"))
    log = entry.get("log") or False
    form = Int if type_name == "int" else Float
    return form(entry["low"], entry["high"], log, None if log else entry.get("step"))
