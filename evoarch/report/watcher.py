"""Rewrites a report while its searches run."""

import contextlib
import io
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from evoarch.errors import UserError
from evoarch.storage.layout import CHECKPOINTS, JOURNALS, MANIFEST
from evoarch.storage.reader import find_jobs, read_sweep

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
IDLE_FACTOR = 3
"""The watcher sleeps this many times as long as a report took, to limit its share of the CPU."""

WATCHED_PATTERNS = (MANIFEST, f"{JOURNALS}/run-*", f"{CHECKPOINTS}/*.parquet")


def watch_directories(directories: Sequence[Path], write_report: Callable[..., Path]) -> None:
    """Rewrite the report after each change, until all searches in `directories` have finished.

    A directory that has no results yet is waited for.
    """
    reported_times, logged_message = None, ""
    while True:
        start_time, message = time.monotonic(), logged_message
        try:
            jobs = [job for directory in directories for job in find_jobs(directory)]
            states = [*(job.manifest for job in jobs), *filter(None, map(read_sweep, directories))]
            if all(state["finished"] for state in states):
                break
            files = [file for job in jobs for x in WATCHED_PATTERNS for file in job.path.glob(x)]
            modification_times = {file: file.stat().st_mtime_ns for file in files}
            if modification_times != reported_times:
                discarded = io.StringIO()
                with contextlib.redirect_stdout(discarded), contextlib.redirect_stderr(discarded):
                    page = write_report(live=True)
                reported_times = modification_times
                message = f"Keeping {page} current. Ctrl-C ends this, not the search."
        except (UserError, FileNotFoundError) as error:
            message = f"Waiting: {str(error).splitlines()[0]}"
        if message != logged_message:
            logger.info(logged_message := message)
        time.sleep(max(POLL_SECONDS, IDLE_FACTOR * (time.monotonic() - start_time)))
    write_report()
