"""Estimates the final value of stopped and low-fidelity trials, for plots and importances.

A value from an early step is not comparable with a final one. It is therefore converted by
quantile mapping: from the values that the complete designs had at the same fidelity and step, to
their final values.
"""

import numpy as np
import polars as pl

from evoarch.arrays import Floats

STAGE_COLUMNS = ("trial_fidelity", "trial_steps")


def estimate_final_values(rows: pl.DataFrame, curves: pl.DataFrame, sign: int) -> Floats:
    """Return each row's objective, or its estimate if it ended early, or NaN if it failed.

    No estimate is better than the best complete result. A partial value stays as it is if no
    complete design was observed at its stage.
    """
    stage_columns = [name for name in STAGE_COLUMNS if name in rows]
    if "partial_objective" not in rows or not stage_columns:
        return rows["objective"].to_numpy()
    estimates = rows["partial_objective"].cast(pl.Float64).to_numpy(writable=True)
    references = _collect_references(rows, curves, stage_columns)
    partial_rows = rows.select(*stage_columns, index=pl.int_range(pl.len()))
    partial_rows = partial_rows.filter(np.isfinite(estimates))
    for stage, stage_rows in partial_rows.group_by(stage_columns):
        if (reference := references.get(stage)) is not None:
            indices = stage_rows["index"].to_numpy()
            values, final_values = np.sort(reference["value"]), np.sort(reference["final"])
            # Beyond the range of `values`, this applies the change of the nearest end.
            estimates[indices] += np.interp(estimates[indices], values, final_values - values)
    results = rows["objective"].to_numpy()
    if not np.isnan(results).all():
        estimates = sign * np.minimum(sign * estimates, np.nanmax(sign * results))
    return np.where(np.isnan(results), estimates, results)


def _collect_references(
    rows: pl.DataFrame, curves: pl.DataFrame, stage_columns: list[str]
) -> dict[tuple[object, ...], pl.DataFrame]:
    """Pair each intermediate `value` of a complete design with its `final` one, by stage."""
    observations = rows.select("genotype", *stage_columns, value="partial_objective")
    if "trial_steps" in rows and "id" in rows and len(curves):
        reports = curves.select("run", "id", trial_steps="step", value="objective")
        trials = rows.select("run", "id", "genotype", *stage_columns[:-1])
        reports = trials.join(reports, ["run", "id"]).select(observations.columns)
        observations = pl.concat([observations, reports], how="vertical_relaxed")
    final_values = rows.group_by("genotype").agg(final=pl.col("objective").mean())
    pairs = observations.join(final_values, "genotype")
    pairs = pairs.filter((pl.col("final") - pl.col("value")).is_finite())
    return pairs.partition_by(stage_columns, as_dict=True)
