"""Transformations of regression targets to a standard scale, and back."""

import numpy as np

from evoarch import Floats


def compute_normal_scores(values: Floats) -> Floats:
    """Compute the normal quantile of each value's mid-rank, standardized. Outliers do not affect
    it.
    """
    from scipy.special import ndtri

    ordered = np.sort(values)
    mid_ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
    return standardize_values(ndtri(mid_ranks / len(values)))


def compute_blended_scores(values: Floats, value_weight: float) -> Floats:
    """Mix normal scores with the standardized values, which have the weight `value_weight`.

    The values are first clipped from below at their 20% quantile, so that bad outliers do not
    count.
    """
    scores = compute_normal_scores(values)
    if not value_weight:
        return scores
    clipped = standardize_values(np.maximum(values, np.quantile(values, 0.2)))
    return standardize_values((1 - value_weight) * scores + value_weight * clipped)


def standardize_values(values: Floats) -> Floats:
    """Shift and scale to mean 0 and standard deviation 1, without overflow for huge values."""
    values = values / (np.abs(values).max() or 1)
    return (values - values.mean()) / (values.std() or 1)


def interpolate_values(scores: Floats, known_scores: Floats, known_values: Floats) -> Floats:
    """Map `scores` back to values, by interpolation between the known pairs.

    Above the best known score, it extrapolates with the mean slope of the upper half.
    """
    known_scores, first_indices = np.unique(known_scores, return_index=True)
    distinct_values = known_values[first_indices]
    if len(distinct_values) == 1:
        return distinct_values[0] + scores
    middle = min(int(known_scores.searchsorted(0)), len(distinct_values) - 2)
    slope = (distinct_values[-1] - distinct_values[middle]) / (
        known_scores[-1] - known_scores[middle]
    )
    return np.interp(scores, known_scores, distinct_values) + slope * np.maximum(
        scores - known_scores[-1], 0
    )
