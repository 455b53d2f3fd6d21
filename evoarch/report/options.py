"""The options of a report."""

from dataclasses import dataclass
from typing import Any, Literal

from evoarch.options import option


@dataclass(frozen=True)
class ReportOptions:
    baseline: str | None = option(None, "the label to compare with; by default the worst group")
    target: float | None = option(None, "the value to time; by default the baseline's final mean")
    axis: Literal["cost", "evaluations", "generations", "steps", "simulated_seconds"] | None = (
        option(
            None,
            "cost, evaluations, generations, steps or simulated_seconds; by default the budget's",
        )
    )
    at: list[float] = option([], "the budgets to tabulate; by default 25, 50 and 100%", low=0)
    names: dict[str, Any] = option({}, "LABEL=NAME: what to call a group or a metric in print")
