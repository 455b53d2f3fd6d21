import numpy as np
import pytest
from scipy.stats import uniform
from sklearn.model_selection import RandomizedSearchCV, RepeatedKFold

from evoarch_sklearn.race import Race

FOLDS = np.arange(5)[:, None]


def get_split_scores(results, metric="score"):
    return np.column_stack([results[f"split{fold}_test_{metric}"] for fold in range(5)])


def compute_opposed_metrics(estimator, X):
    return {"opposed": -estimator.score(X), "main": estimator.score(X)}


def test_it_beats_randomized_search_with_fewer_fits(fit_search, quadratic):
    for seed in range(3):
        options = {"estimator": quadratic(noise=0), "n_iter": 24, "random_state": seed}
        expected = fit_search(search_class=RandomizedSearchCV, **options)
        quadratic.fit_count = 0
        search = fit_search(**options)
        assert search.best_score_ > expected.best_score_
        assert quadratic.fit_count - 1 == search.cv_results_["n_splits_evaluated"].sum() < 60


@pytest.mark.parametrize("noise", [0, 0.01, 1])
def test_split_scores_are_real_and_the_best_candidate_is_complete(fit_search, quadratic, noise):
    search = fit_search(estimator=quadratic(noise=noise), n_iter=21, return_train_score=True)
    results = search.cv_results_
    scores, means = get_split_scores(results), results["mean_test_score"]
    expected = np.array(
        [[quadratic(noise=noise, **p).score(row[None]) for row in FOLDS] for p in results["params"]]
    )
    is_evaluated = ~np.isnan(scores)
    is_complete = is_evaluated.all(axis=1)
    assert len(scores) == 21 and not is_complete.all()
    assert scores[is_evaluated].tolist() == expected[is_evaluated].tolist()
    assert results["n_splits_evaluated"].tolist() == is_evaluated.sum(axis=1).tolist()
    assert is_complete[search.best_index_] and search.best_index_ == means.argmax()
    assert search.best_score_ == pytest.approx(expected[search.best_index_].mean())
    ranks = results["rank_test_score"]
    assert ranks[is_complete].max() < ranks[~is_complete].min()
    assert np.isfinite(results["mean_train_score"]).all()
    if not noise:  # the folds' offsets are then known exactly
        assert means == pytest.approx(expected.mean(axis=1))


def test_a_stopped_candidate_is_not_the_best_by_a_second_metric(fit_search):
    search = fit_search(scoring=compute_opposed_metrics, refit="main", n_iter=20)
    results = search.cv_results_
    assert search.best_params_["x"] == pytest.approx(0.7, abs=0.1)
    assert results["n_splits_evaluated"].min() < 5
    for index in (results["mean_test_opposed"].argmax(), results["rank_test_opposed"].argmin()):
        assert results["n_splits_evaluated"][index] == 5


@pytest.mark.parametrize(
    "options",
    [
        {"prune": False},
        {"refit": lambda results: 0},
        {"scoring": compute_opposed_metrics, "refit": False},
        {"space": {"x": np.linspace(0, 1, 12)}},
    ],
)
def test_all_folds_run_where_every_score_may_be_needed(fit_search, options):
    assert fit_search(**options).cv_results_["n_splits_evaluated"].tolist() == [5] * 12


@pytest.mark.parametrize("outlier", range(5))
def test_a_fold_that_opposes_the_others_does_not_mislead_the_search(fit_search, outlier):
    def score(estimator, X):
        loss = (estimator.x - 0.2) ** 2
        return loss - 1 if X[0, 0] == outlier else -loss

    search = fit_search(scoring=score, n_iter=28)
    assert search.best_params_["x"] == pytest.approx(0.2, abs=0.05)


def test_one_fold_and_many_folds(fit_search):
    assert fit_search(cv=[([0, 1], [2])]).best_score_ > -0.02
    search = fit_search(cv=RepeatedKFold(n_repeats=4, random_state=0))
    fold_counts = search.cv_results_["n_splits_evaluated"]
    assert fold_counts[search.best_index_] == 20 and fold_counts.min() == 2


def test_tied_candidates_are_stopped(fit_search):
    results = fit_search({"extra": uniform()}).cv_results_
    assert results["n_splits_evaluated"].sum() < 30
    assert set(results["n_splits_evaluated"][results["rank_test_score"] == 1]) == {5}


@pytest.mark.parametrize("seed", range(20))
def test_a_race_ends_with_a_complete_leader_and_repeats_no_fit(seed):
    rng = np.random.default_rng(seed)
    fold_count = int(rng.integers(1, 13))
    scores = rng.normal(size=(12, fold_count)) + rng.normal(size=fold_count) * 5
    scores[rng.random(scores.shape) < 0.03] = np.nan
    race, fits = Race(fold_count), []
    for _ in range(3):
        race.add_candidates(4)
        while selected := race.select_fits()[0]:
            fits += selected
            for fit in selected:
                race.record_score(fit, scores[fit])
    assert len(fits) == len(set(fits))
    assert race.is_evaluated[np.nanargmax(race.estimate_means())].all()
