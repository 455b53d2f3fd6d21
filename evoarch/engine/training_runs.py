"""Starts or resumes the runs of a job whose evaluations are real trainings."""

import copy
import functools
import json
import logging
import math
import os
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np

from evoarch.config.job import Job
from evoarch.engine.failure_monitor import FailureMonitor
from evoarch.engine.replay import ReplayDivergedError, replay_events
from evoarch.engine.trial_loop import TrialLoop, describe_design
from evoarch.engine.warm_start import load_known_outcomes
from evoarch.errors import FailureKind
from evoarch.executors.factory import create_executor
from evoarch.identity.hashing import to_json_value
from evoarch.storage.directory import OutputDirectory
from evoarch.storage.journal import Storage, build_result_event, open_storage
from evoarch.storage.tables import Tables
from evoarch.storage.trial_tables import TableSettings, build_trial_tables
from evoarch.storage.trials import Decision, RunRecord, TrialRecord, TrialState

logger = logging.getLogger(__name__)


def run_trainings(
    job: Job,
    runs: Sequence[int],
    directory: OutputDirectory | None,
    on_update: Callable[[TrialLoop], None],
) -> Generator[Tables, None, None]:
    """Run `runs` one after another, and yield the tables of each."""
    monitor, path = FailureMonitor(), directory.path if directory else None
    for run_index in runs:
        storage = open_storage(path, run_index)
        with (
            nullcontext(path) if path else tempfile.TemporaryDirectory() as output,
            closing(create_executor(job, storage)) as executor,
        ):
            loop, retried_ids = open_trial_loop(job, run_index, storage, Path(output))
            monitor.start_run(loop.record, retried_ids)
            loop.on_finish.append(monitor.add_trial)
            if directory:  # before the user's callback, whose side effects are no trial's
                loop.on_finish.insert(0, directory.observe_trial)
            if job.general.workers > 1 and not loop.scheduler.search.component.asynchronous:
                logger.info(
                    "algorithm=%s works in rounds, so workers stay idle until the slowest "
                    "evaluation of a round ends.",
                    job.parts["algorithm"].name,
                )
            with closing(loop.scheduler.search.component):
                update = functools.partial(on_update, loop)
                loop.run_trials(executor, update, lambda: not monitor.has_outage())
            reason = loop.scheduler.tracker.stop_reasons[0] or "failures"
            loop.store_event({"end": reason, "retry": monitor.finish_run()})
            monitor.raise_if_aborted(is_last_run=run_index == runs[-1])
            if run_index == runs[-1]:
                _warn_if_nothing_reported(job, loop.record)
            yield build_run_tables(loop)


def open_trial_loop(
    job: Job, run_index: int, storage: Storage, output_directory: Path
) -> tuple[TrialLoop, list[int]]:
    """Restore a run from `storage`. Return its loop, and the ids of the failed trials to retry."""
    events = storage.read_events()
    record = RunRecord(events)

    def restart_algorithm(rerun_ids: list[int]) -> None:
        events.append({"restart": sorted(rerun_ids)})
        storage.append_event(events[-1], durable=True)
        record.apply_event(events[-1])

    failed_ids = [id for id, trial in record.trials.items() if trial.state is TrialState.FAILED]
    retried_ids = [
        trial_id
        for trial_id in failed_ids
        if job.training_problem.retry_failed
        or trial_id in record.retry_ids
        or record.trials[trial_id].failure is FailureKind.INFRASTRUCTURE
    ]
    truncated_ids = [
        trial_id
        for trial_id, trial in record.trials.items()
        if trial.exceeded_budget and len(trial.reports) <= (job.budget.steps or math.inf)
    ]
    if retried_ids or truncated_ids:
        restart_algorithm([*retried_ids, *truncated_ids])
    try:
        scheduler = replay_events(job, run_index, events)
    except ReplayDivergedError as error:
        message = "Replay diverged at trial %d; resuming from %d stored results."
        logger.warning(message, error.args[0], len(record.ended))
        restart_algorithm([])
        scheduler = replay_events(job, run_index, events)
    scheduler.tracker.clock.offset = record.elapsed_seconds
    scheduler.tracker.clock.start()
    scheduler.search.add_plugin_observers()
    loop = TrialLoop(job, run_index, scheduler, storage, record, output_directory)
    if job.training_problem.callback:
        loop.on_finish.append(functools.partial(_call_user_callback, loop))
    if not record.known:
        _store_known_results(loop)
    _recover_pending_trials(loop)
    scheduler.tracker.set_budget(job.budget)
    return loop, retried_ids


def build_run_tables(loop: TrialLoop) -> Tables:
    job, loop.record.stop_reason = loop.job, loop.scheduler.tracker.stop_reasons[0]
    settings = TableSettings(job.problem.objectives, job.limits, job.general.history)
    return build_trial_tables(loop.record, loop.run_index, loop.output_directory, settings)


def _recover_pending_trials(loop: TrialLoop) -> None:
    """Process the results that the interrupted search had not seen, and queue the other trials."""
    scheduler, trials = loop.scheduler, loop.record.trials
    pending_ids = [id for id in scheduler.pending if id not in scheduler.paused_ids.values()]
    for trial_id in pending_ids:
        trial = trials[trial_id]
        if not trial.has_exited and trial.decision is not Decision.CONTINUE:
            loop.store_event(build_result_event(trial_id, trial.to_partial_outcome()), durable=True)
    for trial_id in dict.fromkeys([*(trial.id or 0 for trial in loop.record.ended), *pending_ids]):
        if trial_id in pending_ids and trials[trial_id].has_exited:
            loop.notify_scheduler(trial_id)
    scheduler.waiting_ids += (id for id in pending_ids if not trials[id].has_exited)


def _store_known_results(loop: TrialLoop) -> None:
    entries = []
    for genotype, outcome, directory in load_known_outcomes(loop.job):
        if directory and loop.storage.path:
            directory = Path(os.path.relpath(directory, loop.output_directory))
        entry = {"metrics": outcome.metrics, "error": outcome.error}
        entry["folder"] = str(directory) if directory else None
        entries.append(describe_design(loop.job.problem.space, genotype) | entry)
    if entries:
        loop.store_event({"known": entries})


def _call_user_callback(loop: TrialLoop, trial: TrialRecord) -> None:
    assert trial.id and trial.outcome
    problem, metrics = loop.job.training_problem, trial.outcome.metrics | trial.descriptors
    is_full = trial.state is TrialState.COMPLETE and not trial.is_partial
    summary = {
        "run": loop.run_index,
        "id": trial.id,
        "design": json.loads(trial.design)
        if trial.design.startswith("{")
        else problem.space.design(np.array(trial.genotype, problem.space.dtype)),
        "state": trial.state.value,
        "objective": metrics[problem.objectives[0].name] if is_full else None,
        "metrics": copy.deepcopy(metrics),
        "curve": [copy.deepcopy(report.metrics) for report in trial.reports],
        "seed": loop.get_seed(trial.id),
        "fidelity": loop.job.fidelities[trial.fidelity_index],
        "seconds": trial.outcome.seconds,
        "error": trial.error,
    }
    if to_json_value(problem.callback(summary)) is True:
        loop.scheduler.tracker.stop_runs("callback")


def _warn_if_nothing_reported(job: Job, record: RunRecord) -> None:
    has_rule = job.parts["stopping"].name not in ("none", job.registry.get("default", "stopping"))
    if (has_rule or job.budget.steps) and not any(t.reports for t in record.trials.values()):
        logger.warning(
            "The function neither yields nor calls context.report, so each training was one step."
        )
