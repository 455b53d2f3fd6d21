"""`EvolutionarySearchCV` beside scikit-learn's and Optuna's searches.

It needs `optuna-integration`, and Fashion-MNIST's files in the directory `$FASHION_MNIST`. None of
these estimator and data pairs was used to choose the search's constants.
"""

import gzip
import math
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna_integration import OptunaSearchCV
from scipy.stats import loguniform, randint, uniform
from sklearn import datasets
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    HalvingRandomSearchCV,
    RandomizedSearchCV,
    cross_val_score,
    train_test_split,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from benchmarks.harness import Measured
from evoarch_sklearn import EvolutionarySearchCV

FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
SEED_COUNT, CANDIDATE_COUNT, FOLD_COUNT = 5, 100, 5
PEER_FIT_COUNT = CANDIDATE_COUNT * FOLD_COUNT
TARGET_FRACTIONS = {"random": 0.25, "optuna": 0.5}
MAX_TRACED_FITS = 250
"""The learning curve ends at the larger target."""


class Pair(NamedTuple):
    estimator: Any
    space: dict[str, Any]
    load_data: Callable[[], tuple[Any, Any]]
    train_size: int
    scoring: str


class Run(NamedTuple):
    cv_score: float
    test_score: float
    fit_count: int
    cpu_seconds: float
    wall_seconds: float


@cache
def load_fashion_mnist() -> tuple[Any, Any]:
    """Return 2,000 test images, averaged down to 7 × 7 pixels."""
    images, labels = (
        np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8))
    )
    return images.reshape(-1, 7, 4, 7, 4)[:2000].mean(axis=(2, 4)).reshape(-1, 49), labels[:2000]


PAIRS = {
    "SVC, Fashion-MNIST": Pair(
        SVC(),
        {"C": loguniform(1e-2, 1e3), "gamma": loguniform(1e-5, 1), "kernel": ["rbf", "poly"]},
        load_fashion_mnist,
        250,
        "accuracy",
    ),
    "decision tree, digits": Pair(
        DecisionTreeClassifier(random_state=0),
        {
            "max_depth": randint(2, 20),
            "min_samples_leaf": randint(1, 20),
            "min_samples_split": randint(2, 20),
            "max_features": uniform(0.05, 0.95),
            "criterion": ["gini", "entropy"],
        },
        partial(datasets.load_digits, return_X_y=True),
        400,
        "accuracy",
    ),
    "logistic regression, breast cancer": Pair(
        LogisticRegression(solver="saga", max_iter=20, random_state=0),
        {"C": loguniform(1e-3, 1e3), "l1_ratio": uniform(), "class_weight": [None, "balanced"]},
        partial(datasets.load_breast_cancer, return_X_y=True),
        200,
        "neg_log_loss",
    ),
    "kernel ridge, Friedman 1": Pair(
        KernelRidge(),
        {
            "alpha": loguniform(1e-6, 1e2),
            "gamma": loguniform(1e-4, 10),
            "kernel": ["rbf", "laplacian", "poly"],
        },
        partial(datasets.make_friedman1, 2000, noise=1, random_state=0),
        200,
        "r2",
    ),
    "nearest neighbours, diabetes": Pair(
        KNeighborsRegressor(algorithm="kd_tree"),
        {"n_neighbors": randint(1, 60), "weights": ["uniform", "distance"], "p": uniform(1, 2)},
        partial(datasets.load_diabetes, return_X_y=True),
        200,
        "r2",
    ),
    "gradient boosting, Friedman 3": Pair(
        GradientBoostingRegressor(n_estimators=10, random_state=0),
        {
            "learning_rate": loguniform(1e-2, 1),
            "max_depth": randint(1, 7),
            "min_samples_leaf": randint(1, 30),
            "subsample": uniform(0.4, 0.6),
            "max_features": randint(1, 5),
        },
        partial(datasets.make_friedman3, 2000, noise=0.1, random_state=0),
        200,
        "r2",
    ),
    "perceptron, Friedman 1": Pair(
        MLPRegressor(max_iter=12, batch_size=64, random_state=0),
        {
            "hidden_layer_sizes": [(8,), (32,), (16, 16)],
            "activation": ["relu", "tanh"],
            "alpha": loguniform(1e-5, 10),
            "learning_rate_init": loguniform(1e-3, 1),
            "beta_1": uniform(0.5, 0.49),
        },
        partial(datasets.make_friedman1, 2000, 6, noise=1, random_state=1),
        160,
        "r2",
    ),
}


def split_data(pair: Pair, seed: int) -> tuple[Any, Any, Any, Any]:
    """Return standardized training data and targets, and the held-out ones."""
    X, y = pair.load_data()
    stratify = y if is_classifier(pair.estimator) else None
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, train_size=pair.train_size, stratify=stratify, random_state=seed
    )
    scaler = StandardScaler().fit(X_train)
    return scaler.transform(X_train), y_train, scaler.transform(X_test), y_test


