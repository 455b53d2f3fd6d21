"""Maps the names of metrics to the names of result columns, and back."""

import re

SUFFIX = "_metric"
TRIAL_COLUMNS = (
    *("trial_state", "trial_steps", "total_steps", "trial_fidelity", "partial_objective"),
    *("simulated_seconds", "parent_id", "lineage_steps"),
)
"""Results have these only with learning curves, fidelities, simulated workers or parents."""

TRUTH_COLUMNS = ("true_objective", "true_regret", "true_rank", "held_out_regret", "held_out_rank")
"""Results have these only where a problem knows every architecture."""

RESERVED_COLUMNS = (
    *("run", "evaluation", "evaluations", "genotype", "best", "objective", "cost", "stop_reason"),
    *("id", "error", "folder", "feasible", "seed", "job", "group", "design", *TRIAL_COLUMNS),
    *TRUTH_COLUMNS,
)

# Polars reads `*` and `^…$` as patterns. A name that looks renamed is renamed too, to stay apart.
_RENAMED = re.compile(rf"({'|'.join(RESERVED_COLUMNS)}|\*|\^.*\$)({SUFFIX})*", re.DOTALL)


def get_column_name(metric: str) -> str:
    """Return the metric's name, with a suffix if results or reports reserve that name."""
    return metric + SUFFIX if _RENAMED.fullmatch(metric) else metric


def metric_in(column: str) -> str | None:
    """Return the metric that a result column holds, or None for a built-in column.

    Args:
        column: The column's name.
    """
    metric = column.removesuffix(SUFFIX) if _RENAMED.fullmatch(column) else column
    return metric if get_column_name(metric) == column else None
