"""Gene importances: Sobol's total effects on a Gaussian process that is fitted to the results.

The effects are taken over each gene's whole observed range, so they do not depend on where the
search concentrated its trials. A conditional gene has an effect only where it is active.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import rankdata

from evoarch.analysis.gaussian_process import fit_gaussian_process
from evoarch.analysis.gene_axes import GeneAxis
from evoarch.arrays import Floats, Ints, Mask, Rng, one_thread
from evoarch.errors import UserError

MIN_TRIALS, MIN_TRIALS_PER_GENE = 15, 2
MAX_TRAINING_ROWS, SOBOL_SAMPLES = 250, 1000
FOLD_COUNT, MIN_RANK_CORRELATION = 5, 0.3
DIVERGENCE_FACTOR = 4
"""A trial has diverged if it is this many times further from the best than nine in ten are."""


def compute_importances(axes: Sequence[GeneAxis], fitness: Floats) -> dict[str, float]:
    """Compute each gene's fraction of the total effects, in descending order.

    Args:
        axes: The genes that vary.
        fitness: Each trial's value, where larger is better, or NaN if it has none.

    Raises:
        UserError: If there are too few trials, or the genes do not predict the results.
    """
    has_value = ~np.isnan(fitness)
    trial_count = int(has_value.sum())
    if trial_count < (required_count := max(MIN_TRIALS, MIN_TRIALS_PER_GENE * len(axes))):
        raise UserError(
            f"There are too few trials to compute importances: {trial_count} have a value, and "
            f"{len(axes)} genes require {required_count}."
        )
    axes = [axis for axis in axes if not np.isnan(axis.positions[has_value]).all()]
    if not axes or len(np.unique(fitness[np.isfinite(fitness)])) < 2:
        raise UserError("No gene has an effect: all trials have the same design or result.")
    rng = np.random.default_rng(0)
    features = np.column_stack([axis.normalize_positions(axis.positions) for axis in axes])
    features, targets = features[has_value], _clip_diverged(fitness[has_value])
    is_categorical = np.array([not axis.is_numeric for axis in axes])
    rows = _select_diverse_rows(features, rng)
    targets = (targets - targets[rows].mean()) / (targets[rows].std() or 1)
    with one_thread():
        predict = fit_gaussian_process(features[rows], targets[rows], is_categorical)
        if trial_count > 2 * MAX_TRAINING_ROWS:
            held_out = rng.permutation(np.delete(np.arange(trial_count), rows))[:SOBOL_SAMPLES]
            predictions = predict(features[held_out])
        else:
            held_out = rows
            predictions = _predict_held_out_folds(features[rows], targets[rows], is_categorical)
        if not _is_predictive(predictions, targets[held_out]):
            raise UserError(
                "There are too few trials to compute importances: the genes of these "
                f"{trial_count} trials do not predict their results."
            )
        effects = _compute_total_effects(predict, axes, features, rng)
    fractions = zip([axis.name for axis in axes], (effects / effects.sum()).tolist(), strict=True)
    return dict(sorted(fractions, key=lambda item: -item[1]))


def _clip_diverged(fitness: Floats) -> Floats:
    """Give diverged trials the worst regular value, or they would make up all of the variance."""
    finite = fitness[np.isfinite(fitness)]
    gaps = finite.max() - finite
    max_gap = DIVERGENCE_FACTOR * np.quantile(gaps[gaps > 0], 0.9, method="lower")
    return np.clip(fitness, finite[gaps <= max_gap].min(), finite.max())


def _select_diverse_rows(features: Floats, rng: Rng) -> Ints:
    """Select training rows by farthest-point sampling, since a search's trials form clusters."""
    if len(features) <= MAX_TRAINING_ROWS:
        return rng.permutation(len(features))
    points = np.nan_to_num(features, nan=0.5)
    distances, rows = rng.random(len(points)) + points.shape[1], []
    for _ in range(MAX_TRAINING_ROWS):
        rows.append(row := int(distances.argmax()))
        distances = np.minimum(distances, ((points - points[row]) ** 2).sum(axis=1))
        distances[row] = -1
    return rng.permutation(rows)


def _predict_held_out_folds(features: Floats, targets: Floats, is_categorical: Mask) -> Floats:
    folds, predictions = np.arange(len(targets)) % FOLD_COUNT, np.zeros(len(targets))
    for fold in range(FOLD_COUNT):
        held_out = folds == fold
        predict = fit_gaussian_process(features[~held_out], targets[~held_out], is_categorical)
        predictions[held_out] = predict(features[held_out])
    return predictions


def _is_predictive(predictions: Floats, targets: Floats) -> bool:
    """Return whether the ranks correlate well, and by more than chance would explain."""
    with np.errstate(invalid="ignore"):
        correlation = np.corrcoef(rankdata([predictions, targets], axis=1))[0, 1]
    return correlation > max(MIN_RANK_CORRELATION, 2 / np.sqrt(len(targets)))


def _compute_total_effects(
    predict: Callable[[Floats], Floats], axes: Sequence[GeneAxis], observed: Floats, rng: Rng
) -> Floats:
    """Use Jansen's estimator: the mean squared change when one gene is sampled again."""
    base, resampled = (
        np.column_stack([axis.sample_normalized(SOBOL_SAMPLES, rng) for axis in axes])
        for _ in range(2)
    )
    conditions = _infer_conditions(axes, observed)

    def predict_design(samples: Floats) -> Floats:
        samples = samples.copy()
        for gene, parent, active_values in conditions:
            samples[~np.isin(samples[:, parent], active_values), gene] = np.nan
        return predict(samples)

    base_predictions, genes = predict_design(base), np.arange(len(axes))
    changes = [predict_design(np.where(genes == gene, resampled, base)) for gene in genes]
    return np.mean((np.array(changes) - base_predictions) ** 2, axis=1)


def _infer_conditions(axes: Sequence[GeneAxis], observed: Floats) -> list[tuple[int, int, Floats]]:
    """Find the discrete parent whose value decides whether each conditional gene is active.

    Returns:
        Tuples of a gene, its parent and the parent's activating values, with parents before their
        children. A gene with no such parent is treated as always active.
    """
    is_active = ~np.isnan(observed)
    order = np.argsort(-is_active.sum(axis=0), kind="stable").tolist()
    conditions = []
    for rank, gene in enumerate(order):
        parents = [] if is_active[:, gene].all() else order[:rank]
        for parent in sorted(parents, key=lambda index: len(axes[index].distinct_positions)):
            active_values = np.unique(observed[is_active[:, gene], parent])
            matches = np.isin(observed[:, parent], active_values) == is_active[:, gene]
            if not axes[parent].is_continuous and matches.all():
                conditions.append((gene, parent, active_values))
                break
    return conditions
