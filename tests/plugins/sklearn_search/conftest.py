import numpy as np
import pytest
from scipy.stats import uniform
from sklearn.base import BaseEstimator

from evoarch_sklearn import EvolutionarySearchCV

FOLD_OFFSETS = np.array([0.3, -0.2, 0.0, 0.1, -0.2])


class Quadratic(BaseEstimator):
    """Scores best at x=0.7, with an offset for each fold. A row of its data is a fold's index."""

    fit_count = 0

    def __init__(self, x=0.0, extra=None, fail_above=np.inf, noise=0.01):
        self.x, self.extra, self.fail_above, self.noise = x, extra, fail_above, noise

    def fit(self, X, y=None):
        type(self).fit_count += 1
        if self.x > self.fail_above:
            raise RuntimeError("x is too large")
        self.is_fitted_ = True
        return self

    def score(self, X, y=None):
        fold = X[0, 0]
        noise = self.noise * np.sin(1e4 * self.x * (fold + 1))
        return FOLD_OFFSETS[fold] - (self.x - 0.7) ** 2 + noise


@pytest.fixture
def quadratic():
    Quadratic.fit_count = 0
    return Quadratic


@pytest.fixture
def fit_search(quadratic):
    """Fits a search of a `Quadratic` on five folds."""

    def fit(space=None, *, search_class=EvolutionarySearchCV, estimator=None, **options):
        space = {"x": uniform()} if space is None else space
        options = {"n_iter": 12, "random_state": 0} | options
        search = search_class(estimator or quadratic(), space, **options)
        return search.fit(np.arange(5)[:, None])

    return fit
