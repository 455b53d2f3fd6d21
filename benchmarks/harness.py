"""Timing helpers, and a measured value with its target."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Measured:
    description: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    def __str__(self) -> str:
        verdict, target = "", ""
        if self.at_least is not None:
            verdict = "met" if self.value >= self.at_least else "MISSED"
            target = f"≥ {self.at_least:g}"
        elif self.at_most is not None:
            verdict = "met" if self.value <= self.at_most else "MISSED"
            target = f"≤ {self.at_most:g}"
        line = f"{self.description:<72} {self.value:>9.4g} {target:>8} {verdict:<6} {self.detail}"
        return line.rstrip()


def measure_cpu_seconds(work: Callable[[], object], attempts: int = 3) -> float:
    """Return the minimum CPU time of several attempts, which other load barely affects."""
    times = []
    for _ in range(attempts):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


class Usage(NamedTuple):
    seconds: float
    """Wall-clock time."""

    megabytes: float


def run_command(*arguments: object) -> Usage:
    """Run a command in a temporary directory, and return its wall-clock time and peak memory.

    A small launcher process keeps the caller's memory out of the peak.
    """
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    with tempfile.TemporaryDirectory() as directory:
        launcher_arguments = [sys.executable, "-c", launcher, *map(str, arguments)]
        process = subprocess.run(launcher_arguments, cwd=directory, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    wall_seconds, peak = map(float, process.stdout.split())
    return Usage(wall_seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def run_evoarch_command(*arguments: object) -> Usage:
    return run_command(Path(sys.executable).with_name("evoarch"), *arguments)


def print_measurements(figures: Iterable[Measured]) -> None:
    for figure in figures:
        print(figure, flush=True)
