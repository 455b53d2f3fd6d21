"""Validation and rounded distributions that the translators of all tools share."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from evoarch import Float, Int, UserError
from evoarch.errors import unknown
from evoarch.spaces import Distribution

UNBOUNDED = (-math.inf, math.inf)


def translate_parameters(
    tool: str, entries: Mapping[str, Any], translate_entry: Callable[[Any], Any]
) -> dict[str, Any]:
    """Apply `translate_entry` to each entry, and name `tool` and the parameter in any error."""
    genes = {}
    for name, entry in entries.items():
        try:
            genes[name] = translate_entry(entry)
        except (
            UserError,
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            ArithmeticError,
        ) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise UserError(f"{tool}'s parameter {name!r} cannot be read: {reason}.") from None
    return genes


def validate_keys(entry: Mapping[str, Any], allowed_keys: Collection[str]) -> None:
    """Reject a key of `entry` that would otherwise be ignored."""
    for key in entry:
        if key not in allowed_keys:
            raise unknown("key", key, allowed_keys)


def validate_list(values: Any) -> list[Any]:
    """Return `values` as a list. A string or a mapping is rejected rather than iterated."""
    if not isinstance(values, list | tuple | range):
        raise UserError(f"its values must be a list, not {values!r}")
    return list(values)


def parse_number(name: str, value: Any) -> float:
    """Return `value` as a finite number. It may be text, as YAML 1.1 parsers return for 1e-4."""
    with suppress(TypeError, ValueError):
        number = float(value) if isinstance(value, str) else value
        if math.isfinite(number) and not isinstance(number, bool):
            return number
    raise UserError(f"{name} must be a finite number, not {value!r}")


def create_normal(
    mean: float, deviation: float, log: bool = False, step: float | None = None
) -> Distribution:
    """Return a normal distribution, exponentiated if `log`, rounded to multiples of `step`."""
    from scipy import stats

    if not deviation > 0:
        raise UserError(f"its sigma must be above 0, not {deviation}")
    return Distribution(stats.norm(mean, deviation), log, step)


def create_uniform(low: float, high: float, log: bool, step: float, **options: Any) -> Distribution:
    """Return a uniform or log-uniform distribution, rounded to multiples of `step`."""
    from scipy import stats

    if not low < high or (log and low <= 0):
        raise UserError(f"its range, {low} to {high}, must ascend, and be positive on a log scale")
    start, end = (math.log(low), math.log(high)) if log else (low, high)
    return Distribution(stats.uniform(start, end - start), log, step, **options)


def create_rounded_range(low: float, high: float, step: float, log: bool, clip: bool) -> Any:
    """Return the gene for `round(x / step) * step`, with x from `low` to `high`.

    Args:
        low: The lower bound of x.
        high: The upper bound of x.
        step: The distance between values.
        log: Whether x is log-uniform rather than uniform.
        clip: Whether a result outside the bounds is replaced by the nearest bound.
    """
    if not step > 0:
        raise UserError(f"its q must be above 0, not {step}")
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    stays_in_bounds = first - low / step <= 0.5 + 1e-9 and high / step - last <= 0.5 + 1e-9
    if stays_in_bounds and log and step == 1:
        return Int(first, last, log=True)
    if stays_in_bounds and not log:
        if step % 1:
            return Float(first * step, high, step=step)
        return Int(first * step, math.floor(high), step=step)
    return create_uniform(low, high, log, step, bounds=(low, high) if clip else UNBOUNDED)
