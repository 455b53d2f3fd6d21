"""Chooses the executor for a job's trainings."""

from evoarch.config.job import Job
from evoarch.errors import UserError
from evoarch.executors.base import Executor
from evoarch.executors.inline import InlineExecutor
from evoarch.executors.process import ProcessExecutor
from evoarch.storage.journal import Storage
from evoarch.storage.layout import SLURM
from evoarch.support.processes import HAS_GROUPS
from evoarch.training import torchrun


def create_executor(job: Job, storage: Storage) -> Executor:
    problem = job.training_problem
    if problem.gpus and problem.gpus > 1 and problem.gpus % 1:
        raise UserError(f"problem.gpus must be an integer, or at most 1, not {problem.gpus}.")
    if torchrun.followers:
        return _create_torchrun_executor(job, storage)
    if problem.executor == "slurm":
        from evoarch.executors.slurm import SlurmExecutor

        return SlurmExecutor(job, storage)
    if problem.slurm:
        raise UserError("problem.slurm would be ignored without problem.executor=slurm.")
    executor = _create_non_slurm_executor(job, storage)
    # submitit's pickle of a trial is removed once the trial's result is stored.
    path = storage.path
    if path and any(path.parents[1].glob(f"{SLURM}/{path.stem}_*/*/*_submitted.pkl")):
        from evoarch.executors.slurm import SlurmExecutor, SlurmHandover

        return SlurmHandover(SlurmExecutor(job, storage), executor)
    return executor


def _create_torchrun_executor(job: Job, storage: Storage) -> Executor:
    problem = job.training_problem
    if problem.executor not in ("auto", "inline") or not _can_run_inline(job):
        raise UserError(
            "Under torchrun all ranks train each trial together, so leave out workers, executor, "
            "timeout, cpus and gpus. Or start torchrun from the search, with problem=command."
        )
    return InlineExecutor(job, storage)


def _can_run_inline(job: Job) -> bool:
    problem = job.training_problem
    return job.general.workers == 1 and (problem.timeout, problem.cpus, problem.gpus) == (None,) * 3


def _create_non_slurm_executor(job: Job, storage: Storage) -> Executor:
    problem = job.training_problem
    if problem.executor == "ray":
        from evoarch.executors.ray import RayExecutor

        return RayExecutor(job, storage)
    can_run_inline = _can_run_inline(job)
    if problem.executor == "inline" and not can_run_inline:
        raise UserError(
            "problem.executor=inline has one worker, and no timeout, cpus or gpus. "
            "Use problem.executor=process."
        )
    prefers_inline = problem.prefers_inline or problem.executor == "inline" or not HAS_GROUPS
    if problem.executor != "process" and can_run_inline and prefers_inline:
        return InlineExecutor(job, storage)
    return ProcessExecutor(job, storage)
