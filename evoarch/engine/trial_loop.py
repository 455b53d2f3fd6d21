"""The loop that passes trials from the scheduler to an executor, and stores every event."""

import math
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from evoarch.arrays import Genotypes
from evoarch.config.job import SEED_MODULUS, Job, compute_base_seed
from evoarch.engine.scheduler import ActionKind, Scheduler
from evoarch.executors.base import Executor, TrialResult
from evoarch.identity.hashing import to_json_value
from evoarch.problem import Evaluation
from evoarch.spaces.space import Space
from evoarch.storage.checkpoints import CheckpointCleaner
from evoarch.storage.journal import Event, Storage, build_result_event
from evoarch.storage.layout import get_trial_directory_name
from evoarch.storage.trials import Decision, RunRecord, TrialRecord, TrialState
from evoarch.training.reporting import Report, StepRanking
from evoarch.training.trial import Trial


class TrialLoop:
    """Runs the trials of one run. `Optimizer` calls its steps without an executor."""

    def __init__(
        self,
        job: Job,
        run_index: int,
        scheduler: Scheduler,
        storage: Storage,
        record: RunRecord,
        output_directory: Path = Path(),
    ) -> None:
        self.job, self.run_index, self.output_directory = job, run_index, output_directory
        self.scheduler, self.storage, self.record = scheduler, storage, record
        self.on_finish: list[Callable[[TrialRecord], None]] = []
        self._cleaner = CheckpointCleaner(
            record, output_directory, run_index, scheduler.get_needed_trial_ids
        )
        self._ranking = StepRanking.create(job.problem.objectives, job.required, job.limits)
        self.token = str(storage.path.resolve()) if storage.path else secrets.token_hex(8)
        """Identifies the trials of this run."""

        self._base_seed = compute_base_seed(job.general.seed, run_index)
        self._required = job.required

    def run_trials(
        self,
        executor: Executor,
        on_update: Callable[[], None],
        can_start: Callable[[], bool] = lambda: True,
    ) -> None:
        """Keep `executor` busy until no trial can start and every started one has finished."""

        def on_report(trial_id: int, report: Report, can_stop: bool = True) -> bool:
            should_exit = self.handle_report(trial_id, report, can_stop)
            on_update()
            return should_exit

        running_count = 0
        while True:
            while (
                running_count < executor.capacity and can_start() and (trial := self.start_trial())
            ):
                executor.submit_trial(trial)
                running_count += 1
                on_update()
            if running_count:
                self.handle_result(executor.wait_for_event(on_report))
                running_count -= 1
                on_update()
            elif self.scheduler.paused_ids:
                trial_id = next(iter(self.scheduler.paused_ids.values()))
                self.store_event({"stop": trial_id})
                self.notify_scheduler(trial_id)
            else:
                return

    def start_trial(self) -> Trial | None:
        """Carry out the scheduler's next action, and return the trial to run."""
        if (action := self.scheduler.get_next_action()) is None:
            return None
        trial_id, start_time = action.trial_id, round(time.time(), 3)
        if action.kind is ActionKind.RESUME:
            self.store_event({"again": trial_id, "time": start_time})
        else:
            self.store_event(
                {"ask": trial_id, **self._describe_trial(trial_id), "time": start_time}
            )
        return self.build_trial(trial_id)

    def handle_report(self, trial_id: int, report: Report, can_stop: bool = True) -> bool:
        """Store a report, and return whether the training must exit.

        Steps from before an interruption keep their values. Steps whose reports were lost in it
        get the values of this one.
        """
        trial = self.record.trials[trial_id]
        if report.dependencies:
            self.store_event({"dependencies": report.dependencies})
        while len(trial.reports) < report.step and trial.decision is Decision.CONTINUE:
            can_pause = report.is_resumable and len(trial.reports) + 1 == report.step
            decision = self.scheduler.handle_report(
                trial_id, report.metrics, report.declarations, can_pause
            )
            event = {"report": trial_id, "metrics": report.metrics, "seconds": report.seconds}
            event["stop"] = can_stop and decision is Decision.STOP
            if can_stop and decision is Decision.PAUSE:
                event["pause"] = True
            elif event["stop"] and len(trial.reports) >= (self.job.budget.steps or math.inf):
                event["over"] = True
            if report.declarations and report.declarations != trial.declarations:
                event["declarations"] = report.declarations
            self.store_event(event)
        return trial.decision is not Decision.CONTINUE

    def handle_result(self, result: TrialResult) -> None:
        """Process the end of a training. Its executor has stored the outcome already."""
        self.record.apply_event(build_result_event(result.trial_id, result.outcome))
        if self.record.trials[result.trial_id].state is TrialState.WAITING:
            self.scheduler.waiting_ids.append(result.trial_id)
        else:
            self.notify_scheduler(result.trial_id, result.evaluation)

    def notify_scheduler(self, trial_id: int, evaluation: Evaluation | None = None) -> None:
        """Tell the scheduler that a trial has paused or finished."""
        self.store_event(
            {"tell": trial_id, "clock": round(self.scheduler.tracker.clock.seconds, 3)}
        )
        trial = self.record.trials[trial_id]
        pass_result(self.scheduler, trial, self._required, evaluation)
        if trial.state.is_finished:
            for on_finish in self.on_finish:
                on_finish(trial)
            self._cleaner.handle_finished_trial(trial)

    def store_event(self, event: Event, durable: bool = False) -> None:
        self.storage.append_event(event, durable=durable)
        self.record.apply_event(event)

    def build_trial(self, trial_id: int) -> Trial:
        """Build a pending trial. Whoever runs it decodes its design."""
        pending = self.scheduler.pending[trial_id]
        parent_id = pending.origin.parent_id
        return Trial(
            id=trial_id,
            design={},
            seed=self.get_seed(trial_id),
            fidelity=self.job.fidelities[pending.fidelity_index],
            _genotype=pending.request.genotypes[0],
            _output_directory=self.output_directory,
            _directory_name=get_trial_directory_name(self.run_index, trial_id),
            _is_stored=self.storage.path is not None,
            _token=self.token,
            _reports=tuple(self.record.trials[trial_id].reports),
            _lost_attempts=self.record.trials[trial_id].lost_attempts,
            _origin=pending.origin,
            _parent_directory_name=get_trial_directory_name(self.run_index, parent_id)
            if parent_id
            else None,
            _ancestor_reports=self.record.get_ancestor_reports(trial_id),
            _ranking=self._ranking,
        )

    def get_seed(self, trial_id: int) -> int:
        return (self._base_seed + trial_id) % SEED_MODULUS

    def _describe_trial(self, trial_id: int) -> Event:
        if not self.job.problem.requires_training:
            return {"genotype": [], "design": ""}  # a benchmark's tables come from the tracker
        pending, lineage = self.scheduler.pending[trial_id], self.scheduler.search.lineage
        genotype = pending.request.genotypes[0]
        fields = {
            "genotype": genotype.tolist(),
            **describe_design(self.job.problem.space, genotype),
            **pending.origin.to_event_fields(),
        }
        if lineage:
            fields["lineage"] = lineage.get_row(genotype)
        if (fidelity := self.job.fidelities[pending.fidelity_index]) is not None:
            fields |= {"fidelity": to_json_value(fidelity), "level": pending.fidelity_index}
        return fields | ({"spending": pending.spending} if pending.spending else {})


def pass_result(
    scheduler: Scheduler,
    trial: TrialRecord,
    required: list[str],
    evaluation: Evaluation | None = None,
) -> None:
    """Pass a paused or finished trial to `scheduler`, in a live search or a replay."""
    assert trial.id and trial.outcome
    if trial.state is TrialState.PAUSED:
        scheduler.handle_pause(trial.id)
    else:
        evaluation = evaluation or trial.outcome.to_evaluation(required)
        scheduler.handle_result(trial.id, trial.state, evaluation, trial.declarations)


def describe_design(space: Space, genotype: Genotypes) -> Event:
    """Return the text and the descriptors that the journal stores for a genotype."""
    columns = space.descriptors(genotype[None])
    descriptors = {name: column[0].item() for name, column in columns.items()}
    return {"design": space.text(genotype[None])[0], "descriptors": descriptors}
