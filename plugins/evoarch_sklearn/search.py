"""The search estimator."""

import time
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import _fit_context, clone, is_classifier
from sklearn.model_selection import RandomizedSearchCV, check_cv
from sklearn.model_selection._validation import (
    _fit_and_score,
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import Tags, check_random_state, get_tags, indexable
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _check_method_params

from evoarch_sklearn.callbacks import CallbackReporter
from evoarch_sklearn.evolution import evolve_candidates
from evoarch_sklearn.fits import FitRunner
from evoarch_sklearn.race import Fit
from evoarch_sklearn.results import build_cv_results
from evoarch_sklearn.space import ParameterSpace


class EvolutionarySearchCV(RandomizedSearchCV):
    """Searches an estimator's parameters by Bayesian evolution, and stops poor candidates early.

    It has the parameters, attributes and methods of `sklearn.model_selection.RandomizedSearchCV`.
    Only the differences are listed here.

    Args:
        param_distributions: A dict or a list of dicts. Beside lists and objects with `rvs`, a value
            may be a constant, an Optuna distribution, or a gene such as `evoarch.Float`.
        n_iter: The number of candidates, or fewer if the space is smaller.
        refit: With several metrics, the search maximizes the one that this names, or else the
            first.
        prune: Whether to skip the remaining folds of a candidate that is unlikely to be the best.
            All folds run if `refit` is a callable, if it is False with several metrics, or if the
            space has at most `n_iter` candidates.

    Attributes:
        cv_results_: Its column `n_splits_evaluated` counts each candidate's folds. A stopped
            candidate has NaN for the other folds and an estimated mean, and ranks below every
            complete one. `best_score_` is always a mean over all folds.
    """

    _parameter_constraints: ClassVar[dict] = {
        **RandomizedSearchCV._parameter_constraints,
        "prune": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: dict | list[dict],
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: int | np.random.RandomState | None = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        prune: bool = True,
    ) -> None:
        super().__init__(
            estimator,
            param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.prune = prune

    def __sklearn_tags__(self) -> Tags:
        """Inherit more of the estimator's tags than the base class, which fails some checks."""
        tags, estimator_tags = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.target_tags.multi_output = estimator_tags.target_tags.multi_output
        tags.input_tags.allow_nan = estimator_tags.input_tags.allow_nan
        tags.input_tags.positive_only = estimator_tags.input_tags.positive_only
        return tags

    # The extension point `_run_search` cannot do this: its `evaluate_candidates` runs every fold of
    # a candidate, and raises if all fits of one call fail.
    @_fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Run the search, and refit the best candidate on all of the data if `refit` is set.

        Args:
            X: The training data.
            y: The targets, or None for unsupervised learning.
            **params: Metadata for the estimator's `fit`, the scorer and the splitter.

        Returns:
            The fitted search.

        Raises:
            ValueError: A parameter is invalid, or every fit has failed.
            TypeError: An entry of `param_distributions` has an unsupported type.
        """
        scorers, _ = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        rng = check_random_state(self.random_state)
        space = ParameterSpace(self.param_distributions, rng)
        splits = self._create_splits(X, y, routed.splitter.split)
        reporter = CallbackReporter(self, X, y, params)

        def create_task(fit: Fit, parameters: dict[str, Any]) -> Any:
            train, test = splits[fit.fold]
            return delayed(_fit_and_score)(
                clone(self.estimator),
                X,
                y,
                scorer=scorers,
                train=train,
                test=test,
                parameters=parameters,
                fit_params=routed.estimator.fit,
                score_params=routed.scorer.score,
                return_train_score=self.return_train_score,
                return_times=True,
                error_score=self.error_score,
                verbose=self.verbose,
                split_progress=(fit.fold, len(splits)),
                candidate_progress=(fit.candidate, self.n_iter),
                **reporter.create_fit_arguments(),
            )

        if self.verbose > 0:
            print(
                f"Fitting up to {len(splits)} folds for each of {self.n_iter} candidates, "
                f"totalling at most {len(splits) * self.n_iter} fits"
            )
        parallel = Parallel(n_jobs=self.n_jobs, pre_dispatch=self.pre_dispatch)
        with parallel, reporter.report_search(len(splits) * self.n_iter):
            runner = FitRunner(parallel, create_task, len(splits), self._select_score)
            seed = int(rng.randint(2**31 - 1))
            evolve_candidates(space, runner, self.n_iter, seed)
        self._store_results(runner, space.is_grid)
        self.scorer_ = getattr(scorers, "_scorers", scorers)
        if self.refit:
            self._refit_best_candidate(X, y, routed.estimator.fit, reporter)
        reporter.report_end()
        return self

    def _create_splits(self, X: Any, y: Any, metadata: dict[str, Any]) -> list[tuple[Any, Any]]:
        """Split once, so that all candidates get the same folds from an unseeded splitter too."""
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        split_count = cv.get_n_splits(X, y, **metadata)
        splits = list(cv.split(X, y, **metadata))
        if not splits:
            raise ValueError("No fits were performed. Was the CV iterator empty?")
        if len(splits) != split_count:
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {split_count} splits, got {len(splits)}"
            )
        return splits

    def _select_score(self, result: dict[str, Any]) -> tuple[float, bool]:
        """Return the score to maximize from one fit, and whether its candidate needs all folds."""
        score, can_prune = result["test_scores"], self.prune and not callable(self.refit)
        if isinstance(score, dict):
            self._check_refit_for_multimetric(score)
            can_prune = can_prune and isinstance(self.refit, str)
            score = score[self.refit if isinstance(self.refit, str) else next(iter(score))]
        # A numeric error_score counts in the mean, but does not predict the other folds.
        has_error_score = result["fit_error"] is not None and not np.isnan(score)
        return score, has_error_score or not can_prune

    def _store_results(self, runner: FitRunner, is_grid: bool) -> None:
        results, candidates = list(runner.results.values()), runner.candidates
        if len(candidates) < self.n_iter and is_grid:
            warnings.warn(
                f"The total space of parameters {len(candidates)} is smaller than "
                f"n_iter={self.n_iter}. Running {len(candidates)} iterations. "
                "For exhaustive searches, use GridSearchCV.",
                UserWarning,
                stacklevel=4,
            )
        _warn_or_raise_about_fit_failures(results, self.error_score)
        if callable(self.scoring):
            _insert_error_scores(results, self.error_score)
        self.n_splits_ = runner.fold_count
        self.multimetric_ = isinstance(results[0]["test_scores"], dict)
        self.cv_results_ = build_cv_results(
            runner.results,
            (len(candidates), self.n_splits_),
            lambda fit_results: self._format_results(candidates, self.n_splits_, fit_results),
        )
        if self.refit or not self.multimetric_:
            metric = self.refit if self.multimetric_ else "score"
            self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
            self.best_params_ = candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]

    def _refit_best_candidate(
        self, X: Any, y: Any, metadata: dict[str, Any], reporter: CallbackReporter
    ) -> None:
        # The parameters are cloned too, because they may be estimators.
        estimator = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        start_time = time.perf_counter()
        with reporter.report_refit(estimator):
            estimator.fit(*((X,) if y is None else (X, y)), **metadata)
        self.best_estimator_, self.refit_time_ = estimator, time.perf_counter() - start_time
        if hasattr(estimator, "feature_names_in_"):
            self.feature_names_in_ = estimator.feature_names_in_
