"""Brings a new scheduler to the state in which a journal ends."""

import numpy as np

from evoarch.algorithm import Spending
from evoarch.budget import Budget
from evoarch.config.job import Job
from evoarch.engine.scheduler import Action, ActionKind, Scheduler
from evoarch.engine.trial_loop import pass_result
from evoarch.engine.warm_start import load_initial_genotypes, load_known_outcomes, pass_hints
from evoarch.storage.journal import Event
from evoarch.storage.trials import FULL_FIDELITY, RunRecord
from evoarch.training.cloning import Origin


class ReplayDivergedError(Exception):
    """The scheduler does not do what the journal recorded for the trial in `args[0]`."""


def replay_events(job: Job, run_index: int, events: list[Event]) -> Scheduler:
    """Load the results from before the last restart, and repeat the decisions after it.

    No budget applies, so that every recorded trial is loaded.
    """
    start = max((index + 1 for index, event in enumerate(events) if "restart" in event), default=0)
    record, required = RunRecord(events[:start]), job.required
    scheduler = Scheduler(job, run_index, record.restart_count)
    scheduler.tracker.budget, scheduler.tracker.history_mode = Budget(), "none"
    pass_hints(job, scheduler.search)
    _load_trials(job, scheduler, record)
    for genotype, outcome, _ in load_known_outcomes(job):
        scheduler.add_known_result(genotype, outcome.to_evaluation(required))
    started = [t.genotype for t in record.trials.values() if t.fidelity_index == FULL_FIDELITY]
    scheduler.initial_genotypes += (
        genotype for genotype in load_initial_genotypes(job) if genotype.tolist() not in started
    )
    for event in events[start:]:
        kind, trial_id = next(iter(event.items()))
        record.apply_event(event)
        if kind == "ask":
            _replay_start(scheduler, event)
        elif kind == "again" and trial_id in scheduler.paused_ids.values():
            if scheduler.get_next_action() != Action(ActionKind.RESUME, trial_id):
                raise ReplayDivergedError(trial_id)
        elif kind == "report" and trial_id in scheduler.pending:
            scheduler.handle_report(
                trial_id, event["metrics"], record.trials[trial_id].declarations
            )
        elif kind == "tell":
            if trial_id not in scheduler.pending or not record.trials[trial_id].has_exited:
                raise ReplayDivergedError(trial_id)
            pass_result(scheduler, record.trials[trial_id], required)
    scheduler.last_trial_id = max(record.trials, default=0)
    return scheduler


def _replay_start(scheduler: Scheduler, event: Event) -> None:
    trial_id = event["ask"]
    scheduler.last_trial_id = trial_id - 1
    spending = Spending(*event["spending"]) if "spending" in event else None
    kind = ActionKind.CLONE if "parent_id" in event else ActionKind.START
    if scheduler.get_next_action(spending) != Action(kind, trial_id):
        raise ReplayDivergedError(trial_id)
    trial = scheduler.pending[trial_id]
    proposed = trial.request.genotypes[0].tolist(), trial.fidelity_index, trial.origin
    if proposed != (event["genotype"], event.get("level", FULL_FIDELITY), Origin.from_event(event)):
        raise ReplayDivergedError(trial_id)


def _load_trials(job: Job, scheduler: Scheduler, record: RunRecord) -> None:
    """Add the recorded trials without asking the algorithm, the finished ones first."""
    for trial_id, trial in ({trial.id: trial for trial in record.ended} | record.trials).items():
        genotype = np.array(trial.genotype, job.problem.space.dtype)
        if trial_id and (
            request := scheduler.search.create_request(genotype, trial.fidelity_index)
        ):
            scheduler.add_trial(trial_id, request, trial.origin)
            for report in trial.reports:
                scheduler.handle_report(trial_id, report.metrics, trial.declarations)
            if trial.has_exited:
                pass_result(scheduler, trial, job.required)
