"""`RandomizedSearchCV` and `cross_val_score` are the oracles."""

import inspect
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib import parallel_config
from scipy import sparse
from scipy.stats import loguniform, uniform
from sklearn.base import clone
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import FitFailedWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, RandomizedSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from evoarch_sklearn import EvolutionarySearchCV

SEARCH_CLASSES = (EvolutionarySearchCV, RandomizedSearchCV)
X, y = make_regression(45, 4, noise=30, random_state=0)
GROUPS = np.arange(45) % 9
WEIGHTS = np.random.default_rng(0).exponential(size=45)
ALPHAS = {"alpha": loguniform(1e-2, 1e3)}


def compute_two_metrics(estimator, X, y=None):
    return {"main": estimator.score(X), "large": estimator.x + X[0, 0]}


def assert_same_results(search, expected, sort_key="param_alpha"):
    actual_table, expected_table = (
        pd.DataFrame(each.cv_results_).sort_values(sort_key, ignore_index=True)
        for each in (search, expected)
    )
    assert set(actual_table) == {*expected_table, "n_splits_evaluated"}
    columns = [name for name in expected_table if not name.endswith("_time")]
    pd.testing.assert_frame_equal(actual_table[columns], expected_table[columns])
    assert {name for name in vars(search) if name.endswith("_")} == {
        name for name in vars(expected) if name.endswith("_")
    }
    for name in ("best_params_", "best_score_", "multimetric_", "n_splits_"):
        assert getattr(search, name, None) == getattr(expected, name, None)


def test_parameters_and_defaults_match_randomized_search():
    actual, expected = (
        [(p.name, p.kind, repr(p.default)) for p in inspect.signature(cls).parameters.values()]
        for cls in SEARCH_CLASSES
    )
    assert actual[:-1] == expected


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "space"), [(Ridge(), ALPHAS), (GaussianNB(), {"var_smoothing": [1e-9, 1e-8]})]
)
def test_check_estimator_passes(estimator, space):
    search = EvolutionarySearchCV(estimator, space, n_iter=1, cv=2, error_score="raise")
    results = check_estimator(search, on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize(
    "options",
    [
        {"return_train_score": True},
        {"refit": False},
        {"scoring": ["r2", "neg_mean_absolute_error"], "refit": "r2"},
        {"scoring": {"a": "r2", "b": "explained_variance"}, "refit": False},
        {"refit": lambda results: int(np.argmin(results["mean_test_score"]))},
    ],
)
def test_a_small_grid_gives_the_results_of_randomized_search(options):
    space = {"alpha": [0.1, 1, 5, 30, 200]}
    assert_same_results(
        *(
            cls(Ridge(), space, n_iter=5, cv=GroupKFold(3), **options).fit(
                X, y, groups=GROUPS, sample_weight=WEIGHTS
            )
            for cls in SEARCH_CLASSES
        )
    )


def test_metadata_is_routed_to_the_estimator_the_scorer_and_the_splitter():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = Ridge().set_fit_request(sample_weight="fit_weight")
        scorer = make_scorer(mean_squared_error, greater_is_better=False)
        options = {"cv": GroupKFold(3), "scoring": scorer.set_score_request(sample_weight=True)}
        metadata = {"groups": GROUPS, "fit_weight": WEIGHTS, "sample_weight": WEIGHTS[::-1]}
        search = EvolutionarySearchCV(estimator, ALPHAS, n_iter=6, **options).fit(X, y, **metadata)
        scores = cross_val_score(search.best_estimator_, X, y, params=metadata, **options)
        with pytest.raises(TypeError, match="misspelled"):
            search.fit(X, y, misspelled=WEIGHTS, **metadata)
    assert search.best_score_ == pytest.approx(scores.mean())
    expected = Ridge(**search.best_params_).fit(X, y, sample_weight=WEIGHTS)
    assert search.predict(X) == pytest.approx(expected.predict(X))


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (Ridge(), pd.DataFrame(X, columns=list("abcd"))),
        (Ridge(), sparse.coo_matrix(X)),
        (KernelRidge(kernel="precomputed"), X @ X.T),
    ],
)
def test_input_formats(estimator, data):
    cv = KFold(3).split(X)  # a generator can be read only once
    search = EvolutionarySearchCV(estimator, ALPHAS, n_iter=3, cv=cv).fit(data, y)
    scores = cross_val_score(search.best_estimator_, data, y, cv=3)
    assert search.best_score_ == pytest.approx(scores.mean())
    assert hasattr(search, "feature_names_in_") == isinstance(data, pd.DataFrame)


def test_nesting_cloning_and_pickling():
    data, labels = make_classification(60, 5, random_state=0)
    search = EvolutionarySearchCV(RidgeClassifier(), ALPHAS, n_iter=3, cv=2, random_state=0)
    pipeline = make_pipeline(StandardScaler(), search)
    assert cross_val_score(pipeline, data, labels, cv=2, scoring="roc_auc").min() > 0.8
    expected = pipeline.fit(data, labels).decision_function(data)
    for copy in (pickle.loads(pickle.dumps(pipeline)), clone(pipeline).fit(data, labels)):
        assert copy.decision_function(data).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("n_jobs", "backend"),
    [(3, "threading"), (20, "threading"), pytest.param(2, "loky", marks=pytest.mark.slow)],
)
def test_results_do_not_depend_on_n_jobs(n_jobs, backend):
    search = EvolutionarySearchCV(Ridge(), ALPHAS, n_iter=9, random_state=1)
    expected = clone(search).fit(X, y).cv_results_
    with parallel_config(backend):
        actual = search.set_params(n_jobs=n_jobs).fit(X, y).cv_results_
    assert expected["n_splits_evaluated"].min() < 5
    for name in ("params", "n_splits_evaluated", "mean_test_score"):
        assert list(actual[name]) == list(expected[name])


