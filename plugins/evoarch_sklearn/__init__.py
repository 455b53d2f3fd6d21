"""A scikit-learn search estimator that uses evoarch.

`search` has the estimator, and `evolution` its loop. `space` converts the parameter distributions,
`race` selects the folds to evaluate, `fits` runs them, and `results` builds `cv_results_`.
"""

from evoarch_sklearn.search import EvolutionarySearchCV

__all__ = ["EvolutionarySearchCV"]
