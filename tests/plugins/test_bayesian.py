import math

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

import evoarch
from evoarch_algorithms import GaussianProcess
from evoarch_algorithms.bayesian import observations
from evoarch_algorithms.bayesian.acquisition import compute_log_expected_improvement
from evoarch_algorithms.support.normalization import compute_normal_scores
from evoarch_algorithms.surrogates import kernel

SPACE = {"x": evoarch.Float(-5, 10), "y": evoarch.Float(0, 15), "kind": ["good", "bad", "worse"]}


def evaluate_branin(design):
    x, y = design["x"], design["y"]
    value = (y - 5.1 / (4 * math.pi**2) * x**2 + 5 / math.pi * x - 6) ** 2
    return (
        value
        + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x)
        + 10
        + 5 * SPACE["kind"].index(design["kind"])
    )


def test_posterior_and_gradient_match_scipy():
    rng = np.random.default_rng(0)
    features, targets, parameters = rng.random((15, 3)), rng.normal(size=15), rng.normal(size=7)

    def compute_value(point):
        return kernel.compute_negative_log_posterior(point, features, targets, 0.6)[0]

    fitted = kernel.Kernel.from_parameters(parameters, 0.6)
    points = features * fitted.feature_weights
    distances = (
        math.sqrt(3) * np.linalg.norm(points[:, None] - points, axis=2) / fitted.length_scale
    )
    covariance = (
        fitted.matern_variance * (1 + distances) * np.exp(-distances)
        + fitted.linear_variance * points @ points.T
    )
    covariance += (fitted.noise_variance + kernel.JITTER) * np.eye(15)
    expected = (
        -stats.multivariate_normal(cov=covariance).logpdf(targets)
        - stats.norm.logpdf(parameters).sum()
    )
    assert compute_value(parameters) + 11 * math.log(2 * math.pi) == pytest.approx(expected)
    gradient = kernel.compute_negative_log_posterior(parameters, features, targets, 0.6)[1]
    assert gradient == pytest.approx(
        optimize.approx_fprime(parameters, compute_value, 1e-6), rel=1e-3, abs=1e-3
    )


def test_predicted_deviation_is_smaller_near_the_data():
    features, model = np.linspace(0, 1, 30)[:, None], GaussianProcess()
    model.fit(features, targets := np.sin(6 * features[:, 0]))
    assert np.corrcoef(model.predict(features), compute_normal_scores(targets))[0, 1] > 0.97
    near, far = model.predict_with_deviation(np.array([[0.5], [3.0]]))[1]
    assert far > 5 * near


def test_beats_the_published_v2_mean_with_half_the_budget(search):
    assert (
        search(problem={"dataset": "cifar100"}, budget={"cost": 200_000}, repeats=30)
        .runs["objective"]
        .mean()
        > 73.09
    )


def test_approaches_the_optimum_of_a_mixed_space(search):
    runs = search(
        evaluate_branin, SPACE, direction="minimize", budget={"evaluations": 60}, repeats=5
    ).runs
    assert runs["objective"].median() < 0.45


def test_a_named_mutation_takes_effect(search):
    one, other = (
        search(mutation=name, budget={"evaluations": 15}).history for name in ("bitwise", "one_bit")
    )
    assert one.head(4).equals(other.head(4)) and not one.equals(other)


@pytest.mark.parametrize("ranks", [True, False])
@pytest.mark.parametrize(
    "score",
    [
        lambda x: 1.0,
        round,
        lambda x: 1e299 * x,
        lambda x: math.inf if x > 3 else x,
        lambda x: -math.inf if x < 3 else x,
        lambda x: math.nan if x > 8 else x,
        lambda x: 1e-300 * x,
    ],
    ids=["constant", "tied", "huge", "infinite", "minus infinity", "missing", "tiny"],
)
def test_handles_degenerate_scores(search, score, ranks):
    for key in (["a"], ["a", "b"]):
        result = search(
            lambda design: {"a": score(design["x"]), "b": design["y"]},
            SPACE,
            key=key,
            direction=["maximize"] * len(key),
            surrogate={"ranks": ranks},
            budget={"evaluations": 14},
        )
        assert result.history["genotype"].n_unique() == 14 and "nan" not in str(result).split()


def test_exhausts_a_space_smaller_than_the_initial_design(search):
    result = search(
        lambda design: design["x"], {"x": [1, 2]}, direction="maximize", budget={"evaluations": 9}
    )
    assert (result.best, len(result.history)) == ({"x": 2}, 2)


def test_pending_proposals_spread_out():
    optimizer = evoarch.Optimizer(SPACE, direction="minimize")
    for _ in range(12):
        optimizer.tell(trial := optimizer.ask(), evaluate_branin(trial.design))
    designs = [optimizer.ask().design for _ in range(6)]
    points = np.array([(d["x"], d["y"], 9 * SPACE["kind"].index(d["kind"])) for d in designs])
    assert np.median(np.sort(np.linalg.norm(points[:, None] - points, axis=2))[:, 1]) > 1


def test_training_set_is_bounded_and_keeps_the_best(search, monkeypatch):
    monkeypatch.setattr(observations, "MAX_SIZE", 20)
    fits, fit = [], GaussianProcess.fit
    monkeypatch.setattr(
        GaussianProcess, "fit", lambda self, x, y: fits.append(y) or fit(self, x, y)
    )
    history = search(budget={"evaluations": 50}).history
    assert max(map(len, fits)) == 20
    assert set(history["objective"].head(49).top_k(10)) < set(fits[-1])


@pytest.mark.parametrize("algorithm", ["bayesian_evolution", "nsga2"])
def test_best_result_respects_limits(search, algorithm):
    result = search(
        algorithm=algorithm,
        limits={"params": 400_000, "latency": 0.015},
        budget={"evaluations": 60},
    )
    history = result.history
    assert history["params"].max() <= 400_000 and not history["feasible"].all()
    assert result.objective == history.filter(pl.col("latency") <= 0.015)["objective"].max()


def test_front_beats_random_search_with_half_the_evaluations(search):
    def compute_mean_hypervolume(algorithm, evaluations):
        problem = {"objective": ["valid_acc", "params"]}
        return np.mean(
            search(
                problem=problem, algorithm=algorithm, budget={"evaluations": evaluations}, repeats=5
            ).hypervolumes()
        )

    assert compute_mean_hypervolume("bayesian_evolution", 60) > compute_mean_hypervolume(
        "random_search", 120
    )


def test_refinement_solves_a_rotated_ill_conditioned_quadratic(search):
    def evaluate_valley(design):
        x = np.array(list(design.values())) - 0.3
        return x.sum() ** 2 * 1000 + (x**2).sum()

    space = {name: evoarch.Float(-1, 1) for name in "abcd"}
    assert (
        search(evaluate_valley, space, direction="minimize", budget={"evaluations": 250}).objective
        < 1e-6
    )


def test_an_optimum_on_the_bounds_is_reached(search):
    space = {name: evoarch.Float(0, 1) for name in "abc"}
    settings = {"direction": "maximize", "budget": {"evaluations": 30}, "repeats": 3}
    assert search(lambda d: sum(d.values()), space, **settings).runs["objective"].min() > 2.95


def test_expected_improvement_equals_its_integral():

    draws = np.random.default_rng(0).standard_normal((400_000, 1))
    mean, deviation = np.array([-1, 0, 2.0]), np.array([1, 0.3, 2])
    sampled = np.maximum(mean + deviation * draws, 0).mean(axis=0)
    assert np.exp(compute_log_expected_improvement(mean, deviation)) == pytest.approx(
        sampled, rel=0.02
    )