def test_random_state_determines_the_candidates(fit_search):
    states = (0, np.random.RandomState(0), 1)
    first, second, third = (fit_search(random_state=s).cv_results_["params"] for s in states)
    assert first == second != third


def test_an_unseeded_splitter_gives_all_candidates_the_same_folds(fit_search):
    space = {"extra": uniform()}
    results = fit_search(space, cv=KFold(5, shuffle=True), prune=False).cv_results_
    assert all(len(set(results[f"split{fold}_test_score"])) == 1 for fold in range(5))


def test_nothing_is_written_or_printed_unless_verbose(fit_search, capfd):
    with warnings.catch_warnings(action="error"):
        fit_search()
    assert capfd.readouterr() == ("", "") and not list(Path().iterdir())
    search = fit_search(verbose=2)
    output = capfd.readouterr().out
    assert output.startswith("Fitting up to 5 folds for each of 12 candidates")
    assert output.count("[CV] END") == search.cv_results_["n_splits_evaluated"].sum()


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize("error_score", [np.nan, -5, 5])
@pytest.mark.parametrize("options", [{}, {"scoring": compute_two_metrics, "refit": "main"}])
def test_failed_fits_get_the_error_score(fit_search, quadratic, error_score, options):
    if error_score == 5:  # the failed candidates are the best, and cannot be refitted
        options = options | {"refit": False}
    with pytest.warns(FitFailedWarning, match="x is too large") as records:
        search = fit_search(estimator=quadratic(fail_above=0.4), error_score=error_score, **options)
    assert sum(record.category is FitFailedWarning for record in records) == 1
    results, metric = search.cv_results_, "main" if search.multimetric_ else "score"
    has_failed, ranks = np.asarray(results["param_x"] > 0.4), results[f"rank_test_{metric}"]
    np.testing.assert_array_equal(results[f"mean_test_{metric}"][has_failed], error_score)
    if error_score == 5:
        assert set(ranks[has_failed]) == {1}
    else:
        assert ranks[has_failed].min() > ranks[~has_failed].max()


@pytest.mark.parametrize("error_score", [np.nan, 0, "raise"])
def test_a_search_in_which_every_fit_fails_raises(fit_search, quadratic, error_score):
    errors = []
    for cls in SEARCH_CLASSES:
        with pytest.raises((ValueError, RuntimeError), match="x is too large") as caught:
            estimator = quadratic(fail_above=-1)
            fit_search(search_class=cls, estimator=estimator, error_score=error_score, n_iter=30)
        errors.append((caught.type, str(caught.value).partition("Traceback")[0]))
    assert errors[0] == errors[1]


@pytest.mark.filterwarnings("ignore")
def test_a_scorer_that_always_fails_gives_nan(fit_search):
    assert np.isnan(fit_search(scoring=lambda estimator, X: 1 / 0).best_score_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_iter": 0}, "'n_iter' parameter"),
        ({"scoring": "acuracy"}, "'scoring' parameter"),
        ({"scoring": ["r2", "accuracy"]}, "refit must be set"),
        ({"scoring": compute_two_metrics, "refit": "other"}, "refit must be set"),
        ({"error_score": "rais"}, "'error_score' parameter"),
        ({"cv": []}, "No fits were performed"),
        ({"cv": GroupKFold(2)}, "'groups' parameter"),
        ({"space": {"misspelled": uniform()}}, "Invalid parameter 'misspelled'"),
        ({"space": {"x": []}}, "non-empty sequence"),
        ({"space": [["x"]]}, "not a dict"),
        ({"space": "x"}, "'param_distributions' parameter"),
    ],
)
def test_bad_input_raises_as_in_scikit_learn(fit_search, options, message):
    error_types = set()
    for cls in SEARCH_CLASSES:
        with pytest.raises((TypeError, ValueError), match=message) as caught:
            fit_search(search_class=cls, **options)
        error_types.add(caught.type)
    assert len(error_types) == 1


@pytest.mark.skipif(not hasattr(RandomizedSearchCV, "set_callbacks"), reason="scikit-learn < 1.9")
def test_callbacks_get_the_tasks_of_randomized_search():
    class Recorder:
        def __init__(self):
            self.events = []

        def setup(self, estimator, context):
            self.events.append("setup")

        def teardown(self, estimator, context):
            self.events.append("teardown")

        def on_fit_task_begin(self, estimator, context):
            self.events.append(("begin", context.task_name))

        def on_fit_task_end(self, estimator, context):
            self.events.append(("end", context.task_name))

    recorders = Recorder(), Recorder()
    for cls, recorder in zip(SEARCH_CLASSES, recorders, strict=True):
        cls(Ridge(), {"alpha": [1, 2]}, n_iter=2, cv=2).set_callbacks(recorder).fit(X, y)
    assert recorders[0].events == recorders[1].events and len(recorders[0].events) == 16


def test_the_example_differs_from_a_randomized_search_in_two_lines(capsys):
    source = (Path(__file__).parents[3] / "examples/scikit_learn_search.py").read_text()
    original = source.replace("evoarch_sklearn", "sklearn.model_selection").replace(
        "EvolutionarySearchCV", "RandomizedSearchCV"
    )
    assert len(set(source.splitlines()) - set(original.splitlines())) == 2
    for script in (source, original):
        exec(script, {})
        assert re.search(r"test accuracy: 0\.9[5-9]", capsys.readouterr().out)
