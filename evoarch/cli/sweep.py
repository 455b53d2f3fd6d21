"""`evoarch -m`: runs many jobs in one directory, and writes a report of them."""

import json
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

from evoarch import options
from evoarch.cli.composition import Composition
from evoarch.cli.interpolation import get_unresolved_settings, resolve_settings
from evoarch.cli.sweep_jobs import JobEnd, run_sweep_jobs
from evoarch.config.environment import unwrap_setting
from evoarch.errors import UserError
from evoarch.report.builder import build_report
from evoarch.report.options import ReportOptions
from evoarch.storage.layout import MANIFEST, SWEEP, has_results
from evoarch.storage.output_paths import create_dated_directory
from evoarch.storage.reader import read_sweep
from evoarch.support.files import open_atomically
from evoarch.support.signals import TerminationSignal

MAX_LISTED_JOBS = 5


def run_sweep(composition: Composition) -> None:
    """Run or resume the sweep. Raise `UserError` at its end if any job has failed."""
    directory = _resolve_directory(composition)
    if (directory / MANIFEST).exists() or has_results(directory):
        raise UserError(
            f"{directory} holds a single job's results. Name another output for a sweep."
        )
    keep_directory = directory.exists()
    earlier_keys = read_sweep(directory).get("swept", [])
    swept_keys = list(dict.fromkeys([*earlier_keys, *composition.swept_keys]))
    report_settings = composition.report_settings
    report_options = options.create_instance(ReportOptions, report_settings, "report")
    state = {"swept": swept_keys, "report": report_settings, "finished": False, "failed": {}}
    _write_state(directory, state)
    try:
        job_ends = run_sweep_jobs(composition, directory.resolve(), swept_keys)
        failures = [job_end for job_end in job_ends if job_end.error]
        _write_state(directory, state | {"finished": True, "failed": dict(failures)})
    except (KeyboardInterrupt, TerminationSignal, OSError) as error:
        keep_directory |= not isinstance(error, OSError)
        error.__notes__ = [f"Finished results are kept: add output={directory} to continue."]
        raise
    finally:
        if not (keep_directory or _has_started_jobs(directory)):
            shutil.rmtree(directory)
    if len(failures) < len(job_ends):
        build_report([directory], None, report_options, composition.plugins)
    if failures:
        raise UserError(_format_failures(failures, len(job_ends)))


def _resolve_directory(composition: Composition) -> Path:
    output = get_unresolved_settings(composition.config)["output"]
    for key in composition.swept_keys:
        if "${" + key.replace("method", "algorithm") in str(output):
            raise UserError(f"A sweep has one output, which cannot depend on the swept {key}.")
    if "${" in str(output):
        output = unwrap_setting(resolve_settings(composition.config)["output"])
    label = composition.config.hydra.runtime.choices.get("experiment") or "sweep"
    return Path(str(output or create_dated_directory(label))).expanduser()


def _has_started_jobs(directory: Path) -> bool:
    patterns = (f"*/{MANIFEST}", ".submitit/*/*_submitted.pkl")
    return any(any(directory.glob(pattern)) for pattern in patterns)


def _write_state(directory: Path, state: dict[str, Any]) -> None:
    with open_atomically(directory / SWEEP) as file:
        file.write(json.dumps(state, indent=1).encode())


def _format_failures(failures: list[JobEnd], job_count: int) -> str:
    labels_by_error = defaultdict(list)
    for label, error in failures:
        labels_by_error[error].append(label)
    lines = [f"{len(failures)} of {job_count} jobs failed."]
    for error, labels in labels_by_error.items():
        lines += ["", *(f"  {label}" for label in labels[:MAX_LISTED_JOBS])]
        if len(labels) > MAX_LISTED_JOBS:
            lines.append(f"  and {len(labels) - MAX_LISTED_JOBS} more")
        lines.append(str(error).strip())
    return "\n".join(lines)
