"""What sweeps add to Hydra's own cost, and what reports add to a sweep's."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Measured, run_command, run_evoarch_command

EMPTY_TASK = """
import sys
from evoarch.cli.composition import open_composition
from evoarch.cli.search import _create_parser
with open_composition(_create_parser().parse_intermixed_args(["-m", *sys.argv[1:]])) as composed:
    overrides = [*composed.overrides, "hydra.sweep.dir=sweep", "hydra.mode=MULTIRUN"]
    composed.application._hydra.multirun(
        composed.config_name, lambda config: None, overrides, with_log_configuration=False
    )
"""


def time_sweep_and_report(
    directory: Path, jobs: int, algorithm: str = "regularized_evolution"
) -> tuple[float, float, float]:
    """Seconds for the sweep without its report, then the report's seconds and megabytes."""
    rates = ",".join(f"{0.1 + 0.5 * n / jobs:.4f}" for n in range(jobs // 2))
    arguments = [
        f"algorithm={algorithm}",
        f"mutation.rate={rates}",
        "cache=true,false",
        "repeats=300",
    ]
    total_seconds = run_evoarch_command("-m", *arguments, f"output={directory}").seconds
    report = run_evoarch_command("report", directory)
    return total_seconds - report.seconds, *report


def measure() -> Iterator[Measured]:
    tiny = ["algorithm=random_search", "budget.evaluations=range(1,11)", "seed=range(50)"]
    empty = run_command(sys.executable, "-c", EMPTY_TASK, *tiny)
    real = run_evoarch_command("-m", *tiny)
    detail = f"{real.seconds:.0f} s, with the report"
    yield Measured(
        "500 tiny jobs ÷ an empty task function",
        real.seconds / empty.seconds,
        at_most=1.5,
        detail=detail,
    )
    with tempfile.TemporaryDirectory() as directory:
        running, small_time, small_memory = time_sweep_and_report(Path(directory, "small"), 100)
        detail = f"{small_time:.1f} s against {running:.0f} s, for the quickest jobs that we have"
        yield Measured(
            "a report over 100 jobs × 300 repeats ÷ running them",
            small_time / running,
            at_most=0.1,
            detail=detail,
        )
        running, seconds, _ = time_sweep_and_report(Path(directory, "slower"), 100, "nsga2")
        yield Measured(
            "the same for jobs of nsga2",
            seconds / running,
            at_most=0.1,
            detail=f"{seconds:.1f} s against {running:.0f} s",
        )
        _, large_time, large_memory = time_sweep_and_report(Path(directory, "large"), 1000)
    yield Measured("a report over 1,000 jobs ÷ over 100: time", large_time / small_time, at_most=10)
    yield Measured(
        "a report over 1,000 jobs ÷ over 100: memory", large_memory / small_memory, at_most=10
    )