def to_optuna_distribution(source: Any) -> Any:
    if isinstance(source, list):
        return CategoricalDistribution(source)
    low, high = source.support()
    if source.dist.name == "randint":
        return IntDistribution(int(low), int(high))
    return FloatDistribution(float(low), float(high), log=source.dist.name == "loguniform")


def create_search(method: str, pair: Pair, seed: int) -> Any:
    options = {"cv": FOLD_COUNT, "scoring": pair.scoring, "random_state": seed}
    if method == "optuna":
        space = {name: to_optuna_distribution(source) for name, source in pair.space.items()}
        return OptunaSearchCV(pair.estimator, space, n_trials=CANDIDATE_COUNT, **options)
    if method == "halving":
        return HalvingRandomSearchCV(
            pair.estimator,
            pair.space,
            n_candidates=CANDIDATE_COUNT * 4 // 7,  # about as many fits as the other peers
            min_resources=pair.train_size // 4,  # three rounds, the last on nearly all rows
            factor=2,
            return_train_score=False,
            **options,
        )
    search_class = RandomizedSearchCV if method == "random" else EvolutionarySearchCV
    return search_class(pair.estimator, pair.space, n_iter=CANDIDATE_COUNT, **options)


def run_search(method: str, pair: Pair, seed: int) -> Run:
    X, y, X_test, y_test = split_data(pair, seed)
    search = create_search(method, pair, seed)
    cpu_start, wall_start = time.process_time(), time.perf_counter()
    search.fit(X, y)
    seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
    cv_score, fit_count = search.best_score_, PEER_FIT_COUNT
    if method == "evoarch":
        fit_count = int(search.cv_results_["n_splits_evaluated"].sum())
    elif method == "halving":  # its own best score is of a subsample
        fit_count = FOLD_COUNT * sum(search.n_candidates_)
        cv_score = cross_val_score(
            search.best_estimator_, X, y, cv=FOLD_COUNT, scoring=pair.scoring
        ).mean()
    return Run(cv_score, search.score(X_test, y_test), fit_count, *seconds)


class FitLimitReached(BaseException):
    """Ends a search from its scorer, whose ordinary exceptions scikit-learn would catch."""


def trace_best_scores(pair: Pair, seed: int) -> list[float]:
    """Return the best mean over all folds after each fit, as the scorer observes it."""
    scorer, fold_scores, curve = get_scorer(pair.scoring), defaultdict(list), [-math.inf]

    def record_score(estimator: Any, X: Any, y: Any) -> float:
        scores = fold_scores[repr([getattr(estimator, name) for name in pair.space])]
        scores.append(scorer(estimator, X, y))
        is_complete = len(scores) == FOLD_COUNT
        curve.append(max(curve[-1], np.mean(scores)) if is_complete else curve[-1])
        if len(curve) > MAX_TRACED_FITS:
            raise FitLimitReached
        return scores[-1]

    search = create_search("evoarch", pair, seed)
    # A failed fit would not reach the scorer, and so not be counted.
    search.set_params(n_iter=MAX_TRACED_FITS, scoring=record_score, error_score="raise")
    with suppress(FitLimitReached):
        search.fit(*split_data(pair, seed)[:2])
    return curve[1:]


def count_fits_to_reach(curve: Any, target: float) -> float:
    """Return the number of fits after which `curve` reaches `target`, or infinity."""
    indices = np.flatnonzero(np.asarray(curve) >= target - 1e-12)
    return int(indices[0]) + 1 if len(indices) else math.inf


def summarize_pair(name: str, runs: dict[str, list[Run]], curves: Any) -> Iterator[Measured]:
    for peer, fraction in TARGET_FRACTIONS.items():
        targets = [run.cv_score for run in runs[peer]]
        counts = list(map(count_fits_to_reach, curves, targets))
        yield Measured(
            f"{name}: fraction of {peer}'s fits",
            count_fits_to_reach(np.mean(curves, axis=0), np.mean(targets)) / PEER_FIT_COUNT,
            at_most=fraction,
            detail=f"fits by seed: {counts}",
        )
    for method, method_runs in runs.items():
        mean = Run(*np.mean(method_runs, axis=0))
        yield Measured(
            f"{name}: {method}'s held-out score",
            mean.test_score,
            detail=f"CV {mean.cv_score:.4f}, {mean.fit_count:.0f} fits, "
            f"{mean.cpu_seconds:.1f} s CPU, {mean.wall_seconds:.1f} s wall",
        )


def measure() -> Iterator[Measured]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = range(SEED_COUNT)
    for name, pair in PAIRS.items():
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            runs = {
                method: [run_search(method, pair, seed) for seed in seeds]
                for method in ("evoarch", "random", "optuna", "halving")
            }
            curves = [trace_best_scores(pair, seed) for seed in seeds]
        yield from summarize_pair(name, runs, curves)
