"""Calls a training function for one trial, and turns whatever happens into an `Outcome`."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeAlias

from evoarch.errors import AbortSearch, FailureKind, UserError
from evoarch.identity.dependencies import record_dependencies
from evoarch.support import signals
from evoarch.training.children import TrialChildren
from evoarch.training.failures import (
    EXTERNAL_SIGNALS,
    SIGKILL,
    find_kill_signal,
    find_pending_gpu_error,
)
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Report, Reporter
from evoarch.training.trial import Context, Trial

Task: TypeAlias = Callable[[dict[str, Any], Context], Any]

SIGNAL_GRACE_SECONDS = 2.0
"""A cluster signals a job's processes in any order. A killed process is recorded as a failure
only if the search has not been signalled within this time."""


def execute_trial(
    task: Task, trial: Trial, device: str, required: Sequence[str], send: Callable[[Report], bool]
) -> Outcome:
    """Train `trial`. A termination signal raises, since the training may then be incomplete."""
    signals.check()
    with record_dependencies(
        task, trial._output_directory if trial._is_stored else None
    ) as recorder:

        def send_report(report: Report) -> bool:
            signals.check()
            dependencies = recorder.collect()
            return send(report._replace(dependencies=dependencies) if dependencies else report)

        reporter = trial.create_reporter(send_report, required)
        context = trial.create_context(device, reporter)
        with TrialChildren(task, trial.design, context, reporter) as children:
            outcome, kill_signal = call_task(
                task, trial.design, context, reporter, children.find_cause
            )
    outcome = outcome._replace(dependencies=recorder.collect())
    if outcome.error and kill_signal:
        outcome = outcome._replace(failure=classify_kill(kill_signal, trial))
    signals.check()
    return outcome


def classify_kill(signal_number: int, trial: Trial) -> FailureKind:
    """Classify the death of a trial's process by a signal. Raises if the search is signalled too.

    A signal from outside is an infrastructure failure. The kernel's out-of-memory killer also
    sends SIGKILL, so that is blamed on the design once it has ended two consecutive attempts.
    """
    if signal_number not in EXTERNAL_SIGNALS:
        return FailureKind.ERROR
    signals.check(SIGNAL_GRACE_SECONDS)
    is_repeated = signal_number == SIGKILL and trial._lost_attempts
    return FailureKind.OUT_OF_MEMORY if is_repeated else FailureKind.INFRASTRUCTURE


def call_task(
    task: Task,
    design: dict[str, Any],
    context: Context,
    reporter: Reporter,
    find_cause: Callable[[Any], Any] = lambda error: error,
) -> tuple[Outcome, int | None]:
    """Call `task`. Any exception but an interruption or `AbortSearch` is a failed outcome.

    Also return the signal that killed one of its child processes, if that caused the failure.
    """
    try:
        returned = task(design, context)
        if isinstance(returned, Iterator):
            returned = _report_steps(returned, reporter)
    except AbortSearch:
        raise
    except (Exception, SystemExit) as error:
        # Not kept beyond this block: its traceback holds the function's variables.
        error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        error = find_cause(error)
        if isinstance(error, AbortSearch):
            raise error from None
        return reporter.build_outcome(error), find_kill_signal(error)
    return reporter.build_outcome(find_pending_gpu_error() or returned), None


def _report_steps(steps: Iterator[Any], reporter: Reporter) -> Any:
    """Report each value that `steps` yields, and return what it returns."""
    try:
        while True:
            try:
                value = next(steps)
            except StopIteration as end:
                if end.value is None and not reporter.last_report:
                    raise UserError("The function yielded nothing, and returned nothing.") from None
                return end.value
            reporter.send_report(value)
    finally:
        if isinstance(steps, Generator):
            steps.close()  # runs its `finally` blocks
