"""What the loop costs around one's own objective, beside Optuna; and how busy it keeps workers."""

import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import evoarch
from benchmarks.harness import Measured

SPACE = {"rate": evoarch.Float(1e-5, 1, log=True), "depth": range(1, 9), "kind": ["a", "b", "c"]}
SETTINGS = {"direction": "minimize", "quiet": True}


def time_per_trial(work, count: int) -> float:
    """Return wall-clock seconds per trial, which include waiting for the disk."""
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        work(count, Path(directory))
        return (time.perf_counter() - start) / count


def run_evoarch(count: int, directory: Path, **settings: str) -> None:
    budget = {"evaluations": count}
    evoarch.search(
        lambda design: design["rate"],
        SPACE,
        algorithm="random_search",
        budget=budget,
        output=directory,
        **SETTINGS,
        **settings,
    )


def ask_and_tell(count: int, directory: Path) -> None:
    with evoarch.Optimizer(
        SPACE, direction="minimize", algorithm="random_search", output=directory
    ) as optimizer:
        for _ in range(count):
            optimizer.tell(trial := optimizer.ask(), trial.design["rate"])


def run_optuna(count: int, directory: Path) -> None:
    def suggest_rate(trial: optuna.Trial) -> float:
        trial.suggest_int("depth", 1, 8)
        trial.suggest_categorical("kind", ["a", "b", "c"])
        return trial.suggest_float("rate", 1e-5, 1, log=True)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(JournalFileBackend(str(directory / "journal")))
    optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler(0)).optimize(
        suggest_rate, count
    )


def time_resume(count: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        run_evoarch(count, Path(directory))
        return time_per_trial(lambda *_: run_evoarch(count + 1, Path(directory)), count)


def measure_utilization(algorithm: str) -> float:
    def sleep_and_score(design: dict, context: evoarch.Context) -> float:
        time.sleep(min(random.Random(context.seed).expovariate(2), 2))
        return design["rate"]

    start, budget = time.perf_counter(), {"evaluations": 640}
    result = evoarch.search(
        sleep_and_score,
        SPACE,
        algorithm=algorithm,
        budget=budget,
        workers=8,
        output=False,
        **SETTINGS,
    )
    return result.runs["cost"][0] / 8 / (time.perf_counter() - start)


def measure() -> Iterator[Measured]:
    time_per_trial(run_evoarch, 100)
    peer = time_per_trial(run_optuna, 1000)
    small = time_per_trial(run_evoarch, 1000)
    large = time_per_trial(run_evoarch, 100_000)
    detail = f"{small * 1e3:.2f} ms against {peer * 1e3:.2f} ms"
    yield Measured(
        "cost per evaluation with a journal ÷ Optuna's", small / peer, at_most=0.5, detail=detail
    )
    in_worker = time_per_trial(lambda *arguments: run_evoarch(*arguments, executor="process"), 5000)
    yield Measured("the same in a worker process", in_worker / peer, at_most=0.5)
    yield Measured(
        "the same by ask and tell", time_per_trial(ask_and_tell, 1000) / peer, at_most=0.5
    )
    yield Measured("cost per evaluation at 100,000 ÷ at 1,000", large / small, at_most=1.2)
    yield Measured("ms to replay an evaluation, at 20,000", 1e3 * time_resume(20_000))
    for algorithm in ("random_search", "regularized_evolution", "bayesian_evolution"):
        yield Measured(
            f"{algorithm}: share of the time that 8 workers are busy",
            measure_utilization(algorithm),
            0.9,
        )
