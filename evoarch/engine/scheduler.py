"""Decides which trial of a run to start or resume next, and when to pause or stop one."""

import enum
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from evoarch.algorithm import Spending
from evoarch.arrays import Floats, Genotypes
from evoarch.config.job import STOPPING_STREAM, Job
from evoarch.engine.early_stopping import EarlyStopping
from evoarch.engine.requests import EvaluatedBatch, Request
from evoarch.engine.search import Search
from evoarch.engine.tracker import INTERNAL_PREFIX, RunBatch
from evoarch.fitness import INFEASIBLE
from evoarch.problem import Evaluation
from evoarch.stopping import Curve
from evoarch.storage.trials import FULL_FIDELITY, Decision, TrialState
from evoarch.toolboxes.batch import Toolbox
from evoarch.training.cloning import (
    FROM_SCRATCH,
    CloningAlgorithm,
    Declarations,
    FinishedTrial,
    Origin,
)
from evoarch.training.inheritance import ParentPool


class ActionKind(enum.Enum):
    START = enum.auto()
    RESUME = enum.auto()
    CLONE = enum.auto()


class Action(NamedTuple):
    kind: ActionKind
    trial_id: int


@dataclass(slots=True)
class PendingTrial:
    """A trial whose result the algorithm has not been told."""

    request: Request
    curve: Curve
    spending: Spending | None = None
    """What a multi-fidelity algorithm knew of the budget when it proposed the trial."""

    origin: Origin = FROM_SCRATCH
    descriptors: dict[str, float] = field(default_factory=dict)

    @property
    def fidelity_index(self) -> int:
        return self.request.proposal.fidelity_index


