"""Hints: results from before the search space changed.

They are extra training rows for the surrogate, marked by an indicator feature. They are left out
whenever they contradict the new results.
"""

import numpy as np

from evoarch import INFEASIBLE, Floats, Genotypes, Toolbox, regression_targets
from evoarch_algorithms.bayesian.observations import Observations
from evoarch_algorithms.support.normalization import compute_normal_scores

INDICATOR_VALUE = 0.4
"""The value of the indicator feature. The larger it is, the less hints affect predictions."""

MIN_RESULTS_TO_TEST = 3


class Hints:
    """Holds the hints, and a surrogate fitted on them alone to test them against new results."""

    def __init__(self, toolbox: Toolbox, genotypes: Genotypes, fitness: Floats) -> None:
        self.observations, self._space = Observations(toolbox), toolbox.space
        self.observations.add(genotypes, fitness)
        self._model = toolbox.surrogate()
        features = self._space.gene_features(self.observations.genotypes)
        self._model.fit(features, regression_targets(self.observations.fitness[:, 0]))

    def is_consistent_with(self, results: Observations) -> bool:
        """Return whether the hints' predictions correlate positively in rank with `results`."""
        is_feasible = results.fitness[:, 0] > INFEASIBLE
        if is_feasible.sum() < MIN_RESULTS_TO_TEST:
            return True
        predicted = self._model.predict(self._space.gene_features(results.genotypes[is_feasible]))
        observed = results.fitness[is_feasible, 0]
        return bool(compute_normal_scores(predicted) @ compute_normal_scores(observed) > 0)


def append_hint_indicator(features: Floats, hint_count: int) -> Floats:
    """Append a column that is nonzero in the first `hint_count` rows, which are hints."""
    return np.column_stack([features, INDICATOR_VALUE * (np.arange(len(features)) < hint_count)])
