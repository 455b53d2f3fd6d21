"""Runs each trial as a Slurm job. Jobs outlive the search, which finds them again by name."""

import logging
import math
import secrets
import time
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evoarch.config.job import Job
from evoarch.errors import FailureKind, UserError
from evoarch.executors.base import Executor, ReportHandler, TrainingExecutor, TrialResult
from evoarch.executors.devices import is_gpu, to_allocated_device
from evoarch.executors.environment import WorkerSetup
from evoarch.executors.slurm_job import FILE_POLL_SECONDS, TrialChannel, get_patch_path, run_job
from evoarch.identity.hashing import digest
from evoarch.storage.journal import Storage
from evoarch.storage.layout import SLURM
from evoarch.support import signals, slurm
from evoarch.support.files import format_path, open_atomically
from evoarch.support.secrets import encode_secrets
from evoarch.training.execution import classify_kill
from evoarch.training.failures import to_signal_number
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Report
from evoarch.training.trial import Trial

logger = logging.getLogger(__name__)

THREAD_SETUP = [
    "export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}",
    "export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SRUN_CPUS_PER_TASK}",
]
RESERVED_PARAMETERS = {"job_name", "nodes", "ntasks_per_node"}


@dataclass(eq=False)
class Attempt:
    """One submission of a trial."""

    trial: Trial
    channel: TrialChannel
    name: str
    job_id: str | None = None
    """None until `sbatch` has accepted the job."""

    initial_step: int | None = None
    """How many steps the trial had when this job started to train it. None before that."""

    last_step: int = 0
    load_seconds: int | None = None
    """The part of the job's run time that does not count towards `timeout`."""

    final_reports: list[Report] = field(default_factory=list)
    """The report at which the trial was told to exit, and those that it sent before it did."""

    end_time: float | None = None
    outcome: Outcome | None = None


