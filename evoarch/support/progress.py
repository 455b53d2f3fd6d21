"""Shows progress: a bar on a terminal or in a notebook cell, and log messages elsewhere."""

import html
import logging
import math
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

logger = logging.getLogger(__name__)

BAR_SECONDS = 0.1
"""The interval between updates of a bar."""

LINE_SECONDS = 10.0
"""The interval between log messages."""

BAR_DELAY_SECONDS, LINE_DELAY_SECONDS = 0.2, 2.0


class Progress:
    """A context manager that shows the progress of one task, unless that ends very quickly.

    Args:
        title: The task's name.
        quiet: Whether to show nothing.

    Attributes:
        terminal: Whether the output is redrawn in place, as on a terminal or in a notebook.
    """

    def __init__(self, title: str, *, quiet: bool = False) -> None:
        self.title = title
        self._quiet = quiet or not logger.isEnabledFor(logging.INFO)
        self._in_notebook = _is_notebook_kernel()
        is_tty = not getattr(sys.stderr, "closed", False) and sys.stderr.isatty()
        self.terminal = self._in_notebook or is_tty
        delay = BAR_DELAY_SECONDS if self.terminal else LINE_DELAY_SECONDS
        self._next_update_time = math.inf if self._quiet else time.monotonic() + delay
        self._bar: _TerminalBar | _NotebookBar | None = None
        self._lines: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar:
            self._bar.close()

    @property
    def due(self) -> bool:
        """Whether `update` would show anything now, for callers whose detail is costly."""
        return time.monotonic() >= self._next_update_time

    def show(self, lines: list[str], at_once: bool) -> None:
        """Set the lines above the bar. With `at_once`, the next `update` is not rate-limited."""
        self._lines = lines
        if at_once and self.terminal and not self._quiet:
            self._next_update_time = 0

    def update(self, share: float, detail: str = "") -> None:
        """Show the progress, unless the previous update was very recent.

        Args:
            share: The completed fraction, from 0 to 1.
            detail: Text to show after the percentage.
        """
        if not self.due:
            return
        interval = BAR_SECONDS if self.terminal else LINE_SECONDS
        self._next_update_time = time.monotonic() + interval
        if not self.terminal:
            logger.info(f"{self.title}: {share:.0%} {detail}".rstrip())
            return
        self._bar = self._bar or (_NotebookBar if self._in_notebook else _TerminalBar)(self.title)
        self._bar.draw_progress(share, detail, self._lines)


def _is_notebook_kernel() -> bool:
    """Return whether this process is an IPython kernel, as in Jupyter, Colab or VS Code."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython is not None and hasattr(get_ipython(), "kernel")


class _TerminalBar:
    def __init__(self, title: str) -> None:
        from rich import console, progress, text

        lines = self._lines = list[str]()

        class ProgressWithLines(progress.Progress):
            def get_renderables(self) -> Iterator[Any]:
                yield from (text.Text(line, no_wrap=True, overflow="ellipsis") for line in lines)
                yield from super().get_renderables()

        self._progress = ProgressWithLines(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            auto_refresh=False,
        )
        self._task = self._progress.add_task(title, total=1, detail="")
        self._progress.start()

    def draw_progress(self, fraction: float, detail: str, lines: Sequence[str]) -> None:
        self._lines[:] = lines
        self._progress.update(self._task, completed=fraction, detail=detail, refresh=True)

    def close(self) -> None:
        self._progress.stop()


class _NotebookBar:
    """One output of the cell that is updated in place. It needs no widget extension."""

    def __init__(self, title: str) -> None:
        from IPython.display import display

        self._title = title
        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def draw_progress(self, fraction: float, detail: str, lines: Sequence[str]) -> None:
        status, table = f"{fraction:.0%} {detail}", "\n".join(lines)
        markup = (
            f'<div class="tex2jax_ignore mathjax_ignore">{html.escape(self._title)} '
            f'<progress value="{fraction:.3f}"></progress> {html.escape(status)}'
            f'<pre style="white-space: pre; overflow-x: auto">{html.escape(table)}</pre></div>'
        )
        text = f"{self._title}: {status}\n{table}"
        self._handle.update({"text/html": markup, "text/plain": text}, raw=True)

    def close(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)
