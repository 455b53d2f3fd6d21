"""Submits jobs with submitit, and follows them with `squeue`: a cluster may have no `sacct`."""

import getpass
import importlib
import io
import logging
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from evoarch.errors import UserError
from evoarch.support.secrets import decode_secrets, encode_secrets, redact_secrets

logger = logging.getLogger(__name__)

QUEUE_POLL_SECONDS, COMMAND_TIMEOUT_SECONDS = 5.0, 60
FILE_DELAY_SECONDS = 60
"""How long a shared file system may take to show the files of a job that has completed."""

UNKNOWN_ERROR_SECONDS = 600
"""How long any `sbatch` error is retried, if Slurm has accepted the same parameters before."""

FINAL_STATES = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "TIMEOUT"),
}
SUBMIT_LIMIT_ERROR = "(Max|Grp)SubmitJob"
"""The user has too many jobs in the queue."""

_TRANSIENT_ERROR = re.compile(
    r"(?i)timed out|temporarily|try again|unable to contact|standby mode|zero bytes|queue full|"
    rf"communication \w+ failure|connection (refused|reset)|{SUBMIT_LIMIT_ERROR}"
)
# PartitionNodeLimit also means drained nodes, and InvalidAccount an unreachable database.
_PERMANENT_REASON = re.compile(
    r"BadConstraints|DependencyNeverSatisfied|InvalidQOS|Partition(Config|TimeLimit)|"
    r"(Account|QOS)NotAllowed|(Assoc|QOS)Max\w+PerJob(Limit)?|QOSMin\w+"
)
_PARAMETER_ALIASES = {
    "name": "job_name",
    "timeout_min": "time",
    "tasks_per_node": "ntasks_per_node",
}


class QueueEntry(NamedTuple):
    job_id: str
    state: str
    reason: str
    run_time: str
    name: str

    @property
    def is_active(self) -> bool:
        return self.state not in FINAL_STATES

    @property
    def run_seconds(self) -> int:
        """The time for which the job has run, without the time for which it was suspended."""
        fields = reversed(re.findall(r"\d+", self.run_time))
        return sum(int(n) * unit for n, unit in zip(fields, (1, 60, 3600, 86400), strict=False))


class SubmissionError(UserError):
    """`sbatch` has rejected a job."""


class _EncodedCaller:
    """Makes a pickled call whose secrets are encoded, since submitit writes it to a file."""

    def __call__(self, payload: bytes) -> Any:
        function, arguments = cloudpickle.loads(decode_secrets(payload))
        return function(*arguments)

    def checkpoint(self, payload: bytes) -> Any:
        """Tell submitit what to requeue at the time limit."""
        return importlib.import_module("submitit").helpers.DelayedSubmission(self, payload)


