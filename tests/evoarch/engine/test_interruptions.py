"""Searches that are interrupted at seeded random points, in every way, until they finish."""

import random
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import evoarch

SCRIPT = """
import sys, time, evoarch

def train(design, context):
    with open("started", "a") as log:
        log.write(f"{context.id}\\n")
    time.sleep(0.02)
    return design["x"] ** 2

output, evaluations, workers = sys.argv[1], *map(int, sys.argv[2:])
evoarch.search(train, {"x": evoarch.Float(-1, 1)}, direction="minimize", output=output,
               algorithm="regularized_evolution", budget={"evaluations": evaluations},
               workers=workers, quiet=True)
"""
COLUMNS = ("id", "genotype", "objective")


def load_results(directory="o"):
    return set(evoarch.load(directory, "history").select(COLUMNS).rows())


@pytest.mark.parametrize("workers", [pytest.param(1, marks=pytest.mark.slow), 4])
@pytest.mark.slow
def test_no_finished_result_is_lost_hidden_or_repeated(wait_until, workers):
    Path("script.py").write_text(SCRIPT)
    (log := Path("started")).touch()
    rng, seen, starts_when_seen = random.Random(workers), set(), {}
    interruptions = [signal.SIGKILL, signal.SIGINT, signal.SIGTERM, "full disk"]

    def start_search(evaluations, output="o", **options):
        arguments = [sys.executable, "script.py", output, str(evaluations), str(workers)]
        return subprocess.Popen(arguments, stderr=subprocess.DEVNULL, **options)

    for evaluations in (25 * workers, 50 * workers):
        for interruption in rng.sample(interruptions, len(interruptions)):
            size = log.stat().st_size
            with start_search(
                evaluations, preexec_fn=create_process_initializer(interruption, rng)
            ) as process:
                if interruption != "full disk":
                    wait_until(lambda s=size: log.stat().st_size > s or process.poll() is not None)
                    time.sleep(rng.uniform(0, 0.06))
                    process.send_signal(interruption)
            time.sleep(0.3)  # workers notice that the search is gone
            for table in Path("o").glob("*.parquet"):
                if rng.random() < 0.5:
                    table.write_bytes(b"")
            before, seen = seen, load_results()
            assert before <= seen
            starts = Counter(log.read_text().split())
            assert len(starts) - len(seen) <= workers
            starts_when_seen = {id: starts[str(id)] for id, *_ in seen} | starts_when_seen
        assert start_search(evaluations).wait() == 0
        before, seen = seen, load_results()
        assert before <= seen
        assert sorted(id for id, _, loss in seen if loss >= 0) == list(range(1, evaluations + 1))
    starts = Counter(map(int, log.read_text().split()))
    assert starts_when_seen.items() <= starts.items()
    if workers == 1:
        assert (
            start_search(50, "uninterrupted").wait() == 0 and load_results("uninterrupted") == seen
        )


def create_process_initializer(interruption, rng):
    """No file can grow much past the journal's present size."""
    journal = Path("o/journals/run-0.jsonl")
    size = (journal.stat().st_size if journal.exists() else 0) + rng.randrange(1500)

    def initialize_process():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if interruption == "full disk" and journal.exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return initialize_process
