"""A race of candidates over cross-validation folds, which skips the folds of poor candidates.

A score is modelled as the candidate's level, plus the fold's offset, plus noise. The offsets and
the noise are estimated from the best complete candidates. A candidate gets another fold while an
upper confidence bound of its mean over all folds exceeds the best complete mean.
"""

import math
from typing import NamedTuple

import numpy as np

from evoarch import Floats, Ints, Mask

CONFIDENCE = 1.0
"""The number of standard errors in the upper confidence bound."""

SELECTION_BIAS = 0.7
"""A candidate is often stopped after an unlucky fold. So the search is told its estimated mean plus
this many standard errors."""

RANK_DECAY = 0.85
"""The factor by which a complete candidate's weight in the model falls with each rank."""

MIN_COMPLETE_COUNT = 2
"""No candidate is stopped until this many are complete, since the noise is unknown."""

MAX_STEP_COUNT = 10
"""With more folds than this, a candidate advances by several folds at a time."""


class Fit(NamedTuple):
    candidate: int
    fold: int


class FoldModel(NamedTuple):
    """The model of one metric."""

    offsets: Floats
    noise: float
    """The standard deviation of a score, given its candidate's level and its fold's offset."""

    @classmethod
    def from_scores(cls, scores: Floats) -> "FoldModel":
        """Estimate the model from finite scores of shape (candidates, folds)."""
        means = scores.mean(axis=1)
        order = np.argsort(-means, kind="stable")
        weights = RANK_DECAY ** np.arange(len(scores))
        weights /= weights.sum()
        deviations = (scores - means[:, None])[order]
        offsets = weights @ deviations
        degrees_of_freedom = (1 - weights @ weights) * (scores.shape[1] - 1)
        variance = (weights @ (deviations - offsets) ** 2).sum() / (degrees_of_freedom or 1)
        return cls(offsets, math.sqrt(variance))

    def estimate_means(self, scores: Floats, is_evaluated: Mask) -> Floats:
        """Estimate each candidate's mean over all folds from those that were evaluated."""
        levels = np.where(is_evaluated, scores - self.offsets, 0)
        return levels.sum(axis=1) / is_evaluated.sum(axis=1)


class Race:
    """Holds the fold scores of all candidates, and selects the fits to run next.

    Attributes:
        scores: The scores, of shape (candidates, folds). Higher is better.
        is_evaluated: Which of `scores` are known.
        needs_all_folds: Which candidates must not be stopped.
    """

    def __init__(self, fold_count: int) -> None:
        self.scores: Floats = np.empty((0, fold_count))
        self.is_evaluated: Mask = np.empty((0, fold_count), bool)
        self.needs_all_folds: Mask = np.empty(0, bool)
        self._step_size = math.ceil(fold_count / MAX_STEP_COUNT)
        # The folds of one step are spread out, because adjacent ones often hold similar rows.
        self._next_order = sorted(range(fold_count), key=lambda fold: fold % MAX_STEP_COUNT)
        self._fold_orders: list[list[int]] = []

    def add_candidates(self, count: int) -> None:
        """Add `count` candidates, each of which starts on another fold than the previous one.

        If all started on the same fold, the search would converge to that fold's optimum.
        """
        shape = (count, self.scores.shape[1])
        self.scores = np.vstack([self.scores, np.zeros(shape)])
        self.is_evaluated = np.vstack([self.is_evaluated, np.zeros(shape, bool)])
        self.needs_all_folds = np.append(self.needs_all_folds, np.zeros(count, bool))
        for _ in range(count):
            self._fold_orders.append(order := self._next_order)
            self._next_order = order[self._step_size :] + order[: self._step_size]

    def record_score(self, fit: Fit, score: float, needs_all_folds: bool = False) -> None:
        self.scores[fit], self.is_evaluated[fit] = score, True
        self.needs_all_folds[fit.candidate] |= needs_all_folds

    def estimate_means(self, standard_error_count: float = SELECTION_BIAS) -> Floats:
        """Return each candidate's mean over all folds.

        For an incomplete candidate it is an estimate plus `standard_error_count` standard errors.
        """
        references, fold_count = self._get_references(), self.scores.shape[1]
        model = FoldModel.from_scores(references if len(references) else np.zeros((1, fold_count)))
        evaluated_counts = self.is_evaluated.sum(axis=1)
        standard_errors = model.noise * np.sqrt(1 / evaluated_counts - 1 / fold_count)
        estimates = model.estimate_means(self.scores, self.is_evaluated)
        estimates += standard_error_count * standard_errors
        return np.where(evaluated_counts == fold_count, self.scores.mean(axis=1), estimates)

    def select_fits(self) -> tuple[list[Fit], list[Fit]]:
        """Return the fits to run now, and those that may follow, most likely first.

        The first list is empty when no incomplete candidate can still be the best.
        """
        is_incomplete = ~self.is_evaluated.all(axis=1)
        if required := np.flatnonzero(self.needs_all_folds & is_incomplete).tolist():
            return [fit for row in required for fit in self._list_missing_fits(row)], []
        if new := np.flatnonzero(~self.is_evaluated.any(axis=1)).tolist():
            by_fold = zip(*map(self._list_missing_fits, new), strict=True)
            queue, count = [fit for fits in by_fold for fit in fits], len(new) * self._step_size
        else:
            queue = [fit for row in self._rank_contenders() for fit in self._list_missing_fits(row)]
            count = sum(fit.candidate == queue[0].candidate for fit in queue[: self._step_size])
        return queue[:count], queue[count:]

    def _rank_contenders(self) -> Ints:
        """Return the incomplete candidates that may be the best, by descending upper bound."""
        bounds, references = self.estimate_means(CONFIDENCE), self._get_references()
        is_contender = np.any(~self.is_evaluated, axis=1)
        if len(references) >= MIN_COMPLETE_COUNT:
            best = references.mean(axis=1).max()
            is_contender &= bounds > best + 1e-12 * abs(best)  # a tie is not an improvement
        elif len(references):
            is_contender &= bounds > -np.inf  # false for NaN, which no further fold can change
        order = np.argsort(-bounds, kind="stable")
        return order[is_contender[order]]

    def _list_missing_fits(self, candidate: int) -> list[Fit]:
        folds, is_evaluated = self._fold_orders[candidate], self.is_evaluated[candidate]
        return [Fit(int(candidate), fold) for fold in folds if not is_evaluated[fold]]

    def _get_references(self) -> Floats:
        """Return the scores of the candidates that have a finite one on every fold."""
        return self.scores[(self.is_evaluated & np.isfinite(self.scores)).all(axis=1)]
