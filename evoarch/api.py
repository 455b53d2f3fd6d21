"""The Python entry points. They take the command line's settings, and do not use Hydra."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from evoarch.algorithm import RoundAlgorithm, Rounds
from evoarch.analysis.results import Result
from evoarch.config.job import Job
from evoarch.config.settings import build_function_settings, resolve_job
from evoarch.errors import unknown
from evoarch.toolboxes.batch import Toolbox
from evoarch.toolboxes.classic import (
    OPERATOR_KINDS,
    build_classic_toolbox,
    create_standalone_adapter,
)

if TYPE_CHECKING:
    import polars as pl
    from deap import base

logger = logging.getLogger(__name__)


def search(
    objective: Callable[..., Any] | str | None = None,
    space: Any = None,
    *,
    quiet: bool = False,
    **settings: Any,
) -> Result:
    """Run a search, or resume the one that `output` holds.

    Args:
        objective: Your training function, or its name as `module:function`. It takes a design and
            optionally a `context`, and returns or yields a number or a dict of metrics. Leave it
            out to search the benchmark named by `problem`.
        space: A dict of genes, the path of a YAML file, or the name of a benchmark's space.
        quiet: Whether to hide the progress display.
        **settings: The command line's settings, such as `budget`, `workers`, `seed`, `limits` and
            `output` (False stores nothing). With an `objective`, also its problem's options, such
            as `direction` and `timeout`. A component, such as `algorithm`, is a name, a dict of
            `name` and options, a class or an instance.

    Returns:
        The best design, and the tables of all runs.

    Raises:
        UserError: A setting is invalid, an input has changed since the stored search ran, or the
            trainings keep failing.
    """
    from evoarch.storage.output_paths import resolve_output_directory
    from evoarch.training.ranks import join_parent_trial

    stores_results = settings.get("output") is not False
    if not stores_results:
        del settings["output"]
    if objective is not None or space is not None:
        settings = build_function_settings(objective, space, settings)
    job = resolve_job(settings)
    if job.problem.requires_training:
        join_parent_trial(job.training_problem.task)
    for message in () if quiet else job.registry.load_errors:
        logger.warning(message)
    return run_job(job, resolve_output_directory(job) if stores_results else None, quiet=quiet)


def run_job(job: Job, directory: Path | None, *, quiet: bool = False) -> Result:
    """Run a resolved job to its end. Without a `directory`, nothing is stored."""
    from evoarch.engine.runner import run_to_end
    from evoarch.training import torchrun

    directory = directory and directory.absolute()  # an objective may change the current directory
    is_shared = job.problem.requires_training and torchrun.is_launched()
    if is_shared and not torchrun.is_leader():
        return Result.from_job(job, *torchrun.follow_search(job.training_problem.task))
    with torchrun.lead_search() if is_shared else nullcontext():
        tables = run_to_end(job, directory, quiet)
        job_result = Result.from_job(job, directory, tables)
        job.registry.hook.evoarch_job_finished(job=job, result=job_result)
        if is_shared:
            torchrun.send_result((directory, tables))
    return job_result


def toolbox(problem: Any = None, **settings: Any) -> "base.Toolbox":
    """Build a classic DEAP toolbox for a problem, for use with `deap.algorithms` and `deap.tools`.

    Seed it with `random.seed`, as any DEAP program.

    Args:
        problem: The problem, as in `search`.
        **settings: `mutation`, `crossover`, `selection`, `surrogate`, `encoding`, `limits` and
            `plugins`, as in `search`.
    """
    allowed = ("problem", *OPERATOR_KINDS, "surrogate", "encoding", "limits", "plugins")
    for key in settings:
        if key.partition(".")[0] not in allowed:
            raise unknown("toolbox setting", key, allowed)

    class CallerLoop(RoundAlgorithm):
        """Stands in for the caller's algorithm, so that all three operators are built."""

        uses: ClassVar = dict.fromkeys(OPERATOR_KINDS, "default")
        multi_objective = True

        def run(self, toolbox: Toolbox) -> Rounds:
            yield from ()

    job = resolve_job({"problem": problem, **settings, "algorithm": CallerLoop}, needs_budget=False)
    return build_classic_toolbox(
        create_standalone_adapter(job.problem, job.create_toolbox(0), job.limits)
    )


def result(folder: str | PathLike[str]) -> Result:
    """Load the result of a stored search, finished or not, without running any of its code.

    Args:
        folder: The search's output directory.

    Raises:
        UserError: The directory holds no results.
    """
    return Result.from_directory(Path(folder).expanduser())


def load(
    folder: str | PathLike[str],
    table: Literal["runs", "history", "known", "curves", "times"] = "runs",
) -> "pl.DataFrame":
    """Load a table of one job, or of all jobs of a sweep.

    Args:
        folder: An output directory, or a directory above several.
        table: The name of the table.

    Returns:
        Its rows, with a column for each setting and one for the job.

    Raises:
        UserError: The directory holds no results.
    """
    from evoarch.storage import reader

    if table not in reader.Tables._fields:
        raise unknown("table", table, reader.Tables._fields)
    return reader.load_table(Path(folder).expanduser(), table)
