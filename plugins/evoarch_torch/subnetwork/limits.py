"""Limits as users write them: a number, or a percentage of the full model's value."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from evoarch import UserError
from evoarch.errors import unknown

SIZE_METRICS = ("macs", "params", "latency")


class Limit(NamedTuple):
    """An upper limit on one of the `SIZE_METRICS`."""

    metric: str
    value: float
    is_relative: bool

    @property
    def column(self) -> str:
        """The name of the result column that `value` applies to."""
        return f"{self.metric}_fraction" if self.is_relative else self.metric

    def __str__(self) -> str:
        value = f"{100 * self.value:g}%" if self.is_relative else f"{self.value:g}"
        return f"limits.{self.metric}={value}"


def parse_limits(limits: Mapping[str, Any]) -> dict[str, Limit]:
    """Validate the limits on size metrics."""
    return {metric: _parse_limit(metric, value) for metric, value in limits.items()}


def _parse_limit(metric: str, setting: Any) -> Limit:
    if metric not in SIZE_METRICS:
        raise unknown("limit", metric, SIZE_METRICS)
    if isinstance(setting, Mapping) and setting.keys() == {"max"}:
        setting = setting["max"]
    text = str(setting).strip()
    is_relative, value = text.endswith("%"), math.nan
    with suppress(ValueError):
        value = float(text.removesuffix("%"))
    if not 0 < value < math.inf:
        raise UserError(
            f"limits.{metric} must be a positive number or a percentage such as '30%', "
            f"not {setting!r}."
        )
    if metric != "latency" and not is_relative and value <= 1:
        raise UserError(
            f"limits.{metric}={setting} is a count. For a fraction, write '{100 * value:g}%'."
        )
    return Limit(metric, value / 100 if is_relative else value, is_relative)
