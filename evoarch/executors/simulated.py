"""Plays back a benchmark's trainings step by step, in simulated time."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from evoarch.arrays import Rng
from evoarch.config.job import Job
from evoarch.errors import FailureKind
from evoarch.executors.base import Executor, ReportHandler, TrialResult
from evoarch.problem import Evaluation
from evoarch.support.clock import Clock
from evoarch.training.outcome import Outcome
from evoarch.training.reporting import Report
from evoarch.training.trial import Trial


@dataclass(slots=True)
class Training:
    curve: Evaluation
    seconds: list[float]
    """The duration up to each step, from step 0. Without a recorded cost, a step takes a second."""

    start_time: float = 0.0
    """Moved forward by the time that the trial was paused."""

    step: int = 0


class SimulatedExecutor(Executor):
    def __init__(self, job: Job, noise: Rng, clock: Clock) -> None:
        self._problem, self._noise = job.problem, noise
        self._clock = clock if job.general.simulated_workers else Clock()
        self.capacity = job.general.simulated_workers or 1
        self._objective_names = [objective.name for objective in job.problem.objectives]
        self.trainings: dict[int, Training] = {}
        self._queue: list[tuple[float, int]] = []
        """A heap with the end time of each running trial's next step, and the trial's id."""

    def submit_trial(self, trial: Trial) -> None:
        if not (training := self.trainings.get(trial.id)):
            curve = self._problem.learning_curve(trial._genotype, trial.fidelity, self._noise)
            step_count = len(next(iter(curve.values.values())))
            costs = np.ones(step_count) if curve.cost is None else curve.cost
            training = self.trainings[trial.id] = Training(curve, [0, *costs.cumsum().tolist()])
        training.start_time = self._clock.offset - training.seconds[training.step]
        end_time = training.start_time + training.seconds[training.step + 1]
        heapq.heappush(self._queue, (end_time, trial.id))

    def wait_for_event(self, on_report: ReportHandler) -> TrialResult:
        while True:
            self._clock.offset, trial_id = heapq.heappop(self._queue)
            training = self.trainings[trial_id]
            step = training.step = training.step + 1
            curve, seconds = training.curve, training.seconds[step]
            if not self._problem.has_curves:
                del self.trainings[trial_id]
                return self._build_result(trial_id, curve, False)
            metrics = {name: column.item(step - 1) for name, column in curve.values.items()}
            has_next_step = step + 1 < len(training.seconds)
            must_exit = on_report(trial_id, Report(step, metrics, seconds, has_next_step))
            if must_exit or not has_next_step:
                values = {name: column[step - 1 : step] for name, column in curve.values.items()}
                cost = None if curve.cost is None else np.array([seconds])
                return self._build_result(trial_id, Evaluation(values, cost), must_exit)
            end_time = training.start_time + training.seconds[step + 1]
            heapq.heappush(self._queue, (end_time, trial_id))

    def cancel_trial(self, trial_id: int) -> None:
        self._queue = sorted(entry for entry in self._queue if entry[1] != trial_id)

    def _build_result(self, trial_id: int, evaluation: Evaluation, is_cut: bool) -> TrialResult:
        names = self._objective_names
        values = (evaluation.values[name][0] for name in names if name in evaluation.values)
        if not is_cut and any(map(math.isnan, values)):
            return TrialResult(trial_id, Outcome({}, 0, "NaN", FailureKind.NAN), evaluation)
        return TrialResult(trial_id, Outcome({}, 0), evaluation)