class SlurmExecutor(TrainingExecutor):
    def __init__(self, job: Job, storage: Storage) -> None:
        super().__init__(job, storage)
        if storage.path is None:
            raise UserError("problem.executor=slurm needs an output that all nodes can access.")
        # The random suffix tells these jobs from those of a deleted search with the same output.
        root, run_name = storage.path.parents[1] / SLURM, storage.path.stem
        default = root / f"{run_name}_{secrets.token_hex(3)}"
        self._directory = next(root.glob(f"{run_name}_*"), default)
        self._output_prefix = f"evoarch-{digest(str(storage.path.resolve()))[:8]}-"
        self._name_prefix = f"{self._output_prefix}{self._directory.name}-"
        self._client, self._setup = self._create_client(), WorkerSetup(job)
        self._setup_path = self._directory / f"setup-{zlib.crc32(self._setup.payload):08x}.pickle"
        self.attempts: dict[int, Attempt] = {}
        self._next_poll_time, self._has_started_trial = 0.0, False
        uses_slurm = self.problem.executor == "slurm"  # False in a `SlurmHandover`
        while (entries := self._list_jobs(must_work=uses_slurm)) is None and uses_slurm:
            signals.check(slurm.QUEUE_POLL_SECONDS)
        self._previous_jobs: dict[str, str] = {}
        """The ids of the active jobs that an interrupted search has left, by name."""

        for entry in (entry for entry in entries or () if entry.is_active):
            is_usable = uses_slurm or entry.state != "PENDING"
            if is_usable and entry.name.startswith(self._name_prefix):
                self._previous_jobs[entry.name] = entry.job_id
            else:
                self._client.cancel_job(entry.name)

    def submit_trial(self, trial: Trial) -> None:
        if not self.adopt_trial(trial):
            self.attempts[trial.id] = attempt = self._create_attempt(trial)
            self._submit_job(attempt)

    def adopt_trial(self, trial: Trial) -> bool:
        """Take over an interrupted search's running or finished job, if `trial` has one."""
        attempt = self._create_attempt(trial)
        attempt.job_id = self._previous_jobs.pop(attempt.name, None)
        kinds = {kind for kind, _ in TrialChannel(attempt.channel.directory).read_new_events()}
        if "error" in kinds or attempt.channel.read_answer()[1]:  # aborted, or paused before
            self._client.cancel_job(attempt.name)
            attempt.channel.remove_files()
        elif attempt.job_id or "done" in kinds:
            self.attempts[trial.id] = attempt
        return trial.id in self.attempts

    def wait_for_event(self, on_report: ReportHandler) -> TrialResult:
        while (result := self.poll_result(on_report)) is None:
            signals.check(FILE_POLL_SECONDS)
        return result

    def poll_result(self, on_report: ReportHandler) -> TrialResult | None:
        """Handle the jobs' new events, and return the result of a trial that has exited."""
        entries = None
        if time.monotonic() >= self._next_poll_time:
            # Before the events, since a job that is listed as ended has written all of them.
            entries = self._list_jobs()
            self._next_poll_time = time.monotonic() + slurm.QUEUE_POLL_SECONDS
            self._client.check_pending_jobs(entries or [])
        pending_ids = {entry.job_id for entry in entries or () if entry.state == "PENDING"}
        for attempt in self.attempts.values():
            if attempt.job_id in pending_ids:  # Slurm may have requeued it
                attempt.initial_step = None
            self._handle_events(attempt, on_report)
            if entries is not None and not attempt.outcome:
                attempt.outcome = self._check_job(attempt, entries)
        for trial_id, attempt in self.attempts.items():
            if attempt.outcome:
                result = self.store_result(trial_id, attempt.outcome)
                self.attempts.pop(trial_id).channel.remove_files()
                for report in attempt.final_reports[1:]:  # they count if a paused trial resumes
                    attempt.channel.append_event("report", report)
                return result
        return None

    def cancel_trial(self, trial_id: int) -> None:
        attempt = self.attempts.pop(trial_id)
        self._client.cancel_job(attempt.name)
        attempt.channel.remove_files()

    def close(self) -> None:
        """After an interruption, leave the running trials to be adopted. Cancel all other jobs."""
        names = {attempt.name for attempt in self.attempts.values() if not attempt.outcome}
        names |= self._previous_jobs.keys()
        running_ids = []
        for entry in (self._list_jobs() or []) if names else []:
            if entry.is_active and entry.name in names:
                if self.attempts and entry.state != "PENDING":
                    running_ids.append(entry.job_id)
                else:
                    self._client.cancel_job(entry.name)
        if running_ids:
            logger.info(
                "%d trials are still running, and their results are used if the search is "
                "resumed. To cancel them instead: scancel %s",
                len(running_ids),
                " ".join([*(f"-M {name}" for name in self._client.clusters if name), *running_ids]),
            )
        else:
            for path in self._directory.glob("setup-*"):  # it may hold the user's data
                path.unlink()

    def _create_client(self) -> slurm.SlurmClient:
        client, gpus = slurm.SlurmClient(self.problem.slurm), self.problem.gpus
        if gpus and gpus % 1 and self.problem.executor == "slurm":
            raise UserError(
                f"problem.gpus={gpus:g} must be an integer on Slurm. For a part of a GPU, set "
                "problem.slurm.gres instead."
            )
        parameters = client.parameters
        if reserved := parameters.keys() & RESERVED_PARAMETERS:
            raise UserError(f"problem.slurm.{min(reserved)} is set by the search. Remove it.")
        keys = " ".join([*parameters, *parameters.get("additional_parameters", ())])
        has_request = gpus is not None or "gpu" in keys or "gres" in keys
        if not has_request and any(map(is_gpu, self.problem.devices)) and client.has_gpus():
            gpus = 1
        for key, count in (("cpus_per_task", self.problem.cpus), ("gpus_per_node", gpus)):
            if count:
                parameters.setdefault(key, math.ceil(count))
        self._devices = [to_allocated_device(name, gpus) for name in self.problem.devices]
        setup = parameters.get("setup", [])
        parameters["setup"] = [*THREAD_SETUP, *([setup] if isinstance(setup, str) else setup)]
        parameters.setdefault("stderr_to_stdout", True)
        if (path := self._directory / "clusters").exists():
            client.clusters.update(path.read_text().split("\n"))
        return client

    def _create_attempt(self, trial: Trial) -> Attempt:
        key = f"{trial.id}-{digest([trial._genotype.tolist(), trial.seed, trial.fidelity])[:6]}"
        return Attempt(trial, TrialChannel(self._directory / key), self._name_prefix + key)

    def _list_jobs(self, *, must_work: bool = False) -> list[slurm.QueueEntry] | None:
        entries = self._client.list_jobs(must_work=must_work)
        return entries and [e for e in entries if e.name.startswith(self._output_prefix)]

    def _submit_job(self, attempt: Attempt) -> None:
        if not self._setup_path.exists():
            _write_file(self._setup_path, self._setup.payload)
            _write_file(self._directory / "clusters", "\n".join(self._client.clusters).encode())
        trial, directory = attempt.trial, attempt.channel.directory
        device = self._devices[trial.id % len(self._devices)] if self._devices else None
        call = (TrialChannel(directory), self._setup_path, trial, self.required, device)
        try:
            (job,) = self._client.submit_jobs(directory, run_job, [call], job_name=attempt.name)
            attempt.job_id = job.job_id
        except slurm.SubmissionError as error:
            self._client.check_submission_error(error)
            self._client.cancel_job(attempt.name)  # it may have been queued despite the error

    def _handle_events(self, attempt: Attempt, on_report: ReportHandler) -> None:
        events, answer = attempt.channel.read_new_events(), None
        can_stop = all(kind != "done" for kind, _ in events)
        for kind, content in events:
            if kind == "needs" and content[0] == self._setup_path.name:
                paths: Any = tuple(map(tuple, content[1]))
                _write_file(get_patch_path(self._setup_path, paths), self._setup.build_patch(paths))
            elif kind == "started" and content and content[0] == attempt.job_id:
                attempt.initial_step, attempt.load_seconds = content[1], None
                self._has_started_trial = True
                if self.problem.timeout:
                    self._next_poll_time = 0.0
            elif kind == "report":
                report = Report(*content)
                answer = report.step, on_report(attempt.trial.id, report, can_stop)
                attempt.final_reports += [report] if answer[1] else []
                attempt.last_step = max(attempt.last_step, report.step)
            elif kind == "done":
                attempt.outcome = Outcome(*content)
            elif kind == "error":
                raise UserError(content)
        if answer and can_stop:
            attempt.channel.write_answer(*answer)

    def _check_job(self, attempt: Attempt, entries: list[slurm.QueueEntry]) -> Outcome | None:
        """Return a failure if the job of an unfinished trial has ended or exceeded `timeout`."""
        if attempt.job_id is None:
            self._submit_job(attempt)
            return None
        entry = next((e for e in entries if e.job_id == attempt.job_id), None)
        if entry is None or entry.state == "COMPLETED":
            attempt.end_time = attempt.end_time or time.monotonic()
            if time.monotonic() - attempt.end_time < slurm.FILE_DELAY_SECONDS:
                return None
            entry = entry or slurm.QueueEntry(attempt.job_id, "UNKNOWN", "", "", attempt.name)
        elif entry.reason == "launch failed requeued held":  # it would stay pending for ever
            self._client.cancel_job(attempt.name)
            entry = entry._replace(state="BOOT_FAIL")
        elif entry.is_active:
            return self._check_timeout(attempt, entry)
        return self._classify_job_end(attempt, entry)

    def _check_timeout(self, attempt: Attempt, entry: slurm.QueueEntry) -> Outcome | None:
        if attempt.initial_step is None or entry.state != "RUNNING":
            return None
        if attempt.load_seconds is None:
            attempt.load_seconds = entry.run_seconds
        seconds = entry.run_seconds - attempt.load_seconds
        seconds_left = (self.problem.timeout or math.inf) + 1 - seconds  # Slurm rounds down
        if seconds_left > 0:
            self._next_poll_time = min(self._next_poll_time, time.monotonic() + seconds_left)
            return None
        self._client.cancel_job(attempt.name)
        return self.build_timeout_outcome(seconds)

    def _classify_job_end(self, attempt: Attempt, entry: slurm.QueueEntry) -> Outcome:
        if entry.state == "CANCELLED":
            raise UserError(
                f"Trial {attempt.trial.id}'s Slurm job {entry.job_id} was cancelled, so the search "
                "has stopped. That trial runs again when the search is resumed."
            )
        kind = FailureKind.INFRASTRUCTURE
        if entry.state == "FAILED":
            exit_code = self._client.read_exit_code(entry.job_id)
            kind = classify_kill(to_signal_number(exit_code), attempt.trial)
        elif entry.state == "OUT_OF_MEMORY":
            kind = FailureKind.OUT_OF_MEMORY
        elif entry.state == "TIMEOUT" and attempt.last_step <= (attempt.initial_step or 0):
            kind = FailureKind.TIMEOUT  # with a new step, it may finish from its checkpoint
        error = f"The Slurm job ended as {entry.state.replace('_', ' ')}. "
        error += f"Its log is in {format_path(attempt.channel.directory)}."
        if attempt.initial_step is None and kind is not FailureKind.INFRASTRUCTURE:
            if not self._has_started_trial:
                raise UserError(f"{error} It had not loaded the objective yet.")
            kind = FailureKind.INFRASTRUCTURE  # other jobs have loaded it, so its node is at fault
        return Outcome({}, entry.run_seconds - (attempt.load_seconds or 0), error, kind)


class SlurmHandover(Executor):
    """Resumes a Slurm search on another executor, but collects the jobs that it had started."""

    def __init__(self, previous: SlurmExecutor, current: Executor) -> None:
        self._previous, self._current, self.capacity = previous, current, current.capacity
        self._current_ids: set[int] = set()

    def submit_trial(self, trial: Trial) -> None:
        if not self._previous.adopt_trial(trial):
            self._current_ids.add(trial.id)
            self._current.submit_trial(trial)

    def wait_for_event(self, on_report: ReportHandler) -> TrialResult:
        if not self._current_ids:
            return self._previous.wait_for_event(on_report)
        result = self._previous.poll_result(on_report) if self._previous.attempts else None
        result = result or self._current.wait_for_event(on_report)
        self._current_ids.discard(result.trial_id)
        return result

    def cancel_trial(self, trial_id: int) -> None:
        (self._current if trial_id in self._current_ids else self._previous).cancel_trial(trial_id)
        self._current_ids.discard(trial_id)

    def close(self) -> None:
        self._current.close()
        self._previous.close()


def _write_file(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(encode_secrets(content))
