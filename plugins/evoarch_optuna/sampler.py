"""The default search as a sampler for Optuna."""

import math
import statistics
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from evoarch_optuna.study_optimizer import CONSTRAINTS_KEY, StudyOptimizer

FIRST_SAMPLE_COUNT = 5
"""A number's first value is the median of this many samples, so it is near the range's middle."""


class Sampler(optuna.samplers.BaseSampler):
    """Proposes the parameters of an Optuna study with an evoarch algorithm."""

    def __init__(
        self,
        seed: int | None = None,
        *,
        constraints_func: Callable[[FrozenTrial], Sequence[float]] | None = None,
        **settings: Any,
    ) -> None:
        """Create a sampler.

        Args:
            seed: The seed of the random number generator.
            constraints_func: Returns a trial's constraint values, as for Optuna's samplers. A trial
                is feasible if none is above 0. Values from `Trial.set_constraint` count too.
            **settings: Settings of `evoarch.Optimizer`, such as `algorithm`.
        """
        self._settings, self._rng = settings, np.random.default_rng(seed)
        self._constraints_func = constraints_func
        self._random_sampler = optuna.samplers.RandomSampler(int(self._rng.integers(2**31)))
        self._lock = threading.Lock()
        self._optimizer: StudyOptimizer | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_optimizer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def reseed_rng(self) -> None:
        self._rng = np.random.default_rng()
        self._random_sampler.reseed_rng()

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        with self._lock:
            trials = study.get_trials(deepcopy=False)
            finished = [other for other in trials if other.state.is_finished()]
            running = [
                other
                for other in trials
                if other.state == TrialState.RUNNING and other.number != trial.number
            ]
            if not (self._optimizer and self._optimizer.try_update(study, finished, running)):
                settings = self._settings | {"seed": int(self._rng.integers(2**31))}
                self._optimizer = StudyOptimizer(
                    study, finished, running, settings, self._optimizer
                )
            return dict(self._optimizer.space.distributions)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with self._lock:
            if not (self._optimizer and search_space):
                return {}
            parameters = self._optimizer.propose_parameters(trial.number)
        return {name: value for name, value in parameters.items() if name in search_space}

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        is_new_number = not hasattr(param_distribution, "choices") and not any(
            param_name in other.params for other in study.get_trials(deepcopy=False)
        )
        samples = [
            self._random_sampler.sample_independent(study, trial, param_name, param_distribution)
            for _ in range(FIRST_SAMPLE_COUNT if is_new_number else 1)
        ]
        return statistics.median_low(samples)

    def after_trial(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
    ) -> None:
        if self._constraints_func is None or state == TrialState.FAIL:
            return
        constraints = [float(value) for value in self._constraints_func(trial)]
        if any(map(math.isnan, constraints)):
            raise ValueError(f"constraints_func returned {constraints}, but NaN is not allowed.")
        # Optuna offers samplers no public way to store this. Its own samplers make the same call.
        study._storage.set_trial_system_attr(trial._trial_id, CONSTRAINTS_KEY, constraints)
