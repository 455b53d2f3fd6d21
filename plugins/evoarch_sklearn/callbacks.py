"""Reports a search's tasks to the callbacks of `set_callbacks`, from scikit-learn 1.9 on.

The tasks have the names and the nesting of those of `RandomizedSearchCV`.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class CallbackReporter:
    """Reports the tasks of one call of `fit`. It does nothing if the search has no callback API."""

    def __init__(self, search: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
        weights = params.get("sample_weight")
        metadata = None if weights is None else {"sample_weight": weights}
        self._search, self._fit_ids = search, itertools.count()
        self._arguments = {"estimator": search, "X": X, "y": y, "metadata": metadata}
        self._root: Any = None
        if hasattr(search, "_init_callback_context"):
            self._root = search._init_callback_context(max_subtasks=1 + bool(search.refit))
            self._root.call_on_fit_task_begin(**self._arguments)

    @contextmanager
    def report_search(self, max_fit_count: int) -> Iterator[None]:
        if self._root is not None:
            self._search_context = self._root.subcontext(
                "search", max_subtasks=max_fit_count, sequential_subtasks=False
            ).call_on_fit_task_begin(estimator=self._search)
        yield
        if self._root is not None:
            self._search_context.call_on_fit_task_end(estimator=self._search)

    def create_fit_arguments(self) -> dict[str, Any]:
        """Return the arguments with which `_fit_and_score` reports one fit."""
        if self._root is None:
            return {}
        context = self._search_context.subcontext("candidate-split-evaluation", next(self._fit_ids))
        return {"caller": self._search, "callback_ctx": context}

    @contextmanager
    def report_refit(self, estimator: Any) -> Iterator[None]:
        if self._root is None:
            yield
            return
        context = self._root.subcontext("refit-with-best-params")
        with context.propagate_callback_context(estimator):
            context.call_on_fit_task_begin(**self._arguments)
            yield
        context.call_on_fit_task_end(**self._arguments)

    def report_end(self) -> None:
        if self._root is not None:
            self._root.call_on_fit_task_end(**self._arguments)
