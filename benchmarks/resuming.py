"""The cost of recording a trial's dependencies, and of comparing them when a search resumes."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import evoarch
from benchmarks.harness import Measured
from evoarch.identity.dependencies import record_dependencies

FILE_COUNT = 100_000
LARGE_FILE_BYTES = 100 * 10**9
TRIAL_FILE_COUNT = 1000


def measure_search(objective: Callable[..., float], output: str, trial_count: int) -> float:
    """Return the CPU seconds of a search whose trials take no time."""
    start = time.process_time()
    evoarch.search(
        objective,
        {"x": evoarch.Float(0, 1)},
        direction="minimize",
        algorithm="random_search",
        budget={"evaluations": trial_count},
        output=output,
        quiet=True,
    )
    return time.process_time() - start


def measure_resuming(name: str, objective: Callable[..., float], touched_file: str) -> Measured:
    first, second = (measure_search(objective, name, count) for count in (1, 2))
    os.utime(touched_file)
    third = measure_search(objective, name, 3)
    detail = f"first start {first:.2f} s, resuming after a file was touched {third:.2f} s"
    return Measured(f"CPU seconds to resume and run one trial, {name}", second, detail=detail)


def read_files(design: Any = None) -> float:
    paths = (f"images/{index % 100}/{index}.bin" for index in range(TRIAL_FILE_COUNT))
    return sum(len(Path(path).read_bytes()) for path in paths)


def read_large_file(design: Any) -> float:
    with Path("large.bin").open("rb") as file:
        return len(file.read(1000))


def measure_recording(trial: Callable[[], Any], output_directory: Path | None) -> list[float]:
    """Return the CPU seconds of 21 trials, each with 100 reports."""
    durations = []
    for _ in range(21):
        start = time.process_time()
        with record_dependencies(trial, output_directory) as recorder:
            trial()
            for _ in range(100):
                recorder.collect()
        durations.append(time.process_time() - start)
    return durations


def measure() -> Iterator[Measured]:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for index in range(FILE_COUNT):
            path = Path(f"images/{index % 100}/{index}.bin")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(1000))
        with Path("large.bin").open("wb") as file:
            for offset in range(0, LARGE_FILE_BYTES, LARGE_FILE_BYTES // 100):
                file.seek(offset)
                file.write(os.urandom(2**20))
            file.truncate(LARGE_FILE_BYTES)
        trials = {"no file": lambda: None, f"{TRIAL_FILE_COUNT:,} files": read_files}
        baselines = {n: statistics.median(measure_recording(t, None)) for n, t in trials.items()}
        for name, trial in trials.items():
            first, *later = (x - baselines[name] for x in measure_recording(trial, Path("output")))
            yield Measured(
                f"recording cost in % of a one-second trial that reads {name}",
                100 * statistics.median(later),
                at_most=2,
                detail=f"a process's first trial: {1000 * first:.0f} ms",
            )
        measure_search(lambda design: design["x"], "warm-up", 1)
        yield measure_resuming("no data", lambda design: design["x"], "large.bin")
        yield measure_resuming("100,000 files", lambda design: len("images"), "images/0/0.bin")
        yield measure_resuming("a sparse file of 100 GB", read_large_file, "large.bin")
