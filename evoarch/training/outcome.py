"""The result of one training, from what its function returned or raised."""

import math
import traceback
from collections.abc import Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from evoarch.errors import FailureKind, TrialError
from evoarch.identity.hashing import to_json_value
from evoarch.problem import Evaluation
from evoarch.support.secrets import redact_secrets
from evoarch.training.cloning import Declarations
from evoarch.training.failures import classify_exception


class Outcome(NamedTuple):
    metrics: dict[str, Any]
    seconds: float
    error: str | None = None
    failure: FailureKind | None = None
    stopped: bool = False
    """Whether the function raised `Stopped` by itself, or was a segment that ended."""

    dependencies: dict[str, Any] | None = None
    declarations: Declarations | None = None

    @property
    def numbers(self) -> dict[str, float]:
        """The numeric metrics of a training that did not fail."""
        metrics = {} if self.error else self.metrics
        return {name: value for name, value in metrics.items() if isinstance(value, int | float)}

    def to_evaluation(self, required: Sequence[str]) -> Evaluation:
        numbers = self.numbers
        values = {name: np.array([numbers.get(name, math.nan)], float) for name in required}
        return Evaluation(values, np.array([self.seconds]))


def outcome_of(returned: Any, seconds: float, required: Sequence[str]) -> Outcome:
    """Interpret what a training function returned.

    Args:
        returned: A number, one number for each required metric, a dict of metrics, or an exception.
        seconds: The duration of the training.
        required: The names of the metrics that must be numbers.

    Returns:
        The `metrics` and `seconds`, and for a failure its `error` text and `failure` kind.
    """
    if isinstance(returned, BaseException):
        is_message = isinstance(returned, TrialError)
        text = str(returned) if is_message else "".join(traceback.format_exception(returned))
        return Outcome({}, seconds, text.strip(), classify_exception(returned))
    metrics = to_metrics(returned, required)
    for name in required:
        if name not in metrics:
            error = f"The objective returned {list(metrics)}, but not {name!r}."
            error += " `key` names the metrics to optimise."
            return Outcome(metrics, seconds, error, FailureKind.ERROR)
        if not (is_number := isinstance(metrics[name], int | float)) or math.isnan(metrics[name]):
            error = f"The objective returned {metrics.pop(name)!r} as {name!r}, not a number."
            kind = FailureKind.NAN if is_number else FailureKind.ERROR
            return Outcome(metrics, seconds, error, kind)
    return Outcome(metrics, seconds)


def to_metrics(value: Any, required: Sequence[str]) -> dict[str, Any]:
    """Convert a number, one number for each `required` metric, or a dict, to JSON metrics."""
    if isinstance(value, tuple | list) and len(value) == len(required):
        value = dict(zip(required, value, strict=True))
    elif not isinstance(value, Mapping):
        value = {required[0]: value}
    return {str(name): _to_json_scalar(metric) for name, metric in value.items()}


def _to_json_scalar(value: Any) -> Any:
    """Convert a metric to JSON data. A tensor or an array of one element becomes a number."""
    if type(value) is float:
        return value
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if isinstance(value, int) and abs(value) >= 2**63:
        return float(Decimal(value))  # infinite where `float` alone would raise
    if isinstance(value, Decimal | Fraction):
        return float(value)
    return redact_secrets(to_json_value(value))
