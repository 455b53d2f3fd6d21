"""Runs the jobs of an `evoarch -m` sweep on a Hydra launcher."""

import functools
import itertools
import logging
import os
import tempfile
import time
import traceback
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from evoarch.api import run_job
from evoarch.cli import format_error
from evoarch.cli.composition import Composition
from evoarch.cli.interpolation import resolve_settings, to_config_value
from evoarch.cli.launchers import JobRunner, Jobs
from evoarch.cli.overrides import quote_value
from evoarch.config.settings import resolve_job
from evoarch.errors import UserError
from evoarch.executors.devices import get_visible_gpus, select_worker_gpus
from evoarch.storage.output_paths import resolve_sweep_directory
from evoarch.support import signals
from evoarch.support.processes import exit_with_parent
from evoarch.support.secrets import (
    decode_secrets,
    encode_secrets,
    redact_secrets,
    redact_standard_streams,
)
from evoarch.support.signals import TerminationSignal

logger = logging.getLogger(__name__)


class JobEnd(NamedTuple):
    """A job's swept overrides, and its error message if it has failed."""

    label: str
    error: str | None = None


class LocalResources(NamedTuple):
    """What the jobs share that run in parallel on the machine of the sweep's process."""

    parent_pid: int
    gpus: tuple[str, ...]
    parallel_job_count: int
    lock_directory: str


@dataclass(frozen=True)
class SweepTask:
    """The task function of each job. It returns errors, and raises only for an interruption.

    Launchers may pickle it to disk, so the paths are stored with `encode_secrets`.
    """

    sweep_directory: str
    working_directory: str
    swept_keys: list[str]
    resources: LocalResources | None

    def __call__(self, config: DictConfig) -> JobEnd:
        overrides: Any = OmegaConf.to_container(HydraConfig.get().overrides.task, resolve=False)
        start_time = time.monotonic()
        with redact_standard_streams():
            try:
                with signals.watching():
                    self._run_job(config, overrides)
            except (UserError, OSError) as error:
                return self.report_failure(overrides, format_error(error))
            except TerminationSignal:
                raise
            except (Exception, SystemExit):
                return self.report_failure(overrides, traceback.format_exc())
            label = self._format_label(overrides)
            logger.info("done in %.1f s: %s", time.monotonic() - start_time, label)
        return JobEnd(label)

    def report_failure(self, overrides: Sequence[str], message: str) -> JobEnd:
        """Log that a job has failed, and return its `JobEnd`."""
        label = self._format_label(overrides)
        logger.warning("FAILED: %s", label)
        return JobEnd(label, redact_secrets(message))

    def _run_job(self, config: DictConfig, overrides: Sequence[str]) -> None:
        if self.resources:
            _initialize_worker(self.resources)
        os.chdir(decode_secrets(self.working_directory))
        job = resolve_job(resolve_settings(config))
        sweep_directory = Path(decode_secrets(self.sweep_directory))
        directory = resolve_sweep_directory(job, sweep_directory, self._select_swept(overrides))
        run_job(job, directory, quiet=bool(self.resources))

    def _select_swept(self, overrides: Sequence[str]) -> list[str]:
        unprefixed = (override.lstrip("+") for override in overrides)
        return [item for item in unprefixed if item.partition("=")[0] in self.swept_keys]

    def _format_label(self, overrides: Sequence[str]) -> str:
        return " ".join(self._select_swept(overrides)) or "the job"


def run_sweep_jobs(composition: Composition, directory: Path, keys: list[str]) -> list[JobEnd]:
    """Run every job into a subdirectory of `directory`, named by its values of the swept `keys`."""
    output = quote_value(to_config_value(directory))
    overrides = [f"output={output}", f"hydra.sweep.dir={output}", "hydra.mode=MULTIRUN"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as lock_directory:
        resources = _get_local_resources(composition, lock_directory)
        paths = encode_secrets(str(directory)), encode_secrets(str(Path.cwd()))
        task = SweepTask(*paths, keys, resources)
        return composition.application.run_sweep(
            composition.config_name,
            [*composition.overrides, *overrides],
            composition.sweep_parameters,
            task,
            functools.partial(_launch_jobs, task),
        )


def _launch_jobs(task: SweepTask, launcher: Any, jobs: Jobs) -> list[JobEnd]:
    # Slurm requeues a job after a node failure by itself, and a cancellation is deliberate.
    ends = {}
    with closing(JobRunner(launcher, retry_slurm_jobs=False)) as runner:
        for index, result in runner.run_jobs(jobs):
            if result.error is None:
                ends[index] = result.value
            else:
                advice = "Its finished results are kept, and the same command continues it."
                ends[index] = task.report_failure(jobs[index], f"{result.error} {advice}")
    return [ends[index] for index in jobs]


def _get_local_resources(composition: Composition, lock_directory: str) -> LocalResources | None:
    hydra_config, job_count = composition.config.hydra, composition.job_count
    launcher_name = hydra_config.runtime.choices["hydra/launcher"]
    if launcher_name == "joblib":
        import joblib

        job_count = min(job_count, joblib.effective_n_jobs(hydra_config.launcher.n_jobs))
    elif launcher_name != "submitit_local":
        return None
    shares_gpus = launcher_name == "joblib" or hydra_config.launcher.gpus_per_node
    try:
        gpus = tuple(get_visible_gpus()) if job_count > 1 and shares_gpus else ()
    except UserError:  # each job that needs a device raises it too
        gpus = ()
    return LocalResources(os.getpid(), gpus, job_count, lock_directory)


@functools.cache
def _initialize_worker(resources: LocalResources) -> filelock.BaseFileLock | None:
    """Assign the first unlocked subset of the GPUs. The cache keeps its lock until the exit."""
    exit_with_parent(resources.parent_pid)
    for index in itertools.count() if resources.gpus else ():
        lock = filelock.FileLock(Path(resources.lock_directory, str(index)), blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            continue
        os.environ |= select_worker_gpus(list(resources.gpus), index, resources.parallel_job_count)
        return lock
    return None
