"""Runs a sweep's jobs as Slurm arrays.

Hydra's launcher would wait for ever for a cancelled job, discard all results if one job fails, and
leave the jobs queued when it is interrupted.
"""

import logging
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from evoarch.cli.hydra_adapter import JobReturn, create_job_return, list_submitit_calls
from evoarch.errors import UserError
from evoarch.support import slurm
from evoarch.support.files import format_path

logger = logging.getLogger(__name__)

FILE_POLL_SECONDS = 0.3
_ARRAY_SIZE_ERROR = re.compile(rf"Invalid job array specification|{slurm.SUBMIT_LIMIT_ERROR}")


class SlurmArray:
    def __init__(self, launcher: Any, build_failure: Callable[[Sequence[str], str], Any]) -> None:
        """`build_failure` takes the overrides of a job that has no result, and the cause."""
        self._launcher, self._build_failure = launcher, build_failure
        self._client = slurm.SlurmClient(launcher.params)
        self._directory = Path(self._client.parameters.pop("submitit_folder"))

    def launch(self, overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """Run the jobs, in consecutive arrays if Slurm limits the size of one."""
        calls, results = list_submitit_calls(overrides, initial_job_idx), list[JobReturn]()
        max_size = len(calls)
        while remaining := calls[len(results) :]:
            jobs = self._submit_array(remaining[:max_size])
            array_id, max_size = jobs[0].job_id.partition("_")[0], len(jobs)
            try:
                logger.info("Submitted %d jobs to Slurm, as %s.", len(jobs), array_id)
                states = self._wait_for_jobs(jobs)
            except (KeyboardInterrupt, UserError):
                self._client.cancel_job(self._client.parameters["job_name"], array_id)
                raise
            results += map(self._read_result, jobs, overrides[len(results) :], states)
        return results

    def _submit_array(self, calls: list[Any]) -> list[Any]:
        """Submit the `calls`, or as many of the first ones as Slurm accepts."""
        while True:
            try:
                return self._client.submit_jobs(self._directory, self._launcher, calls)
            except slurm.SubmissionError as error:
                if len(calls) > 1 and _ARRAY_SIZE_ERROR.search(str(error)):
                    calls = calls[: (len(calls) + 1) // 2]
                else:
                    self._client.check_submission_error(error)
                    time.sleep(slurm.QUEUE_POLL_SECONDS)

    def _wait_for_jobs(self, jobs: Sequence[Any]) -> list[str]:
        """Wait until each job has a result or has left the queue, and return their last states."""
        states, deadlines, waiting, next_poll_time = {}, dict[str, float](), list(jobs), 0.0
        while waiting:
            if (now := time.monotonic()) >= next_poll_time:
                next_poll_time = now + slurm.QUEUE_POLL_SECONDS
                if (entries := self._client.list_jobs()) is None:
                    continue
                ids = {job.job_id for job in waiting}
                listed = {entry.job_id: entry for entry in entries if entry.job_id in ids}
                self._client.check_pending_jobs(listed.values())
                for job_id in ids:
                    entry = listed.get(job_id)
                    states[job_id] = entry.state if entry else "no longer listed"
                    if entry and entry.is_active:
                        deadlines.pop(job_id, None)  # it may have been requeued
                    elif entry and entry.state != "COMPLETED":
                        deadlines.setdefault(job_id, next_poll_time)
                    else:
                        deadlines.setdefault(job_id, now + slurm.FILE_DELAY_SECONDS)
                waiting = [job for job in waiting if deadlines.get(job.job_id, now + 1) > now]
            time.sleep(FILE_POLL_SECONDS)
            waiting = [job for job in waiting if not job.paths.result_pickle.exists()]
        return [states.get(job.job_id, "with an error") for job in jobs]

    def _read_result(self, job: Any, overrides: Sequence[str], state: str) -> JobReturn:
        if job.paths.result_pickle.exists() and not job.exception():
            return job.results()[0]
        cause = f"Slurm ended it ({state}). The logs are in {format_path(job.paths.folder.parent)}."
        return create_job_return(self._build_failure(overrides, cause))
