"""Runs one trial in a Slurm job, which exchanges files with the search.

The job continues while no search is running. Each file has one writer, as NFS requires.
"""

import dataclasses
import json
import os
import signal
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from evoarch.errors import FailureKind, UserError
from evoarch.executors.devices import assign_devices
from evoarch.executors.environment import AttributePath, apply_patch, load_task
from evoarch.identity.dependencies import store_dependency_record
from evoarch.identity.hashing import digest
from evoarch.support import signals
from evoarch.support.files import open_atomically
from evoarch.support.secrets import decode_secrets, redact_secrets, redact_standard_streams
from evoarch.training.execution import execute_trial
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Report
from evoarch.training.trial import Trial

ANSWER_TIMEOUT_SECONDS, MAX_WAIT_FRACTION = 5.0, 0.1
"""A report waits up to this timeout for its answer, and all reports together for the timeout plus
this fraction of the job's time. A late answer stops the trial at its next report."""

PATCH_TIMEOUT_SECONDS, FILE_POLL_SECONDS = 120, 0.05


class TrialChannel:
    """The job appends events: `needs`, `started`, `report`, and finally `done` or `error`.
    The search replaces the answer to the latest report."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._offset = directory, 0
        self._events_path, self._answer_path = directory / "events.jsonl", directory / "answer.json"

    def append_event(self, kind: str, content: Any) -> None:
        with self._events_path.open("a") as file:  # the first newline ends a truncated line
            file.write(f"\n{json.dumps([kind, content])}\n")

    def read_new_events(self) -> list[tuple[str, Any]]:
        events = []
        with suppress(FileNotFoundError), self._events_path.open("rb") as file:
            file.seek(self._offset)
            complete_lines = file.read().rpartition(b"\n")[0]
            self._offset += len(complete_lines)
            for line in complete_lines.splitlines():
                with suppress(ValueError):
                    events.append(json.loads(line))
        return events

    def write_answer(self, step: int, must_exit: bool) -> None:
        with open_atomically(self._answer_path, durable=False) as file:
            file.write(json.dumps([step, must_exit]).encode())

    def read_answer(self) -> tuple[int, bool]:
        with suppress(OSError, ValueError):
            return json.loads(self._answer_path.read_bytes())
        return 0, False

    def remove_files(self) -> None:
        for path in (self._events_path, self._answer_path, *self.directory.glob("*.pkl")):
            path.unlink(missing_ok=True)


def get_patch_path(setup_path: Path, paths: tuple[AttributePath, ...]) -> Path:
    return setup_path.with_suffix(f".{digest(paths)[:8]}.pickle")


def run_job(channel: TrialChannel, *arguments: Any) -> None:
    """Call `_run_trial`, and pass on an error that must end the search."""
    # submitit's handlers would ignore a cancellation, and exit well before the time limit.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    with redact_standard_streams():
        try:
            _run_trial(channel, *arguments)
        except UserError as error:
            channel.append_event("error", redact_secrets(str(error)))


def _run_trial(
    channel: TrialChannel, setup_path: Path, trial: Trial, required: list[str], device: str | None
) -> None:
    past_events = channel.read_new_events()  # there are some if Slurm has requeued the job
    if any(kind == "done" for kind, _ in past_events):
        return
    try:
        task, decode, differing_paths = load_task(decode_secrets(setup_path.read_bytes()))
        if differing_paths:
            channel.append_event("needs", [setup_path.name, differing_paths])
            if not _wait_for_file(patch_path := get_patch_path(setup_path, differing_paths)):
                return
            apply_patch(decode_secrets(patch_path.read_bytes()))
    except UserError:
        raise
    except (Exception, SystemExit):
        message = f"A Slurm job could not load the objective:\n{traceback.format_exc()}"
        raise UserError(message) from None
    try:
        device = device or assign_devices([], 1)[0].name
    except UserError as error:  # this node's GPU driver is broken
        channel.append_event("done", Outcome({}, 0.0, str(error), FailureKind.INFRASTRUCTURE))
        return
    past_reports = (Report(*content) for kind, content in past_events if kind == "report")
    reports = {report.step: report for report in (*trial._reports, *past_reports)}
    trial = dataclasses.replace(trial, _reports=tuple(reports.values())).with_design(decode)
    channel.append_event("started", [os.environ["SLURM_JOB_ID"], len(reports)])
    sender = _ReportSender(channel, trial._output_directory)
    with signals.watching():
        outcome = execute_trial(task, trial, device, required, sender.send_report)
    sender.send_event("done", outcome._replace(error=redact_secrets(outcome.error)))


def _wait_for_file(path: Path) -> bool:
    deadline = time.monotonic() + PATCH_TIMEOUT_SECONDS
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(FILE_POLL_SECONDS)
    return path.exists()


class _ReportSender:
    def __init__(self, channel: TrialChannel, output_directory: Path) -> None:
        self._channel, self._output_directory = channel, output_directory
        self._start_time, self._waited_seconds = time.monotonic(), 0.0

    def send_event(self, kind: str, content: Report | Outcome) -> None:
        """Also store the dependencies where a resumed search checks them before it reads events."""
        store_dependency_record(self._output_directory, content.dependencies or {})
        self._channel.append_event(kind, content)

    def send_report(self, report: Report) -> bool:
        self.send_event("report", report)
        sent_time = time.monotonic()
        credit = MAX_WAIT_FRACTION * (sent_time - self._start_time) - self._waited_seconds
        timeout = ANSWER_TIMEOUT_SECONDS + min(credit, 0)
        while True:
            (step, must_exit), seconds = self._channel.read_answer(), time.monotonic() - sent_time
            if must_exit or step >= report.step or seconds >= timeout:
                self._waited_seconds += seconds
                return must_exit
            signals.check(FILE_POLL_SECONDS)
