"""The names of the files in an output directory."""

from pathlib import Path

MANIFEST = "job.json"
SWEEP = "sweep.json"
LOCK = ".lock"
CHECKPOINTS = "checkpoints"
JOURNALS = "journals"
RESERVE = ".reserve"
LARGER_BUDGET = "larger-budget"
"""The prefix of the directory in which repeats run again, while the old rows stay."""

REPLACEMENT = ".replacement"
"""That directory once it is complete, until its files have replaced the old ones."""

EVALUATIONS = "evaluations"
SLURM = "slurm"


def get_journal_path(directory: Path, run: int) -> Path:
    return directory / JOURNALS / f"run-{run}.jsonl"


def has_results(path: Path) -> bool:
    patterns = ("runs.parquet", f"{CHECKPOINTS}/*.runs.parquet")
    has_events = any(file.stat().st_size for file in path.glob(f"{JOURNALS}/run-*.jsonl"))
    return has_events or any(any(path.glob(pattern)) for pattern in patterns)


def get_trial_directory_name(run: int, trial_id: int | None) -> str:
    return f"{EVALUATIONS}/{run}-{trial_id}"
