"""Runs jobs on Hydra's launchers so that a killed worker affects only the job that it was running.

Hydra's own `launch` methods raise when any worker dies, which discards the whole batch's results.
"""

import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from hydra.errors import ConfigCompositionException

from evoarch.cli import hydra_adapter
from evoarch.cli.hydra_adapter import JobResult, Overrides, to_job_result
from evoarch.cli.worker_pool import WorkerLostError, WorkerPool
from evoarch.errors import TrialError

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.05

Jobs: TypeAlias = Mapping[int, Overrides]
JobResults: TypeAlias = Iterator[tuple[int, JobResult]]


class JobRunner:
    """Runs batches of jobs on one Hydra launcher. Call `close` to stop its workers."""

    def __init__(self, launcher: Any, *, retry_slurm_jobs: bool) -> None:
        self.kind = hydra_adapter.get_launcher_kind(launcher)
        self._launcher, self._retry_slurm_jobs = launcher, retry_slurm_jobs
        self._pool = None
        if self.kind == "joblib":
            self._pool = WorkerPool(launcher.joblib["n_jobs"], launcher.joblib.get("timeout"))

    def run_jobs(self, jobs: Jobs) -> JobResults:
        """Yield each job's index and result as it ends. A job whose worker dies is retried once."""
        lost_jobs = {}
        can_retry = self.kind != "submitit_slurm" or self._retry_slurm_jobs
        for index, result in self._launch_jobs(jobs):
            if can_retry and isinstance(result.error, WorkerLostError):
                logger.warning("Job #%d will run again. %s", index, result.error)
                lost_jobs[index] = jobs[index]
            else:
                yield index, result
        if self.kind == "submitit_slurm":
            yield from self._launch_jobs(lost_jobs)
            return
        # One at a time, since the memory use of other jobs may have caused the kill.
        for index, overrides in lost_jobs.items():
            yield from self._launch_jobs({index: overrides})

    def close(self) -> None:
        """Stop the worker processes."""
        if self._pool:
            self._pool.close()

    def _launch_jobs(self, jobs: Jobs) -> JobResults:
        if self.kind not in ("basic", "other"):
            hydra_adapter.prepare_launch(self._launcher, jobs)
        if self.kind == "joblib":
            return self._launch_on_pool(jobs)
        if self.kind == "submitit_local":
            return _launch_with_submitit(self._launcher, jobs)
        if self.kind == "ray":
            return _launch_on_ray(self._launcher, jobs)
        if self.kind == "submitit_slurm":
            from evoarch.cli.slurm_launcher import SlurmArray

            array = SlurmArray(self._launcher, lambda _, cause: WorkerLostError(cause))
            return _launch_in_batches(array, jobs)
        return _launch_in_batches(self._launcher, jobs)

    def _launch_on_pool(self, jobs: Jobs) -> JobResults:
        assert self._pool
        calls = {
            index: hydra_adapter.create_joblib_call(self._launcher, index, overrides)
            for index, overrides in jobs.items()
        }
        for index, value in self._pool.run_calls(calls):
            is_error = isinstance(value, Exception)
            yield index, JobResult(error=value) if is_error else to_job_result(value)


def _launch_in_batches(launcher: Any, jobs: Jobs) -> JobResults:
    """Call `launch`, which numbers its jobs consecutively, once for each range of indices."""
    for _, group in itertools.groupby(enumerate(sorted(jobs)), lambda pair: pair[1] - pair[0]):
        indices = [index for _, index in group]
        try:
            job_returns = launcher.launch([jobs[index] for index in indices], indices[0])
        except ConfigCompositionException as error:
            if len(indices) == 1:
                yield indices[0], JobResult(error=error)
            else:
                for index in indices:
                    yield from _launch_in_batches(launcher, {index: jobs[index]})
            continue
        for index, result in zip(indices, map(to_job_result, job_returns), strict=True):
            is_lost = isinstance(result.value, WorkerLostError)
            yield index, JobResult(error=result.value) if is_lost else result


def _launch_with_submitit(launcher: Any, jobs: Jobs) -> JobResults:
    import submitit

    parameters = dict(launcher.params)
    executor = submitit.AutoExecutor(parameters.pop("submitit_folder"), "local")
    executor.update_parameters(**parameters)
    running = {}
    try:
        for index, overrides in jobs.items():
            (arguments,) = hydra_adapter.list_submitit_calls([overrides], index)
            running[index] = executor.submit(launcher, *arguments)
        while running:
            time.sleep(POLL_SECONDS)
            for index in [index for index, job in running.items() if job.done()]:
                yield index, _read_submitit_result(running.pop(index))
    finally:
        for job in running.values():
            job.cancel()


def _read_submitit_result(job: Any) -> JobResult:
    if not job.paths.result_pickle.exists():
        message = f"The worker process was killed. Its log is {job.paths.stderr}."
        return JobResult(error=WorkerLostError(message))
    if error := job.exception():
        return JobResult(error=error)
    return to_job_result(job.results()[0])


def _launch_on_ray(launcher: Any, jobs: Jobs) -> JobResults:
    """Ray itself retries a task whose worker has died."""
    import ray

    indices = {}
    for index, overrides in jobs.items():
        try:
            indices[hydra_adapter.submit_ray_job(launcher, index, overrides)] = index
        except ConfigCompositionException as error:
            yield index, JobResult(error=error)
    while indices:
        (reference,), _ = ray.wait(list(indices))
        try:
            result = to_job_result(ray.get(reference))
        except ray.exceptions.RayError as error:
            result = JobResult(error=TrialError(str(error)))
        yield indices.pop(reference), result
