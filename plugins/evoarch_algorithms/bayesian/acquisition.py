"""The acquisition function, which scores candidates from the surrogates' predictions.

With one objective the score is an upper confidence bound (UCB) or the log of the expected
improvement. With several, it is the hypervolume that a candidate's UCBs would add to the front.
"""

import itertools

import numpy as np

from evoarch import INFEASIBLE, Floats, Genotypes, Surrogate, Toolbox, regression_targets

PENDING_QUANTILE = 0.75
"""A pending trial is given this quantile of the results as its target (a "constant liar")."""

REFERENCE_MARGIN = 1.0
"""The default reference point is this many ranges of the results below the worst result."""

MAX_HYPERVOLUME_CANDIDATES = 64
"""The exact hypervolume gain is computed for at most this many candidates of a batch."""

MAX_FRONT_SIZE = 40
"""With more than three objectives, hypervolumes use a random subset of the front this large."""


class Acquisition:
    """Scores candidates with one surrogate for each objective that must be measured.

    An objective that follows from the genotype, such as the parameter count, is computed instead.
    """

    def __init__(self, toolbox: Toolbox, exploration: float) -> None:
        self._toolbox = toolbox
        # Hypervolume gain favours uncertain candidates, so alternate proposals explore half as far.
        factors = (1, 0.5) if len(toolbox.objectives) > 1 else (1,)
        self._exploration_cycle = itertools.cycle([factor * exploration for factor in factors])
        self._models: dict[int, Surrogate] = {
            column: toolbox.surrogate()
            for column, objective in enumerate(toolbox.objectives)
            if objective.name not in toolbox.space.free
        }
        self._incumbent: float | None = None

    def fit(
        self, features: Floats, fitness: Floats, pending_features: Floats, use_improvement: bool
    ) -> None:
        """Fit the surrogates for the next proposal.

        Args:
            features: One row for each result.
            fitness: The results, shaped `(results, objectives)`.
            pending_features: One row for each running trial. These get a made-up target, which
                lowers the uncertainty around them, so that parallel proposals differ.
            use_improvement: Whether to score by expected improvement instead of the UCB. It is
                ignored with several objectives, or with no exploration.
        """
        self._exploration = next(self._exploration_cycle)
        for column, model in self._models.items():
            targets = regression_targets(fitness[:, column])
            if len(pending_features):
                pending_target = np.quantile(targets, PENDING_QUANTILE, method="lower")
                targets = np.append(targets, np.full(len(pending_features), pending_target))
            model.fit(np.concatenate([features, pending_features]), targets)

        self._incumbent = None
        if fitness.shape[1] > 1:
            is_successful = ((fitness > INFEASIBLE) & np.isfinite(fitness)).all(axis=1)
            self._update_front(fitness[is_successful])
        elif use_improvement and self._models and self._exploration > 0:
            self._incumbent = float(self.predict_mean(features).max())

    def predict_mean(self, features: Floats) -> Floats:
        """Predict the first modelled objective, on the surrogate's scale."""
        model = next(iter(self._models.values()), None)
        return model.predict(features) if model else np.zeros(len(features))

    def __call__(self, genotypes: Genotypes, features: Floats) -> Floats:
        """Return the score of each candidate. Higher is better."""
        if self._incumbent is not None:
            mean, deviation = self._models[0].predict_with_deviation(features)
            return compute_log_expected_improvement(mean - self._incumbent, deviation)

        objectives, bounds = self._toolbox.objectives, []
        has_front = len(objectives) > 1 and len(self._front) > 0
        for column, objective in enumerate(objectives):
            if model := self._models.get(column):
                mean, deviation = model.predict_with_deviation(features)
                bound = mean + self._exploration * deviation
                bounds.append(model.as_targets(bound) if has_front else bound)
            else:
                descriptors = self._toolbox.space.descriptors(genotypes)
                bounds.append(objective.sign * descriptors[objective.name])
        if has_front:
            return self._compute_hypervolume_gains(np.column_stack(bounds))
        return bounds[next(iter(self._models), 0)]

    def _update_front(self, fitness: Floats) -> None:
        """Set the Pareto front, the reference point and each objective's range."""
        import moocore

        self._front = fitness[:0]
        if not len(fitness):
            return
        ranges = np.ptp(fitness, axis=0)
        self._ranges = np.where(ranges > 0, ranges, 1)
        self._reference = fitness.min(axis=0) - REFERENCE_MARGIN * self._ranges
        for column, objective in enumerate(self._toolbox.objectives):
            if objective.reference is not None:
                self._reference[column] = objective.sign * objective.reference
        self._front = fitness[moocore.is_nondominated(fitness, maximise=True)]
        if fitness.shape[1] > 3:
            self._front = self._toolbox.rng.permutation(self._front)[:MAX_FRONT_SIZE]

    def _compute_hypervolume_gains(self, bounds: Floats) -> Floats:
        """Compute the hypervolume that each row of `bounds` would add to the front.

        A dominated row gets minus its distance to the front, so that evolution can still rank it.
        """
        import moocore

        # moocore minimizes: flip the signs, and move the reference point to the origin.
        points = (self._reference - bounds) / self._ranges
        front = (self._reference - self._front) / self._ranges
        margins = (front[:, None] - points).max(axis=2).min(axis=0)  # positive if not dominated
        gains = np.minimum(margins, 0)
        rows = np.flatnonzero(margins > 0)
        if len(rows):
            rows = rows[moocore.is_nondominated(points[rows])]
            compute_hypervolume = moocore.Hypervolume(np.zeros(points.shape[1]))
            front_volume = compute_hypervolume(front)
            for row in rows[np.argsort(-margins[rows])[:MAX_HYPERVOLUME_CANDIDATES]]:
                gains[row] = compute_hypervolume(np.vstack([front, points[row]])) - front_volume
        return gains


def compute_log_expected_improvement(mean: Floats, deviation: Floats) -> Floats:
    """Compute log E[max(X, 0)] for a normal X with this `mean` and standard `deviation`."""
    from scipy.special import ndtr

    z = mean / np.maximum(deviation, 1e-12)
    expected = mean * ndtr(z) + deviation * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    return np.log(np.maximum(expected, 1e-30))
