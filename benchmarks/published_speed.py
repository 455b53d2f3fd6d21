"""Our run time for the published methods on NAS-Bench-201 (CIFAR-10), beside plain DEAP."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import evoarch
from benchmarks import plain_nasbench201 as deap_baseline
from benchmarks.harness import Measured, measure_cpu_seconds, run_command, run_evoarch_command
from evoarch_algorithms.surrogates.xgboost import XGBoost

SURROGATE_METHODS = ("neural_predictor", "nas_ea_fa", "nas_ea_fa_v2")


@contextmanager
def measure_xgboost_time() -> Iterator[list[float]]:
    """Adds up the time in the surrogate's two methods, which hold nothing but XGBoost's calls."""
    total = [0.0]

    def add_timer(method):
        def call_timed(*arguments):
            start = time.process_time()
            result = method(*arguments)
            total[0] += time.process_time() - start
            return result

        return call_timed

    with mock.patch.multiple(
        XGBoost, fit=add_timer(XGBoost.fit), predict=add_timer(XGBoost.predict)
    ):
        yield total


def time_evoarch(algorithm: str, repeats: int, attempts: int = 3) -> float:
    settings = {"algorithm": algorithm, "repeats": repeats, "output": False, "quiet": True}
    return measure_cpu_seconds(lambda: evoarch.search(**settings), attempts) / repeats


def time_deap(
    algorithm: str, repeats: int, run_class: type = deap_baseline.UnbatchedRun, attempts: int = 1
) -> float:
    method = deap_baseline.ALGORITHMS[algorithm]
    return (
        measure_cpu_seconds(
            lambda: [
                deap_baseline.find_best_accuracy(method, s, run_class) for s in range(repeats)
            ],
            attempts,
        )
        / repeats
    )


def measure() -> Iterator[Measured]:
    for algorithm in ("random_search", "regularized_evolution"):
        evoarch_seconds = time_evoarch(algorithm, 300, 5)
        deap_seconds = time_deap(algorithm, 300, attempts=5)
        detail = f"{evoarch_seconds * 1e3:.2f} ms a run"
        yield Measured(
            f"{algorithm}, 300 repeats: speed-up", deap_seconds / evoarch_seconds, 5, detail=detail
        )
    for algorithm in SURROGATE_METHODS:
        time_evoarch(algorithm, 1)
        with measure_xgboost_time() as xgboost_seconds:
            evoarch_seconds = time_evoarch(algorithm, 20, attempts=1)
        detail = f"{evoarch_seconds * 1e3:.0f} ms a run"
        yield Measured(
            f"{algorithm}: speed-up", time_deap(algorithm, 5) / evoarch_seconds, 3.5, detail=detail
        )
        batched = time_deap(algorithm, 10, deap_baseline.Run) / evoarch_seconds
        yield Measured(f"{algorithm}: speed-up if the peer predicts in batches", batched)
        yield Measured(
            f"{algorithm}: share of time in XGBoost",
            xgboost_seconds[0] / 20 / evoarch_seconds,
            0.85,
        )
    imports = min(
        run_command(sys.executable, "-c", "import hydra, numpy").seconds for _ in range(5)
    )
    help_seconds = min(run_evoarch_command("--help").seconds for _ in range(5))
    yield Measured("evoarch --help ÷ importing hydra and numpy", help_seconds / imports, at_most=4)
    one, two = (
        run_evoarch_command("algorithm=nas_ea_fa_v2", "repeats=300", f"workers={n}") for n in (1, 2)
    )
    yield Measured("nas_ea_fa_v2, 300 repeats: peak memory (MB)", one.megabytes, at_most=400)
    yield Measured("nas_ea_fa_v2, 300 repeats: 2 workers' speed-up", one.seconds / two.seconds, 1.7)
