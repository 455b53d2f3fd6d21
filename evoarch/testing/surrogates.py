"""The contracts of surrogates."""

from typing import Any

import numpy as np

from evoarch.arrays import Floats
from evoarch.testing.cases import Case, assert_contract, check_pickling, is_equal


def _create_data() -> tuple[Floats, Floats]:
    features = np.random.default_rng(0).integers(2, size=(120, 8)).astype(np.float32)
    return features, features @ np.arange(8.0)


def _fit_model(case: Case, features: Floats, targets: Floats) -> Any:
    model = next(case.iterate_jobs()).create_toolbox(0).surrogate()
    model.fit(features, targets)
    return model


def check_linear_fit(case: Case) -> None:
    features, targets = _create_data()
    predicted = _fit_model(case, features[:80], targets[:80]).predict(features[80:])
    assert_contract(np.shape(predicted) == (40,), "must predict one number per row")
    is_correlated = np.ptp(predicted) > 0 and np.corrcoef(predicted, targets[80:])[0, 1] > 0.5
    assert_contract(is_correlated, "does not learn a linear function of eight bits from 80 rows")


def check_finite_predictions(case: Case) -> None:
    features, targets = _create_data()
    for training_features, training_targets in (
        (features[:2], targets[:2]),
        (features, 0 * targets),
        (0 * features, targets),
    ):
        model = _fit_model(case, training_features, training_targets)
        assert_contract(
            np.isfinite(model.predict(features)).all(), "fails on few, tied or repeated rows"
        )
        if model.uncertain:
            mean, deviation = model.predict_with_deviation(features)
            is_valid = np.isfinite([mean, deviation]).all() and (deviation >= 0).all()
            assert_contract(is_valid, "gives a deviation that is negative or not finite")


def check_input_unchanged(case: Case) -> None:
    features, targets = _create_data()
    _fit_model(case, features, targets).predict(features)
    assert_contract(all(map(is_equal, (features, targets), _create_data())), "modifies its input")


def check_reproducibility(case: Case) -> None:
    predictions = [_fit_model(case, *_create_data()).predict(_create_data()[0]) for _ in range(2)]
    assert_contract(is_equal(*predictions), "gives a different result for the same data")


CONTRACTS = [
    check_input_unchanged,
    check_reproducibility,
    check_pickling,
    check_linear_fit,
    check_finite_predictions,
]
