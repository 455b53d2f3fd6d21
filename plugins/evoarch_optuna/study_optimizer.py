"""An `evoarch.Optimizer` that is kept in step with the trials of an Optuna study."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

import evoarch
from evoarch.spaces import DeclaredSpace, Fitter
from evoarch_optuna.inference import InferredSpace

MAX_BAYESIAN_OBJECTIVE_COUNT = 6
CONSTRAINTS_KEY = "constraints"
"""Optuna's system attribute for a list of constraints, and its prefix for a named constraint."""

VIOLATION_METRIC = "constraint_violation"


class StudyOptimizer:
    """Searches the space as it is known at creation. It is replaced when the study departs from it.

    Finished trials are its known results. Running trials are pending, so none is proposed again.
    """

    def __init__(
        self,
        study: optuna.Study,
        finished: Sequence[FrozenTrial],
        running: Sequence[FrozenTrial],
        settings: dict[str, Any],
        predecessor: "StudyOptimizer | None",
    ) -> None:
        self._study_name = study.study_name
        self._sign = 1 if study.directions[0].name == "MAXIMIZE" else -1
        # The user's limits refer to the objectives by their metric names.
        metric_names = study.metric_names if "limits" in settings else None
        self._keys = metric_names or [f"value{index}" for index in range(len(study.directions))]
        self._is_constrained = any(map(_get_constraints, finished))
        self._told_numbers = {trial.number for trial in finished}
        self._pending: dict[int, evoarch.Trial] = {}
        self._unassigned: list[evoarch.Trial] = []
        is_same_study = predecessor and predecessor._study_name == self._study_name
        proposals = predecessor._proposals if predecessor and is_same_study else {}
        self._proposals: dict[int, dict[str, Any]] = {
            trial.number: proposals.get(trial.number, {}) | trial.params for trial in running
        }
        """The parameters that each running trial has, or is going to get."""

        # A failed trial may have ended before it suggested all its parameters.
        unfailed = [trial for trial in finished if trial.state != TrialState.FAIL]
        self.space = InferredSpace(unfailed or finished or running)
        self._optimizer: evoarch.Optimizer | None = None
        if self.space.declaration:
            self._start_optimizer(study, finished, settings)

    def propose_parameters(self, trial_number: int) -> dict[str, Any]:
        """Return the parameters for a trial, or none if the optimizer has no proposal."""
        if self._unassigned:
            trial = self._unassigned.pop()
        elif self._optimizer and (asked := self._optimizer.ask()):
            trial = asked
        else:
            return {}
        self._pending[trial_number] = trial
        self._proposals[trial_number] = self.space.to_parameters(trial.design)
        return self._proposals[trial_number]

    def try_update(
        self, study: optuna.Study, finished: Sequence[FrozenTrial], running: Sequence[FrozenTrial]
    ) -> bool:
        """Tell the newly finished trials. Return False if any trial differs from its proposal."""
        if study.study_name != self._study_name or len(finished) < len(self._told_numbers):
            return False
        if not self._optimizer or not all(
            _get_searched_parameters(trial).items() <= self._proposals.get(trial.number, {}).items()
            for trial in running
        ):
            return False
        for trial in finished:
            if trial.number in self._told_numbers:
                continue
            asked, parameters = (
                self._pending.pop(trial.number, None),
                _get_searched_parameters(trial),
            )
            if (
                asked is None
                or self.space.to_parameters(asked.design) != parameters
                or any(trial.distributions[n] != self.space.distributions[n] for n in parameters)
                or (not self._is_constrained and _get_constraints(trial))
            ):
                return False
            self._optimizer.tell(asked, self._compute_metrics(trial, finished))
            self._told_numbers.add(trial.number)
        return True

    def _start_optimizer(
        self, study: optuna.Study, finished: Sequence[FrozenTrial], settings: dict[str, Any]
    ) -> None:
        space, fitter = self.space, Fitter(DeclaredSpace(self.space.declaration))
        known = [
            (fitter(space.to_design(trial.params)).design, self._compute_metrics(trial, finished))
            for trial in finished
            if space.contains_parameters(trial.params)
        ]
        running_designs = {
            number: fitter(space.to_design(parameters)).design
            for number, parameters in self._proposals.items()
            if space.contains_parameters(parameters)
        }
        settings = dict(settings)
        if len(self._keys) > MAX_BAYESIAN_OBJECTIVE_COUNT:
            settings.setdefault("algorithm", "nsga2")
        if self._is_constrained:
            settings["limits"] = {**settings.get("limits", {}), VIOLATION_METRIC: 0}
        if running_designs:
            settings["first"] = [*running_designs.values(), *settings.get("first", ())]
        self._optimizer = evoarch.Optimizer(
            space.declaration,
            key=self._keys,
            direction=[direction.name.lower() for direction in study.directions],
            known=known,
            **settings,
        )
        # The optimizer returns the `first` designs in order, skipping those that it already has.
        while running_designs and (asked := self._optimizer.ask()):
            numbers = [n for n, design in running_designs.items() if design == asked.design]
            if not numbers:
                self._unassigned.append(asked)
                break
            self._pending[numbers[0]] = asked
            running_designs = {n: d for n, d in running_designs.items() if n not in numbers}

    def _compute_metrics(
        self, trial: FrozenTrial, finished: Sequence[FrozenTrial]
    ) -> dict[str, float]:
        """A pruned trial has its last value, but is no better than the median complete trial."""
        values = [math.nan] * len(self._keys)
        if trial.state == TrialState.COMPLETE:
            values = trial.values
        elif trial.state == TrialState.PRUNED and trial.last_step is not None:
            sign, last_value = self._sign, trial.intermediate_values[trial.last_step]
            complete = [sign * t.values[0] for t in finished if t.state == TrialState.COMPLETE]
            values = [sign * min(sign * last_value, statistics.median_low(complete or [math.inf]))]
        metrics = dict(zip(self._keys, values, strict=True))
        if self._is_constrained:
            metrics[VIOLATION_METRIC] = sum(max(value, 0.0) for value in _get_constraints(trial))
        return metrics


def _get_searched_parameters(trial: FrozenTrial) -> dict[str, Any]:
    distributions = trial.distributions
    return {name: x for name, x in trial.params.items() if not distributions[name].single()}


def _get_constraints(trial: FrozenTrial) -> list[float]:
    """Return the values from a `constraints_func` and from `Trial.set_constraint`."""
    attributes = trial.system_attrs
    named = [x for key, x in attributes.items() if key.startswith(f"{CONSTRAINTS_KEY}:")]
    return [*(attributes.get(CONSTRAINTS_KEY) or ()), *named]
