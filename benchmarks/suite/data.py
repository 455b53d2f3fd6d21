"""The small data sets that the suite's models are trained on."""

import functools

import numpy as np
from sklearn import datasets

TRAINING_ROWS = 500
LOADERS = {
    "digits": functools.partial(datasets.load_digits, return_X_y=True),
    "breast_cancer": functools.partial(datasets.load_breast_cancer, return_X_y=True),
    "diabetes": functools.partial(datasets.load_diabetes, return_X_y=True),
    "friedman": functools.partial(datasets.make_friedman1, 1500, noise=0.5, random_state=0),
    "clusters": functools.partial(
        datasets.make_classification, 1500, 24, n_informative=8, n_classes=4, random_state=0
    ),
}


@functools.cache
def load_split(name: str) -> tuple[np.ndarray, ...]:
    """Standardised inputs and targets for training, and the same for validation."""
    inputs, targets = LOADERS[name]()
    inputs = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=None if name == "digits" else 0))
    if targets.dtype.kind == "f":
        targets = (targets - targets.mean()) / targets.std()
    rows = np.random.default_rng(0).permutation(len(targets))
    train, valid = np.split(rows, [min(TRAINING_ROWS, len(rows) // 2)])
    return inputs[train], targets[train], inputs[valid[:600]], targets[valid[:600]]
