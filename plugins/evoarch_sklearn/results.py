"""The rows of `cv_results_` for candidates that did not run all folds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import rankdata

from evoarch import Floats, Ints, Mask
from evoarch_sklearn.race import Fit, FoldModel

FitResult = dict[str, Any]


def build_cv_results(
    results: dict[Fit, FitResult],
    shape: tuple[int, int],
    format_results: Callable[[list[FitResult]], dict[str, Any]],
) -> dict[str, Any]:
    """Build `cv_results_`, in which an incomplete candidate is never the best by any metric.

    Its missing split scores are NaN, and its means and deviations are estimates.

    Args:
        results: What `_fit_and_score` returned for each fit.
        shape: The numbers of candidates and folds.
        format_results: scikit-learn's formatter, which needs a result for every candidate and fold.
    """
    is_evaluated, has_failed = np.zeros(shape, bool), np.zeros(shape[0], bool)
    for fit, result in results.items():
        is_evaluated[fit] = True
        has_failed[fit.candidate] |= result["fit_error"] is not None
    # A copy of an evaluated fold stands in for each missing one, and is overwritten below.
    substitutes = is_evaluated.argmax(axis=1).tolist()
    table = format_results(
        [
            results.get(Fit(row, fold)) or results[Fit(row, substitutes[row])]
            for row, fold in np.ndindex(shape)
        ]
    )
    is_complete = np.all(is_evaluated, axis=1)
    table["n_splits_evaluated"] = is_evaluated.sum(axis=1)
    for name in ("fit_time", "score_time"):
        seconds = np.full(shape, np.nan)
        for fit, result in results.items():
            seconds[fit] = result[name]
        table[f"mean_{name}"], table[f"std_{name}"] = np.nanmean(seconds, 1), np.nanstd(seconds, 1)

    for name in [key.removeprefix("split0_") for key in table if key.startswith("split0_")]:
        columns = [table[f"split{fold}_{name}"] for fold in range(shape[1])]
        means = table[f"mean_{name}"]
        is_estimated = ~is_complete & np.isfinite(means)
        is_reference = is_complete & np.isfinite(means)
        if is_reference.any():
            scores = _impute_scores(np.column_stack(columns), is_evaluated, is_reference)
            limit = np.nextafter(means[is_reference].max(), -np.inf)
            if name.startswith("train_"):
                limit = np.inf
            means[is_estimated] = np.minimum(scores[is_estimated].mean(axis=1), limit)
            table[f"std_{name}"][is_estimated] = scores[is_estimated].std(axis=1)
        else:
            means[is_estimated] = table[f"std_{name}"][is_estimated] = np.nan
        for fold, column in enumerate(columns):
            column[~is_evaluated[:, fold]] = np.nan
        if f"rank_{name}" in table and not is_complete.all():
            table[f"rank_{name}"] = _rank_candidates(means, is_complete, has_failed)
    return table


def _impute_scores(scores: Floats, is_evaluated: Mask, is_reference: Mask) -> Floats:
    """Predict the missing scores, up to the highest known one, since many metrics end at 1."""
    model = FoldModel.from_scores(scores[is_reference])
    predictions = model.estimate_means(scores, is_evaluated)[:, None] + model.offsets
    known = scores[is_evaluated & np.isfinite(scores)]
    return np.where(is_evaluated, scores, np.minimum(predictions, known.max()))


def _rank_candidates(means: Floats, is_complete: Mask, has_failed: Mask) -> Ints:
    """Rank the complete candidates first, then the stopped ones, and then the failed ones.

    As in scikit-learn, a failed candidate is the best if a numeric `error_score` makes it so.
    """
    is_nan = np.isnan(means)
    means = np.where(is_nan, -np.inf, means)
    is_last = is_nan | (has_failed & (means < means.max()))
    tiers = np.where(is_last, 2, np.where(is_complete, 0, 1))
    keys = tiers * len(means) + rankdata(-means, method="min")
    return rankdata(keys, method="min").astype(np.int32)
