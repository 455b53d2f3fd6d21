"""The section with significance tests between groups."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from evoarch.report.panels import Measure, Panel, build_row
from evoarch.report.sections import Section, Table
from evoarch.report.statistics import apply_holm_correction, run_mann_whitney_test

MAX_PAIRWISE_GROUPS = 12
CAPTION = (
    "Two-sided Mann–Whitney tests, with Holm's correction for each problem and measure. Â is "
    "the chance that a run of the first group beats one of the second. Bold: p (Holm) < 0.05."
)
TEXT = (
    "An observed score is the best of noisy trainings, so part of it is luck. Where true means "
    "or held-out scores are known, trust the tests on those. A run with no result ranks last. "
    f"Beyond {MAX_PAIRWISE_GROUPS} groups, each is tested only against the baseline."
)


def build_section(panels: Sequence[Panel]) -> Section | None:
    rows = [
        row
        for panel in panels
        if panel.is_search
        for measure in panel.measures
        for row in _build_test_rows(panels, panel, measure)
    ]
    if not rows:
        return None
    numbers = pl.DataFrame(rows)
    p_values = [pl.Series(name, [f"{p:.2g}" for p in numbers[name]]) for name in ("p", "p (Holm)")]
    cells = numbers.with_columns(pl.col("Â").round(2), *p_values)
    bold = {(row, "p (Holm)") for row in (numbers["p (Holm)"] < 0.05).arg_true()}
    return Section("Tests", TEXT, [Table("tests", CAPTION, cells, numbers=numbers, bold=bold)])


def _build_test_rows(
    panels: Sequence[Panel], panel: Panel, measure: Measure
) -> list[dict[str, Any]]:
    labels = [label for label in panel.ranking if len(panel.finals[label]) > 1]
    if len(labels) <= MAX_PAIRWISE_GROUPS:
        pairs = list(itertools.combinations(labels, 2))
    else:
        pairs = [(label, panel.baseline) for label in labels if label != panel.baseline]
    fitness = {label: measure.sign * values for label, values in measure.values.items()}
    tests = [run_mann_whitney_test(fitness[first], fitness[second]) for first, second in pairs]
    adjusted_p_values = apply_holm_correction(np.array([test.p_value for test in tests]))
    return [
        build_row(panels, panel, first=first, second=second, on=measure.name)
        | {"Â": test.effect_size, "p": test.p_value, "p (Holm)": float(adjusted)}
        for (first, second), test, adjusted in zip(pairs, tests, adjusted_p_values, strict=True)
    ]
