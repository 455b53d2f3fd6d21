"""Values that differ at each start of an unchanged program: times, temporary paths, job ids."""

import datetime
import functools
import os
import re
import socket
import tempfile
import time
import uuid
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import Any

_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_TIMESTAMP = re.compile(
    r"(20\d\d)[-_/.]?(\d\d)[-_/.]?(\d\d)[-_T /]?(\d\d)[-_:.]?(\d\d)(?:[-_:.]?\d\d(?:[._]\d+)?)?"
)
_EPOCH_TIME = re.compile(r"(?<![\d.])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")
_JOB_NAME = re.compile(r"job_?id\W*$", re.I)
_CLOCK_NAME = re.compile(r"start|begin|began|time|clock|since|last|\b_?(t_?\d?|tic|now)\b", re.I)
_RANDOM_ID = re.compile(r"(?<![^\W_])[0-9a-f]{6,}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?(?![^\W_])")
_LABEL_NAME = re.compile(r"run|dir|name|log|stamp|tag|path|out|start|id$", re.I)


def normalize_generated_value(name: str, value: Any, origins: Set[str]) -> str | None:
    """Like `normalize_volatile_value`, for a value that the source shows to be generated.

    Args:
        origins: What it is made of, as `find_origins` returns it.
    """
    if isinstance(value, uuid.UUID) or (origins == {"process id"} and value == os.getpid()):
        return "<id>"
    if isinstance(value, float) and origins == {"clock"}:  # a reading, or a deadline
        return "<time>" if value > time.time() or _is_clock_reading(value) else None
    if not isinstance(value, str | os.PathLike):
        return None
    text = normalize_volatile_text(str(value))
    if origins == {"random text"} and name.lower().endswith(("id", "suffix")):
        text = "<id>"
    if "random id" in origins:
        text = _RANDOM_ID.sub("<id>", text)
    if "process id" in origins:
        text = text.replace(str(os.getpid()), "<id>")
    if "clock" in origins and _LABEL_NAME.search(name):  # otherwise a date may select the data
        text = _replace_current_date(text)
    return text if text != str(value) else None


def _replace_current_date(text: str) -> str:
    """Replace the day on which the process started, in common formats, and a time beside it."""
    start = datetime.datetime.fromtimestamp(get_process_start_time())
    formats = ("%Y.?%m.?%d", "%y.?%m.?%d", "%d.?%m.?%Y", "%m.?%d", "(?:%a.)?%b.{0,2}%d")
    dates = [day.strftime(form) for form in formats for day in (start, datetime.datetime.now())]
    clock = r"(?:[-_T /]?\d\d[-_:.]?\d\d(?:[-_:.]?\d\d)?)?"
    return re.sub(rf"(?:{'|'.join(dates).replace('}0', '}0?')}){clock}", "<time>", text)


def normalize_volatile_value(name: str, value: Any) -> str | None:
    """Return a form of `value` that is the same at each start, or None if it is not volatile.

    Args:
        name: The variable. A reading of a clock without an epoch is only recognized by its name.
    """
    if _JOB_NAME.search(name) and isinstance(value, str | int | None) and _is_job_id(str(value)):
        return "<job>"
    if isinstance(value, datetime.datetime):
        with suppress(ValueError, OverflowError, OSError):
            return "<time>" if _is_recent(value.timestamp()) else None
    elif isinstance(value, float) and _CLOCK_NAME.search(name) and _is_clock_reading(value):
        return "<time>"
    elif isinstance(value, str | os.PathLike | float) or (type(value) is int and 0 < value < 2**64):
        text = str(value)
        if name.lower().endswith("pid") and text == str(os.getpid()):
            return "<process>"
        if len(text) < 1000 and (normalized := normalize_volatile_text(text)) != text:
            return normalized
    return None


def normalize_volatile_text(text: str) -> str:
    """Replace temporary directories, this process's timestamps, its job id and its host's name."""
    text = _get_temporary_pattern(tempfile.gettempdir()).sub(_replace_temporary, text)
    text = _TIMESTAMP.sub(_replace_timestamp, text)
    text = _EPOCH_TIME.sub(lambda match: "<time>" if _is_recent(int(match[1])) else match[0], text)
    for job_id in filter(None, map(os.environ.get, _JOB_VARIABLES)):
        if len(job_id) > 3 or os.sep in text:  # a short id may equal an unrelated number
            text = re.sub(rf"(?<![^\W_])(?<!\.){re.escape(job_id)}(?!\.?\d)", "<job>", text)
    return "<host>" if text == socket.gethostname() else text


@functools.cache
def _get_temporary_pattern(root: str) -> re.Pattern[str]:
    """Match a path up to a name from `tempfile` or `mktemp`."""
    any_prefix = rf"{re.escape(root)}/[\w.-]*[a-z0-9_]{{8}}"
    default_prefix = r"/(?:[^/]+/)*?tmp(?:[a-z0-9_]{8}|\.\w{10})"
    return re.compile(rf"^(?:{any_prefix}|{default_prefix})(?:\.\w+)?(?=/|$)")


def _replace_temporary(match: re.Match[str]) -> str:
    """Require the permissions that `tempfile` gives, and keep the working directory."""
    path = Path(match[0])
    with suppress(OSError):
        if path.stat().st_mode & 0o077 or Path.cwd().is_relative_to(path):
            return match[0]
        return "<temporary>"
    return "<temporary>" if path.name.startswith("tmp") else match[0]


def _replace_timestamp(match: re.Match[str]) -> str:
    with suppress(ValueError):
        moment = datetime.datetime.strptime("".join(match.groups()), "%Y%m%d%H%M")
        if any(_is_recent(moment.replace(tzinfo=z).timestamp()) for z in (None, datetime.UTC)):
            return "<time>"
    return match[0]


def _is_job_id(text: str) -> bool:
    """Outside a cluster, accept the defaults that a script uses for the missing id."""
    job_ids = set(filter(None, map(os.environ.get, _JOB_VARIABLES)))
    return text in (job_ids or ("None", "", "0", "local"))


def _is_recent(timestamp: float) -> bool:
    """Allow two minutes before the process started, for a timestamp from a launch script."""
    return abs(time.time() - timestamp) < 1e8 and (
        get_process_start_time() - 120 <= timestamp <= time.time() + 1
    )


def _is_clock_reading(value: float) -> bool:
    if round(value, 4) == value:  # written by a person
        return False
    age = time.time() - get_process_start_time() + 2
    clocks = (time.monotonic(), time.perf_counter(), time.process_time())
    return any(0 <= now - value <= age for now in clocks)


@functools.cache
def get_process_start_time() -> float:
    import psutil

    return psutil.Process().create_time()


def get_process_id() -> str:
    """Return an identifier that no other process has had."""
    return f"{os.getpid()}-{get_process_start_time():.0f}"
