"""Follows a trial's parents back to the first, to find the designs that trained its weights."""

import polars as pl

SCHEDULE_SCHEMA = {
    "start_step": pl.Int64,
    "end_step": pl.Int64,
    "id": pl.Int64,
    "genotype": pl.String,
}


def build_schedule(history: pl.DataFrame, run: int, trial_id: int) -> pl.DataFrame:
    """Build one row for each stretch of steps with the same design. `id` is its last trial's."""
    trials = {row["id"]: row for row in history.filter(run=run).iter_rows(named=True)}
    rows: list[dict[str, object]] = []
    trial = trials.get(trial_id)
    while trial:
        parent = trials.get(trial.get("parent_id"))
        if not rows or rows[0]["genotype"] != trial["genotype"]:
            end_step = trial.get("lineage_steps") or trial.get("trial_steps") or 1
            rows.insert(0, {"end_step": end_step, "id": trial["id"], "genotype": trial["genotype"]})
        rows[0]["start_step"] = parent["lineage_steps"] if parent else 0
        trial = parent
    return pl.DataFrame(rows, SCHEDULE_SCHEMA)
