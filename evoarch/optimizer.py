"""The ask-and-tell interface, for users who run the training loop themselves."""

import functools
import logging
import math
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from evoarch.analysis.results import Result
from evoarch.config.settings import build_function_settings, resolve_job
from evoarch.errors import Stopped, UserError
from evoarch.identity.hashing import is_json_value, to_json_value
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Report, Reporter
from evoarch.training.trial import Trial

logger = logging.getLogger(__name__)

EXECUTION_SETTINGS = ("workers", "repeats", "timeout", "devices", "executor")


def ask_and_tell(design: dict[str, Any], context: Any, depends_on: Any = None) -> None:
    """Stand in for the objective in the stored settings."""


class Optimizer:
    """Proposes designs, and takes their results from your own loop.

    With an `output`, it keeps a journal. A new optimizer with the same `output` resumes the
    search, and first returns the trials that were never told. Iterating over it calls `ask`.

    Args:
        space: The search space, as for `search`.
        depends_on: Any code or data that the results depend on. Resuming is rejected if its
            content has changed.
        **settings: Those of `search`. A budget is optional.

    Raises:
        UserError: A setting is invalid, or `output` is in use or holds another search.
    """

    def __init__(self, space: Any, *, depends_on: Any = None, **settings: Any) -> None:
        from evoarch.engine.training_runs import open_trial_loop
        from evoarch.storage.journal import open_storage
        from evoarch.storage.lock import lock_output_directory
        from evoarch.storage.output_paths import resolve_output_directory

        if ignored := [key for key in EXECUTION_SETTINGS if key in settings]:
            raise UserError(f"An Optimizer evaluates nothing, so it would ignore {ignored[0]}.")
        if settings.get("output") is False:
            del settings["output"]
        objective: Any = ask_and_tell
        if depends_on is not None:
            objective = functools.partial(ask_and_tell, depends_on=depends_on)
        job = resolve_job(build_function_settings(objective, space, settings), needs_budget=False)
        if job.training_problem.hints():
            logger.info(job.training_problem.known_note)
        path = self._path = resolve_output_directory(job).absolute() if job.general.output else None
        with ExitStack() as stack:
            lock = lock_output_directory(path, job, reopen=True, wait=False) if path else None
            self._directory = stack.enter_context(lock) if lock else None
            self._loop, _ = open_trial_loop(job, 0, open_storage(path, 0), path or Path())
            if self._directory:
                self._loop.on_finish.insert(0, self._directory.observe_trial)
            self._release = weakref.finalize(self, stack.pop_all().close)
        self._required = job.required
        self._reporters: dict[int, Reporter] = {}

    def ask(self) -> Trial | None:
        """Return the next trial, or None if the search has ended or must wait for a `tell`."""
        if self._release.alive and (trial := self._loop.start_trial()):
            self._get_reporter(trial)  # starts its clock
            return trial.with_design(self._loop.job.problem.space.design)
        return None

    def report(self, trial: Trial, metrics: Any) -> None:
        """Report the next step of a trial's learning curve.

        Args:
            trial: A trial from `ask`.
            metrics: The objective's value, or a dict of metrics.

        Raises:
            Stopped: The trial is stopped early. It needs no `tell`.
        """
        self._validate_trial(trial)
        try:
            self._get_reporter(trial).send_report(metrics)
        except Stopped:
            self._finish_trial(trial, self._get_reporter(trial).build_outcome(None))
            raise

    def resume(self, trial: Trial, steps: int) -> None:
        """Declare that `trial` continues from a checkpoint that has trained `steps` steps."""
        self._validate_trial(trial)
        self._get_reporter(trial).skip_steps(steps)

    def tell(self, trial: Trial, result: Any = ..., cost: float | None = None) -> None:
        """Record the result of a trial.

        Args:
            trial: A trial from `ask`.
            result: A number or a dict of metrics; for a failure, an exception, NaN or None. The
                default is the trial's last report.
            cost: The training time in seconds. The default is the time since `ask`.

        Raises:
            UserError: The trial was told already or edited, or `result` lacks the objective.
        """
        record = self._loop.record.trials.get(trial.id)
        if trial._token == self._loop.token and record and record.state == "stopped":
            return
        self._validate_trial(trial)
        if isinstance(result, BaseException) and not isinstance(result, Exception):
            raise result  # an interruption is not a result
        if cost is not None and not 0 <= cost < math.inf:
            raise UserError(f"cost must be a non-negative number of seconds, not {cost}.")
        reporter = self._get_reporter(trial)
        if result is ... and not reporter.last_report:
            raise UserError(f"Trial {trial.id} has reported nothing, so it needs a result.")
        returned = None if result is ... else math.nan if result is None else result
        outcome = reporter.build_outcome(returned, cost if cost is None else float(cost))
        if outcome.error and isinstance(result, dict) and not set(self._required) <= set(result):
            raise UserError(outcome.error)
        self._finish_trial(trial, outcome)

    @property
    def result(self) -> Result:
        """The results that have been told so far."""
        from evoarch.engine.training_runs import build_run_tables

        return Result.from_job(self._loop.job, self._path, build_run_tables(self._loop))

    def close(self) -> None:
        """Write the result tables, and unlock the output directory."""
        from evoarch.engine.training_runs import build_run_tables

        if self._directory and self._release.alive and self._loop.record.ended:
            self._directory.add_tables(build_run_tables(self._loop))
            self._directory.write_results()
        self._release()

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.ask, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _finish_trial(self, trial: Trial, outcome: Outcome) -> None:
        from evoarch.executors.base import TrialResult

        self._loop.storage.append_result(trial.id, outcome)
        del self._reporters[trial.id]
        self._loop.handle_result(TrialResult(trial.id, outcome))

    def _get_reporter(self, trial: Trial) -> Reporter:
        if trial.id not in self._reporters:
            loop, trial_id = self._loop, trial.id

            def send_report(report: Report) -> bool:
                """The caller could not tell a pause from a stop, so no trial is paused."""
                return loop.handle_report(trial_id, report._replace(is_resumable=False))

            self._reporters[trial_id] = trial.create_reporter(send_report, self._required)
        return self._reporters[trial.id]

    def _validate_trial(self, trial: Trial) -> None:
        if not self._release.alive:
            raise UserError("This optimizer is closed. Create a new one with the same output.")
        pending = self._loop.scheduler.pending.get(trial.id)
        if (
            trial._token != self._loop.token
            or not pending
            or not np.array_equal(trial._genotype, pending.request.genotypes[0])
        ):
            raise UserError(f"Trial {trial.id} was told already, or is another optimizer's.")
        proposed = self._loop.job.problem.space.design(trial._genotype)
        if edit := _find_edit(proposed, trial.design, ""):
            raise UserError(
                f"The design of trial {trial.id} was edited ({edit}), so this result is not of "
                "the design that `ask` returned. To add a result of your own, use `known`."
            )


def _find_edit(proposed: Any, told: Any, path: str) -> str:
    """Describe the first gene with another value. Added and removed dict keys are ignored."""
    if isinstance(proposed, dict) and isinstance(told, dict):
        pairs = [(f"{path}.{key}", proposed[key], told[key]) for key in proposed if key in told]
    elif isinstance(proposed, list) and isinstance(told, list) and len(proposed) == len(told):
        pairs = [(f"{path}[{index}]", value, told[index]) for index, value in enumerate(proposed)]
    else:
        is_unchanged = (
            not (is_json_value(proposed) or isinstance(proposed, list))
            or to_json_value(proposed) == to_json_value(told)
            or repr(proposed) == repr(told)
        )
        return "" if is_unchanged else f"{path[1:]} was {proposed!r}, and is {told!r}"
    return next(filter(None, (_find_edit(old, new, name) for name, old, new in pairs)), "")
