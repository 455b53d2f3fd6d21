"""Gradient boosting, SVM pipelines and a choice among regressors, really trained."""

import functools
from collections.abc import Iterator

import numpy as np
import xgboost
from sklearn import (
    decomposition,
    ensemble,
    feature_selection,
    kernel_approximation,
    linear_model,
    neighbors,
    pipeline,
    svm,
)

from benchmarks.suite.data import load_split
from benchmarks.suite.task import Design, Task, log_scale

BOOSTING = {
    "eta": log_scale(1e-3, 1.0),
    "max_depth": {"int": [1, 8]},
    "min_child_weight": log_scale(0.1, 50.0),
    "subsample": {"float": [0.2, 1]},
    "colsample_bytree": {"float": [0.1, 1]},
    "lambda": log_scale(1e-3, 100.0),
    "alpha": log_scale(1e-3, 100.0),
}
# Forty rounds cannot use up such a learning rate, so the best lies on its upper bound.
SLOW_BOOSTING = BOOSTING | {"eta": log_scale(1e-3, 0.05)}
GAMMA = log_scale(1e-5, 10.0)


def train_boosting(data: str, design: Design, seed: int) -> Iterator[float]:
    """The validation loss after every fourth of 40 rounds."""
    inputs, targets, valid_inputs, valid_targets = load_split(data)
    train = xgboost.DMatrix(inputs, targets, nthread=1)
    valid = xgboost.DMatrix(valid_inputs, valid_targets, nthread=1)
    objective = "reg:squarederror" if targets.dtype.kind == "f" else "binary:logistic"
    settings = design | {"objective": objective, "seed": seed, "nthread": 1, "max_bin": 32}
    booster = xgboost.Booster(settings, [train, valid])
    for tree in range(40):
        booster.update(train, tree)
        if tree % 4 == 3:
            yield float(booster.eval(valid).rpartition(":")[2])


def train_support_vectors(data: str, design: Design, seed: int) -> list[float]:
    """The validation error rate, or the mean squared error."""
    inputs, targets, valid_inputs, valid_targets = load_split(data)
    regression = targets.dtype.kind == "f"
    reduction, kernel = design["reduction"], dict(design["kernel"])
    count = max(round(reduction.get("share", 1) * inputs.shape[1]), 1)
    steps = {
        "none": "passthrough",
        "pca": decomposition.PCA(count, whiten=reduction.get("whiten", False), random_state=0),
        "best": feature_selection.SelectKBest(_get_feature_scorer(regression), k=count),
    }
    machine = (svm.SVR if regression else svm.SVC)(
        C=design["C"], kernel=kernel.pop("type"), max_iter=20_000, **kernel
    )
    try:
        model = pipeline.make_pipeline(steps[reduction["type"]], machine).fit(inputs, targets)
    except ValueError:  # the solver's coefficients overflow
        return [np.nan]
    predicted = model.predict(valid_inputs)
    return [np.mean((predicted - valid_targets) ** 2 if regression else predicted != valid_targets)]


def _get_feature_scorer(regression: bool):
    return feature_selection.f_regression if regression else feature_selection.f_classif


def train_regressor(data: str, design: Design, seed: int) -> list[float]:
    """The validation squared error of a model that the design chooses."""
    inputs, targets, valid_inputs, valid_targets = load_split(data)
    options = dict(design["model"])
    kind = options.pop("type")
    if kind == "ridge":
        alpha = options.pop("alpha")
        features = kernel_approximation.RBFSampler(random_state=seed, **options)
        model = pipeline.make_pipeline(features, linear_model.Ridge(alpha))
    elif kind == "trees":
        model = ensemble.ExtraTreesRegressor(8, random_state=seed, **options)
    else:
        model = neighbors.KNeighborsRegressor(**options)
    best = feature_selection.SelectKBest(feature_selection.f_regression, k=design["inputs"])
    model = pipeline.make_pipeline(best, model).fit(inputs, targets)
    return [np.mean((model.predict(valid_inputs) - valid_targets) ** 2)]


def iterate_tasks() -> Iterator[Task]:
    for data in ("breast_cancer", "diabetes"):
        yield Task("gradient boosting", data, BOOSTING, functools.partial(train_boosting, data))
    curve = functools.partial(train_boosting, "friedman")
    yield Task("gradient boosting", "friedman, optimum on a bound", SLOW_BOOSTING, curve)
    share = {"float": [0.1, 1]}
    reductions = {"none": {}, "pca": {"share": share, "whiten": "bool"}, "best": {"share": share}}
    kernels = {
        "linear": {},
        "rbf": {"gamma": GAMMA},
        "poly": {"gamma": GAMMA, "degree": {"int": [2, 5]}, "coef0": {"float": [0, 2]}},
    }
    space = {
        "reduction": {"one_of": reductions},
        "kernel": {"one_of": kernels},
        "C": log_scale(1e-3, 1e3),
    }
    for data in ("digits", "clusters", "friedman"):
        yield Task("SVM pipelines", data, space, functools.partial(train_support_vectors, data))
    models = {
        "ridge": {"gamma": GAMMA, "n_components": log_scale(8, 256), "alpha": log_scale(1e-6, 1e3)},
        "trees": {"max_features": share, "min_samples_leaf": log_scale(1, 64), "bootstrap": "bool"},
        "neighbours": {"n_neighbors": log_scale(1, 100), "weights": ["uniform", "distance"]},
    }
    space = {"inputs": {"int": [1, 10]}, "model": {"one_of": models}}
    for data in ("friedman", "diabetes"):
        yield Task("model selection", data, space, functools.partial(train_regressor, data))
