"""The search loop: evoarch proposes a generation of candidates, which then race over the folds."""

import itertools
import math

import numpy as np

import evoarch
from evoarch_sklearn.fits import FitRunner
from evoarch_sklearn.race import Race
from evoarch_sklearn.space import ParameterSpace

GENERATION_SIZE = 4
"""The number of candidates that are proposed together, and can be evaluated in parallel. It is
independent of `n_jobs`, so that the results are too."""


def evolve_candidates(
    space: ParameterSpace, runner: FitRunner, candidate_count: int, seed: int
) -> None:
    """Evaluate up to `candidate_count` candidates. `runner` keeps them and their results."""
    race = Race(runner.fold_count)
    with evoarch.Optimizer(space.declaration, direction="maximize", seed=seed) as optimizer:
        while (remaining := candidate_count - len(runner.candidates)) > 0:
            trials = list(itertools.islice(optimizer, min(GENERATION_SIZE, remaining)))
            if not trials:
                break
            runner.candidates += [space.decode_design(trial.design) for trial in trials]
            race.add_candidates(len(trials))
            _run_race(race, runner)
            for trial, mean in zip(trials, race.estimate_means()[-len(trials) :], strict=True):
                optimizer.tell(trial, float(mean) if np.isfinite(mean) else math.nan)
        if optimizer.ask() is None:
            # The whole space fits in the budget, so the result must equal a grid search's.
            race.needs_all_folds[:] = True
            _run_race(race, runner)


def _run_race(race: Race, runner: FitRunner) -> None:
    while True:
        fits, likely_fits = race.select_fits()
        if not fits:
            return
        runner.run_fits(fits, likely_fits)
        for fit in fits:
            race.record_score(fit, *runner.get_score(fit))