class Scheduler:
    """Owns the algorithm and the stopping rule of one run.

    A stopped or low-fidelity trial informs the algorithm. The tracker gets no objective value for
    it, so it can never be the best.
    """

    def __init__(
        self, job: Job, run_index: int, restart_count: int = 0, columns: Sequence[str] = ()
    ) -> None:
        """`columns` are those of `TRIAL_COLUMNS` to add to the tracker's history."""
        self._job, self.columns = job, columns
        self.search = Search(job, RunBatch(run_index), restart_count)
        self.tracker = self.search.tracker
        self._early_stopping = [
            self._create_early_stopping(run_index, restart_count, index)
            for index in range(len(job.fidelities) if "stopping" in job.parts else 0)
        ]
        self._parent_pool = ParentPool(job.problem.space, INFEASIBLE)
        algorithm = self.search.component
        self._cloning = algorithm if isinstance(algorithm, CloningAlgorithm) else None
        if self._cloning:  # a clone may have its parent's design, and must still be trained
            self.search.cache = self.tracker.space_size = None
        self.pending: dict[int, PendingTrial] = {}
        self.initial_genotypes: deque[Genotypes] = deque()
        self.waiting_ids: deque[int] = deque()
        """Trials that were interrupted, or lost with their worker. They run first."""

        self.paused_ids: dict[Curve, int] = {}
        self.last_trial_id = self.full_trial_count = 0
        self.finished_steps = self._pending_steps = self._trials_since_improvement = 0
        self._fidelity_costs = [0.0] * len(job.fidelities)
        self._objective_names = [objective.name for objective in job.problem.objectives]
        self._pareto_front = np.empty((0, len(self._objective_names)))

    def get_next_action(self, spending: Spending | None = None) -> Action | None:
        """Return the next trial to run, or None if the run has ended or must wait for a result.

        A replay passes the `spending` that the journal recorded.
        """
        if self.waiting_ids:
            return self._resume_waiting_trial()
        if reason := self._get_exhausted_limit():
            if not self.pending:
                self.tracker.stop_runs(reason)
            return None
        if self.paused_ids and self.tracker.count_startable(len(self.pending) - 1):
            rule = self._early_stopping[FULL_FIDELITY].rule
            if curve := rule.select_paused(list(self.paused_ids)):
                return Action(ActionKind.RESUME, self.paused_ids.pop(curve))
        request = None
        while (
            self.initial_genotypes
            and not request
            and self.tracker.count_startable(len(self.pending)) > 0
        ):
            request = self.search.create_request(self.initial_genotypes.popleft())
        if len(self._fidelity_costs) > 1 or self._cloning:
            spending = spending or self._compute_spending()
        request, origin = (request, FROM_SCRATCH) if request else self._propose_trial(spending)
        if not request:
            return None
        self.add_trial(self.last_trial_id + 1, request, origin, spending)
        kind = ActionKind.CLONE if origin.parent_id else ActionKind.START
        return Action(kind, self.last_trial_id)

    def add_trial(
        self, trial_id: int, request: Request, origin: Origin, spending: Spending | None = None
    ) -> None:
        curve = Curve(request.genotypes[0].copy())
        self.pending[trial_id] = PendingTrial(request, curve, spending, origin)
        self.last_trial_id = max(self.last_trial_id, trial_id)

    def get_needed_trial_ids(self) -> set[int]:
        """Return the trials that may still be resumed, be a parent or be an answer."""
        return {
            *self.pending,
            *(trial.origin.parent_id or 0 for trial in self.pending.values()),
            *(trial.id for trial in self._parent_pool.trials),
            *(self._cloning.get_parent_ids() if self._cloning else ()),
        }

    def handle_report(
        self,
        trial_id: int,
        metrics: Mapping[str, Any],
        declarations: Declarations | None,
        can_pause: bool = False,
    ) -> Decision:
        """Record a trial's next step, and decide whether the trial continues."""
        trial = self.pending[trial_id]
        curve, early_stopping = trial.curve, self._early_stopping[trial.fidelity_index]
        if not curve.values:
            descriptors = self._job.problem.space.descriptors(trial.request.genotypes)
            trial.descriptors = {name: column.item(0) for name, column in descriptors.items()}
        self._pending_steps += 1
        should_stop = early_stopping.append_report(
            curve, {**metrics, **trial.descriptors}, "keeps_best" in (declarations or ())
        )
        should_stop &= len(curve.values) >= trial.origin.min_steps
        if should_stop or len(curve.values) > (self.tracker.budget.steps or math.inf):
            return Decision.STOP
        can_pause = can_pause and trial.fidelity_index == FULL_FIDELITY
        should_pause = can_pause and early_stopping.rule.should_pause(curve)
        return Decision.PAUSE if should_pause else Decision.CONTINUE

    def handle_pause(self, trial_id: int) -> None:
        self.paused_ids[self.pending[trial_id].curve] = trial_id

    def handle_result(
        self, trial_id: int, state: TrialState, evaluation: Evaluation, declarations: Declarations
    ) -> None:
        """Charge a finished trial to the budget, and tell the algorithm."""
        trial = self.pending.pop(trial_id)
        step_count = len(trial.curve.values)
        self._pending_steps -= step_count
        self.paused_ids.pop(trial.curve, None)
        if trial_id in self.waiting_ids:
            self.waiting_ids.remove(trial_id)
        if not self._job.problem.requires_training and self._exceeds_budget(step_count):
            self.search.pending_count -= 1
            return
        cost = max(step_count, 1) if evaluation.cost is None else evaluation.cost.item()
        self._fidelity_costs[trial.fidelity_index] += cost
        fitness = estimate = self.search.scorer(trial.request.genotypes, evaluation)
        if step_count:
            early_stopping = self._early_stopping[trial.fidelity_index]
            estimate = early_stopping.finish_curve(trial.curve, state, fitness)
        self._track_trial(trial_id, trial, state, evaluation, fitness)
        if (declarations or self._cloning) and trial.fidelity_index == FULL_FIDELITY:
            finished = FinishedTrial(
                trial_id,
                trial.curve.genotype,
                trial.origin,
                state,
                step_count,
                estimate.ravel(),
                declarations,
            )
            estimate = self._parent_pool.add_trial(finished).reshape(estimate.shape)
            if self._cloning:
                self._cloning.tell_segment(finished)
        self.search.complete_request(trial.request, estimate)

    def add_known_result(self, genotype: Genotypes, evaluation: Evaluation) -> None:
        """Record a result from elsewhere. It can be the best, and costs no budget."""
        if request := self.search.create_request(genotype):
            fitness = self.search.scorer(request.genotypes, evaluation)
            self._update_pareto_front(fitness)
            batch = EvaluatedBatch(request.lanes, request.genotypes, evaluation, fitness, True)
            self.tracker.record_known(batch)
            self.search.complete_request(request, fitness)

    def _propose_trial(self, spending: Spending | None) -> tuple[Request | None, Origin]:
        if not (self._cloning and spending):
            request = self.search.get_next_request(spending)
            if request and request.proposal.fidelity_index == FULL_FIDELITY:
                return request, self._parent_pool.select_origin(request.genotypes[0])
            return request, FROM_SCRATCH
        if self.tracker.count_startable(len(self.pending)) > 0:
            if segment := self._cloning.ask_segment(self.last_trial_id + 1, spending):
                return self.search.create_request(segment[0]), segment[1]
            if not self.pending:
                self.tracker.stop_runs(self.search.component.end_reason)
        return None, FROM_SCRATCH

    def _create_early_stopping(self, *stream_key: int) -> EarlyStopping:
        job = self._job
        rule, rng = job.copy_component("stopping"), job.create_rng(STOPPING_STREAM, *stream_key)
        rule.start(Toolbox(job.region, {}, rng, job.problem.objectives, job.general.cache))
        return EarlyStopping(rule, self.search.scorer)

    def _resume_waiting_trial(self) -> Action | None:
        if self.finished_steps >= (self.tracker.budget.steps or math.inf):
            self.tracker.stop_runs("steps")
        if self.tracker.count_startable(len(self.pending) - len(self.waiting_ids)) < 1:
            return None
        return Action(ActionKind.RESUME, self.waiting_ids.popleft())

    def _get_exhausted_limit(self) -> str | None:
        """Check the budget limits that count steps or trials. The tracker checks the others."""
        budget = self.tracker.budget
        if self.finished_steps + self._pending_steps >= (budget.steps or math.inf):
            return "steps"
        is_stagnant = self._trials_since_improvement >= (budget.patience or math.inf)
        return "patience" if is_stagnant else None

    def _compute_spending(self) -> Spending:
        started_count = int(self.tracker.evaluations[0]) + len(self.pending)
        step_count = self.finished_steps + self._pending_steps
        fraction = self.tracker.compute_spent_fraction(started_count, step_count)
        is_last = started_count + 1 >= (self.tracker.budget.evaluations or math.inf)
        return Spending(fraction, is_last, tuple(self._fidelity_costs))

    def _exceeds_budget(self, step_count: int) -> bool:
        """Return whether a benchmark's trial ends after its run, in which case it is dropped."""
        tracker, budget = self.tracker, self.tracker.budget
        if self.finished_steps + step_count > (budget.steps or math.inf):
            tracker.stop_runs("steps")
        is_late = budget.seconds is not None and tracker.clock.seconds > budget.seconds
        if is_late and self._job.general.simulated_workers:
            tracker.stop_runs("seconds")
        return not tracker.is_active[0]

    def _track_trial(
        self,
        trial_id: int,
        trial: PendingTrial,
        state: TrialState,
        evaluation: Evaluation,
        fitness: Floats,
    ) -> None:
        step_count, partial_objective = len(trial.curve.values), math.nan
        is_low_fidelity = trial.fidelity_index != FULL_FIDELITY
        if is_partial := state is TrialState.STOPPED or is_low_fidelity:
            partial_objective = float(evaluation.values[self._objective_names[0]][0])
            hidden = {name: np.full(1, np.nan) for name in self._objective_names}
            evaluation = Evaluation(evaluation.values | hidden, evaluation.cost)
            fitness = np.full_like(fitness, -np.inf)
        if self.columns:
            row = {
                "trial_id": trial_id,
                "trial_state": np.array(state.value, "U8"),
                "trial_steps": step_count,
                "total_steps": self.finished_steps + step_count,
                "trial_fidelity": np.array(self._job.fidelities)[[trial.fidelity_index]],
                "partial_objective": partial_objective,
                "simulated_seconds": self.tracker.clock.seconds,
            }
            evaluation.values |= {
                INTERNAL_PREFIX + name: np.array(row[name], ndmin=1) for name in self.columns
            }
        if is_low_fidelity and self.tracker.space_size is not None:
            self.tracker.space_size += 1  # the design can still be trained at full fidelity
        is_counted = self.search.track_evaluation(trial.request, evaluation, fitness)
        if is_counted is None or is_counted.all():
            self.finished_steps += max(step_count, 1)
            self.full_trial_count += not is_partial
            if state is TrialState.COMPLETE and not is_partial:
                self._trials_since_improvement += 1
                self._update_pareto_front(fitness)

    def _update_pareto_front(self, fitness: Floats) -> None:
        if self._job.budget.patience is None:  # nothing else needs the front
            return
        point, front = fitness.ravel(), self._pareto_front
        if point[0] > INFEASIBLE and not (front >= point).all(axis=1).any():
            self._pareto_front = np.vstack([front[(front > point).any(axis=1)], point])
            self._trials_since_improvement = 0
