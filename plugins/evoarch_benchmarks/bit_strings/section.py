"""The report section that compares measured runtimes on bit strings with the exact ones."""

import math
from collections.abc import Sequence
from typing import Any

from evoarch import Group, Section, Table
from evoarch.report import data_label, half_interval, labels
from evoarch_benchmarks.bit_strings.problems import BitProblem

MAX_EXACT_LENGTH = 500
PROBLEM_NAMES = ("onemax", "leading_ones", "jump")


def build_runtime_section(groups: Sequence[Group]) -> Section | None:
    import polars as pl

    groups = [
        g for g in groups if g.settings["problem"] in PROBLEM_NAMES and "generations" in g.runs
    ]
    if not groups:
        return None
    groups.sort(key=lambda group: (group.settings["problem"], group.settings["problem.n"]))
    methods = labels([group.method_settings() for group in groups])
    frame = pl.DataFrame(list(map(_build_row, groups, methods)), infer_schema_length=None)
    caption = (
        "Generations to the optimum: mean ± half the 95% confidence interval. The exact value is "
        f"the (1+1)'s, for n up to {MAX_EXACT_LENGTH}, and z the gap in standard errors."
    )
    table = Table("bit_string_runtime", caption, frame, printed=True, data=data_label(groups))
    return Section("Runtime on bit strings", "", [table])


def _build_row(group: Group, method: str) -> dict[str, Any]:
    generations, exact = group.runs["generations"].to_numpy(), _compute_exact_runtime(group)
    solved_count = (group.runs["stop_reason"] == "optimum").sum()
    mean = f"{generations.mean():,.1f}" + (
        f" ± {half_interval(generations):,.1f}" if len(generations) > 1 else ""
    )
    row = {
        "problem": group.about.title,
        "method": method,
        "solved": f"{solved_count:,}/{len(generations):,}",
        "generations": mean if solved_count == len(generations) else f"≥ {generations.mean():,.1f}",
        "exact": "" if exact is None else "∞" if math.isinf(exact) else f"{exact:,.1f}",
        "z": "",
    }
    if exact and math.isfinite(exact) and solved_count == len(generations) and generations.std():
        z = (generations.mean() - exact) * len(generations) ** 0.5 / generations.std(ddof=1)
        row["z"] = f"{z:.1f}"
    return row


def _compute_exact_runtime(group: Group) -> float | None:
    settings = group.settings
    if settings["algorithm"] != "one_plus_one" or settings["problem.n"] > MAX_EXACT_LENGTH:
        return None
    problem, mutation = group.part("problem"), group.part("mutation")
    if not isinstance(problem, BitProblem) or not getattr(mutation, "get_flip_distribution", None):
        return None
    mutation.setup(problem.space)
    return problem.compute_expected_runtime(mutation.get_flip_distribution(problem.n))
