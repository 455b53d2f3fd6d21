"""Execution of a command for one trial."""

import os
import re
import select
import signal
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from evoarch import Context
from evoarch.errors import FailureKind, ProcessKilled, TrialError
from evoarch.support.secrets import redact_secrets
from evoarch_user_problems.command_line import CommandLine
from evoarch_user_problems.command_output import OutputParser
from evoarch_user_problems.output_lines import LineParser
from evoarch_user_problems.output_series import Aggregate

LOG_NAME = "output.log"
UNITS_NAME = ".units.jsonl"
MAX_LINE_BYTES = 100_000
MAX_LOG_BYTES = 100_000_000
TAIL_LINE_COUNT = 15
TERMINATION_TIMEOUT = 5
SHELL_SIGNAL_OFFSET = 128
"""A shell whose child was terminated by a signal exits with this plus the signal's number."""

_OUT_OF_MEMORY = re.compile(
    r"out of memory|\bOOM\b|OutOfMemory|MemoryError|bad_alloc|ALLOC_FAILED|RESOURCE_?EXHAUSTED"
    r"|(can't|cannot|unable to|failed to) allocate",
    re.IGNORECASE,
)


@dataclass
class CommandTask:
    """Runs the command for a design, reports its steps and returns its metrics."""

    command_line: CommandLine
    line_parser: LineParser
    aggregate: Aggregate | None
    working_directory: Path

    def __call__(self, design: dict[str, Any], context: Context) -> dict[str, float]:
        values = {name: getattr(context, name) for name in ("id", "seed", "device", "fidelity")}
        values |= {"folder": str(context.folder), "design": design}
        parser = OutputParser(self.line_parser, self.aggregate, context.folder.parent / UNITS_NAME)
        tail = deque[str](maxlen=TAIL_LINE_COUNT)
        with (
            (context.folder / LOG_NAME).open("ab", buffering=0) as log,
            subprocess.Popen(
                self.command_line.build_arguments(design, values),
                cwd=self.working_directory,
                env={"PYTHONUNBUFFERED": "1"} | os.environ,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ) as process,
        ):
            try:
                for line in _read_lines(process, log):
                    tail.append(redact_secrets(line).rstrip()[-300:])
                    if step_metrics := parser.parse_line(line):
                        context.report(step_metrics)
            except BaseException:
                _terminate_process_tree(process)
                raise
        if process.returncode:
            raise _create_exit_error(process.returncode, tail)
        metrics = parser.compute_metrics()
        for key in self.line_parser.keys:
            if key not in metrics:
                raise TrialError(_format_failure(f"printed no line like {key}=0.25", tail))
        return metrics


def _format_failure(reason: str, tail: Iterable[str]) -> str:
    return "\n".join([f"The command {reason}. Its output ends:", *tail])


def _create_exit_error(status: int, tail: Iterable[str]) -> TrialError:
    """Classify a failed command. Its status and its output are all that is known of it."""
    message = _format_failure(f"ended with status {status}", tail)
    if _OUT_OF_MEMORY.search(message):
        return TrialError(message, FailureKind.OUT_OF_MEMORY)
    if status < 0:
        return ProcessKilled(message, -status)
    if status - SHELL_SIGNAL_OFFSET in (signal.SIGKILL, signal.SIGTERM):
        return ProcessKilled(message, status - SHELL_SIGNAL_OFFSET)
    return TrialError(message)


def _read_lines(process: subprocess.Popen[bytes], log: IO[bytes]) -> Iterator[str]:
    """Yield and log the output until `process` exits, even if a child keeps the pipe open."""
    assert process.stdout
    descriptor, partial_line, unlogged = process.stdout.fileno(), b"", b""
    while True:
        has_exited = process.poll() is not None
        if not select.select([descriptor], [], [], 0 if has_exited else 0.1)[0]:
            if has_exited:
                break
            continue
        if not (chunk := os.read(descriptor, MAX_LINE_BYTES)):
            break
        # Only complete lines are logged, so that no secret is split between two writes.
        unlogged += chunk
        end = max(unlogged.rfind(b"\n"), unlogged.rfind(b"\r")) + 1
        end = len(unlogged) if len(unlogged) - end > MAX_LINE_BYTES else end
        _write_log(log, unlogged[:end])
        unlogged = unlogged[end:]
        *lines, partial_line = (partial_line[-MAX_LINE_BYTES:] + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)
    _write_log(log, unlogged)
    if partial_line:
        yield partial_line.decode(errors="replace")


def _write_log(log: IO[bytes], output: bytes) -> None:
    if log.tell() < MAX_LOG_BYTES:
        log.write(redact_secrets(output))


def _terminate_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Send SIGTERM to `process` and its descendants, and SIGKILL after `TERMINATION_TIMEOUT`."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        process_tree = [root, *root.children(recursive=True)]
        for member in process_tree:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=TERMINATION_TIMEOUT)
        for member in process_tree:
            with suppress(psutil.NoSuchProcess):
                member.kill()
