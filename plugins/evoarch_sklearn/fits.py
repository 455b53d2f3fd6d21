"""Runs single fits with the function that scikit-learn's own searches use."""

from collections.abc import Callable
from typing import Any

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel

from evoarch_sklearn.race import Fit


class FitRunner:
    """Evaluates candidates on single folds, and keeps the results.

    Args:
        parallel: The pool of workers.
        create_task: Returns the delayed call of `_fit_and_score` for a fit and its parameters.
        fold_count: The number of folds.
        select_score: Implements `get_score` for what `_fit_and_score` returned.

    Attributes:
        candidates: The parameters of each candidate.
        results: What `_fit_and_score` returned for each requested fit, in the order of requests.
    """

    def __init__(
        self,
        parallel: Parallel,
        create_task: Callable[[Fit, dict[str, Any]], Any],
        fold_count: int,
        select_score: Callable[[dict[str, Any]], tuple[float, bool]],
    ) -> None:
        self._parallel, self._create_task, self._select_score = parallel, create_task, select_score
        self._worker_count = effective_n_jobs(parallel.n_jobs)
        self._cache: dict[Fit, dict[str, Any]] = {}
        self.fold_count = fold_count
        self.candidates: list[dict[str, Any]] = []
        self.results: dict[Fit, dict[str, Any]] = {}

    def run_fits(self, fits: list[Fit], likely_fits: list[Fit]) -> None:
        """Add `fits` to `results`.

        Workers that would be idle run the first of `likely_fits` in advance. Those count only when
        they are requested, so `results` is the same for any number of workers.
        """
        batch = [fit for fit in fits if fit not in self._cache]
        if idle_count := -len(batch) % self._worker_count:
            batch += [fit for fit in likely_fits if fit not in self._cache][:idle_count]
        if batch:
            tasks = [self._create_task(fit, self.candidates[fit.candidate]) for fit in batch]
            self._cache.update(zip(batch, self._parallel(tasks), strict=True))
        self.results.update((fit, self._cache[fit]) for fit in fits)

    def get_score(self, fit: Fit) -> tuple[float, bool]:
        """Return the score to maximize, and whether the candidate needs all folds."""
        return self._select_score(self.results[fit])