class SlurmClient:
    """Runs Slurm's commands for jobs that share one set of submitit's parameters."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        named = {key.removeprefix("slurm_"): x for key, x in parameters.items() if x is not None}
        self.parameters = {_PARAMETER_ALIASES.get(key, key): x for key, x in named.items()}
        if memory := self.parameters.pop("mem_gb", None):
            if not isinstance(memory, int | float):
                raise UserError(f"The Slurm parameter mem_gb must be a number, not {memory!r}.")
            self.parameters.setdefault("mem", f"{int(memory * 1024)}MB")
        options = self.parameters.get("additional_parameters", {})
        variable = os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        self.clusters = {variable or options.get("clusters") or options.get("cluster") or ""}
        """The values of `--clusters` under which jobs are looked up. Empty is the local cluster."""

        self._logged_messages: set[str] = set()
        self._has_submitted_job = self._has_seen_running_job = False
        self._first_error_time = math.inf

    def submit_jobs(
        self, directory: Path, function: Callable[..., Any], calls: Sequence[Any], **overrides: Any
    ) -> list[Any]:
        """Submit a job, or an array, that calls `function` with each of the `calls`' arguments.

        Raises:
            SubmissionError: If `sbatch` fails. Pass it to `check_submission_error`.
        """
        try:
            import submitit
        except ModuleNotFoundError:
            raise UserError('Slurm needs an extra: pip install ".[submitit]".') from None
        if not shutil.which("sbatch"):
            raise UserError("Slurm is not available here: there is no sbatch on the PATH.")
        if "%" in str(directory.resolve().parent):
            raise UserError(f"Slurm reads the % in {directory} as a pattern. Set another output.")
        # With time=None the partition's limit applies. AutoExecutor would make it five minutes.
        parameters: dict[str, Any] = {"time": None} | self.parameters | overrides
        setup = "\n".join(parameters.get("setup", ()))
        if redact_secrets(setup) != setup:
            parameters["setup"] = ['eval "$EVOARCH_SLURM_SETUP"']
        try:
            executor = submitit.SlurmExecutor(directory, parameters.pop("max_num_timeout", 0))
            executor.update_parameters(**parameters)
        except (ValueError, TypeError) as error:
            raise UserError(f"submitit rejects a Slurm parameter. {error}") from None
        payloads = [encode_secrets(cloudpickle.dumps((function, call))) for call in calls]
        job_paths = submitit.core.utils.JobPaths
        try:
            with _set_sbatch_environment(submitit, setup), redirect_stderr(io.StringIO()):
                jobs = executor.map_array(_EncodedCaller(), payloads)
        except submitit.core.utils.FailedJobError as error:
            parent = job_paths.get_first_id_independent_folder(directory)
            for path in (*parent.glob("?" * 32 + ".pkl"), *parent.glob(".submission_file_*")):
                path.unlink(missing_ok=True)
            raise SubmissionError(f"Slurm rejects the job:\n{str(error).strip()}") from None
        script = job_paths(directory, jobs[0].job_id.partition("_")[0]).submission_file
        script.write_bytes(redact_secrets(script.read_bytes()))
        self._has_submitted_job, self._first_error_time = True, math.inf
        return jobs

    def check_submission_error(self, error: SubmissionError) -> None:
        """Raise `error`, unless the submission should be tried again."""
        self._first_error_time = min(self._first_error_time, time.monotonic())
        is_recent = time.monotonic() - self._first_error_time < UNKNOWN_ERROR_SECONDS
        if not (_TRANSIENT_ERROR.search(str(error)) or (self._has_submitted_job and is_recent)):
            raise error
        self._log_once(logging.WARNING, f"{error}\nThe job will be submitted again.")

    def list_jobs(self, *, must_work: bool = False) -> list[QueueEntry] | None:
        """Return the user's jobs, with those that just ended, or None if `squeue` fails.

        Raises:
            UserError: If `must_work` is set, and the failure is not a transient one.
        """
        options = ["--noheader", "--array", "--states=all", "--all", "--format=%i|%T|%r|%M|%j"]
        results = self._run_command("squeue", *options, f"--user={getpass.getuser()}")
        if errors := [result.stderr.strip() for result in results if result.returncode]:
            if must_work and not _TRANSIENT_ERROR.search(errors[0]):
                raise UserError(f"Slurm is not available here, since squeue fails: {errors[0]}")
            self._log_once(logging.WARNING, f"squeue failed: {errors[0]}")
            return None
        lines = (line for result in results for line in result.stdout.splitlines())
        return [QueueEntry(*line.split("|", 4)) for line in lines if line.count("|") >= 4]

    def check_pending_jobs(self, entries: Collection[QueueEntry]) -> None:
        """Log why the jobs wait if none runs. Raise if Slurm can never start such a job."""
        is_running = any(entry.state == "RUNNING" for entry in entries)
        self._has_seen_running_job |= is_running
        for entry in (entry for entry in entries if entry.state == "PENDING"):
            if _PERMANENT_REASON.fullmatch(entry.reason) and not self._has_seen_running_job:
                raise UserError(
                    f"Slurm cannot start job {entry.job_id} ({entry.reason}). Check its cores, "
                    "memory, time limit and account against those of the partition."
                )
            if not is_running and entry.reason != "None":
                self._log_once(logging.INFO, f"Waiting in Slurm's queue ({entry.reason}).")

    def cancel_job(self, name: str, job_id: str | None = None) -> None:
        """Cancel the jobs called `name`, or one of them. An id alone is unique to one cluster."""
        self._run_command("scancel", f"--name={name}", *filter(None, [job_id]))

    def read_exit_code(self, job_id: str) -> int:
        """Return the exit code of a job that just ended, negative for a signal, or 1 if unknown."""
        output = "".join(r.stdout for r in self._run_command("scontrol", "show", "job", job_id))
        match = re.search(r"\sExitCode=(\d+):(\d+)", output)
        return int(match[1]) or -int(match[2]) if match else 1

    def has_gpus(self) -> bool:
        """Return whether Slurm allocates GPUs, which a job must then request."""
        return any("gpu" in r.stdout for r in self._run_command("sinfo", "-h", "--format=%G"))

    def _run_command(self, program: str, *arguments: str) -> list[subprocess.CompletedProcess[str]]:
        prefixes = ("SQUEUE_", "SCANCEL_", "SINFO_")
        environment = {key: x for key, x in os.environ.items() if not key.startswith(prefixes)}
        results = []
        for cluster in self.clusters:
            command = [program, *([f"--clusters={cluster}"] if cluster else []), *arguments]
            try:
                results.append(
                    subprocess.run(
                        command,
                        env=environment,
                        capture_output=True,
                        text=True,
                        errors="replace",
                        timeout=COMMAND_TIMEOUT_SECONDS,
                    )
                )
            except (subprocess.TimeoutExpired, OSError) as error:
                results.append(subprocess.CompletedProcess(command, 1, "", str(error)))
        return results

    def _log_once(self, level: int, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            logger.log(level, message)


@contextmanager
def _set_sbatch_environment(submitit: Any, setup: str) -> Iterator[None]:
    """If this process is a Slurm job itself, keep its allocation from passing to new jobs."""
    prefixes = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")
    kept = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    with submitit.helpers.clean_env() if "SLURM_JOB_ID" in os.environ else nullcontext():
        os.environ.update(kept, EVOARCH_SLURM_SETUP=setup)
        try:
            yield
        finally:
            del os.environ["EVOARCH_SLURM_SETUP"]
