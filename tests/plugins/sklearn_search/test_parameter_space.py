import itertools

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import ParameterGrid

import evoarch
from evoarch_sklearn.space import ParameterSpace


class LogUniformInteger:
    def rvs(self, random_state=None):
        return int(stats.loguniform(1, 1000).rvs(random_state=random_state))


def sample_parameters(distributions, count, algorithm="bayesian_evolution"):
    space = ParameterSpace(distributions, np.random.RandomState(0))
    optimizer = evoarch.Optimizer(space.declaration, direction="maximize", algorithm=algorithm)
    return [space.decode_design(trial.design) for trial in itertools.islice(optimizer, count)]


@pytest.mark.parametrize(
    "values",
    [
        [1, 1.0, True, None, "bool", "a, b"],
        [(8,), (8, 8), [1, 2], {"int": [1, 2]}, {0: 1, 1: 5}, range(3)],
        [Ridge(), Ridge(2), "passthrough", len, lambda: 1, np.eye(2)],
        (30, 10, 20, None),
        [np.nan, 0.5, np.inf],
    ],
)
def test_listed_objects_reach_the_estimator_unchanged(values):
    sampled = [parameters["when"] for parameters in sample_parameters({"when": values}, 10)]
    assert sorted(map(id, sampled)) == sorted(map(id, values))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (np.array([3, 1, 3, 2]), {1, 2, 3}),
        (pd.Series(["a", "b"], index=[5, 6]), {"a", "b"}),
        (range(9, 0, -4), {1, 5, 9}),
        (stats.randint(2, 5), {2, 3, 4}),
        (stats.bernoulli(0.5), {0, 1}),
        (CategoricalDistribution(["a", None]), {"a", None}),
        (evoarch.Int(2, 6, step=2), {2, 4, 6}),
        ("bool", {"bool"}),
        (0.5, {0.5}),
        (None, {None}),
    ],
)
def test_finite_sources(source, expected):
    sampled = [parameters["x"] for parameters in sample_parameters({"x": source}, 10)]
    assert set(sampled) == expected and len(sampled) == len(expected)


@pytest.mark.parametrize(
    ("source", "median"),
    [
        (stats.loguniform(1e-4, 1), 1e-2),
        (stats.expon(scale=100), 69),
        (FloatDistribution(1, 1e4, log=True), 100),
        (LogUniformInteger(), 31),
        (range(10**12), 5e11),
    ],
)
def test_distributions_keep_their_scale(source, median):
    sampled = [
        parameters["x"] for parameters in sample_parameters({"x": source}, 150, "random_search")
    ]
    assert np.mean(np.array(sampled) < median) == pytest.approx(0.5, abs=0.13)


def test_a_multivariate_distribution_is_sampled():
    for parameters in sample_parameters({"x": stats.multinomial(4, [0.5, 0.5])}, 3):
        assert parameters["x"].sum() == 4


@pytest.mark.parametrize(
    "space", [{}, [{"x": [0.1, 0.2], "extra": list("abc")}, {"x": [0.7]}, {}, {"extra": [1, 2]}]]
)
def test_a_small_space_is_enumerated_with_a_warning(fit_search, space):
    with pytest.warns(UserWarning, match="smaller than n_iter=12"):
        candidates = fit_search(space).cv_results_["params"]
    expected = list(ParameterGrid(space))
    assert len(candidates) == len(expected) and all(each in candidates for each in expected)


def test_a_list_of_dicts_masks_inactive_parameters(fit_search):
    search = fit_search([{"x": stats.uniform()}, {"extra": stats.uniform()}])
    results = search.cv_results_
    assert (results["param_x"].mask != results["param_extra"].mask).all()
    assert list(search.best_params_) == ["x"]


@pytest.mark.parametrize(
    ("source", "error_type", "message"),
    [
        ({1, 2}, TypeError, "'x' needs a list of values"),
        (iter([1]), TypeError, "'x' needs a list of values"),
        (Ridge(), TypeError, "(?s)'x' is not iterable.*put it in a list"),
        (evoarch.Float(2, 1), TypeError, "'x'.*reversed"),
        (evoarch.Float(0, 1, when={"extra": 1}), ValueError, "'x'.*list of dicts"),
        (stats.loguniform(0, 1), ValueError, "distribution of parameter 'x'"),
        (stats.loguniform, TypeError, "distribution of parameter 'x'"),
    ],
)
def test_a_bad_source_is_rejected_before_any_fit(
    fit_search, quadratic, source, error_type, message
):
    with pytest.raises(error_type, match=message):
        fit_search({"x": source})
    assert quadratic.fit_count == 0
