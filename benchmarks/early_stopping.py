"""Early stopping beside Optuna's pruners and DEHB; fidelities; simulated workers; a report's cost.

It takes about two hours of processor time, and continues if interrupted. It needs NAS-Bench-201's
full data in the store, and the suite's runs of random search, which it makes if they are missing.
"""

import functools
import math
import tempfile
import time
from collections.abc import Iterator
from statistics import geometric_mean

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import evoarch
from benchmarks.harness import Measured
from benchmarks.suite import curves, ours, peers
from benchmarks.suite.regret import compute_regrets, load_median_losses, load_runs_by_task
from benchmarks.suite.runs import OUTPUT_DIRECTORY, TUNING, get_tasks, run_missing
from benchmarks.training_time import SEED, compute_mean_at, load_progression

EVOARCH_SETTINGS = {"evoarch": {}, "evoarch, no stopping": {"stopping": "none"}}
PEERS = (*curves.PRUNERS, "dehb")
SEEDS = 20
DECEPTIVE_BASE_FAMILIES = ("HPOLib", "gradient boosting")
"""The families whose losses end the made-up curves. The defaults were tuned on others."""


def load_losses(name: str, steps: dict[str, int]) -> dict[tuple[str, str], np.ndarray]:
    """By task: the loss of the complete training that ended at each step of each run, or NaN."""
    losses_by_task = {}
    for key, runs in load_runs_by_task(name).items():
        losses_by_task[key] = np.full((len(runs), curves.TRAININGS * steps[key[0]]), math.nan)
        for row, run in zip(losses_by_task[key], runs, strict=True):
            for spent, loss in run:
                row[spent - 1 : spent] = loss
    return losses_by_task


def measure_real_curves() -> Iterator[Measured]:
    selected_tasks = [task for task, _ in curves.get_curve_tasks()]
    steps = {task.family: steps for task, steps in curves.get_curve_tasks()}
    for method in (*EVOARCH_SETTINGS, *PEERS):

        def run_task(task, seed, method=method):
            if method in EVOARCH_SETTINGS:
                return ours.run_curves(task, steps[task.family], seed, **EVOARCH_SETTINGS[method])
            return curves.run_peer(task, steps[task.family], method, seed)

        run_missing(f"curves-{method}", run_task, selected_tasks, range(SEEDS))
        run_missing(
            f"curves-{method}", run_task, selected_tasks[-1:], range(5 * SEEDS)
        )  # a family of one task
    fractions = {}
    measured = {
        method: load_losses(f"curves-{method}", steps) for method in (*EVOARCH_SETTINGS, *PEERS)
    }
    for family, methods in compute_regrets(measured, load_median_losses()).items():
        evoarch_regret = methods["evoarch"]
        best = min(curves.PRUNERS, key=lambda method: methods[method].mean[-1])
        fractions[family] = evoarch_regret.compute_budget_fraction(methods[best])
        detail = "; ".join(f"{method} {regret}" for method, regret in methods.items())
        yield Measured(
            f"{family}: share of the steps to {best}'s final mean", fractions[family], detail=detail
        )
        behind = max(evoarch_regret.compute_lag(methods[peer]) for peer in curves.PRUNERS)
        yield Measured(f"{family}: standard errors behind any pruner", behind, at_most=2)
        yield Measured(
            f"{family}: standard errors behind DEHB", evoarch_regret.compute_lag(methods["dehb"])
        )
    yield Measured("geometric mean of the shares", geometric_mean(fractions.values()), at_most=0.5)
    untuned = [fraction for family, fraction in fractions.items() if family not in TUNING]
    yield Measured("the same over the untuned families", geometric_mean(untuned), at_most=0.5)


def measure_deceptive_curves(steps: int = 20) -> Iterator[Measured]:
    kinds = ("noise", "mislead")
    real = [task for task in get_tasks() if task.family in DECEPTIVE_BASE_FAMILIES]
    median_losses = {
        (kind, task.name): load_median_losses()[task.family, task.name]
        for kind in kinds
        for task in real
    }
    synthetic_tasks = [
        curves.create_deceptive_task(task, kind, steps) for kind in kinds for task in real
    ]
    for method, settings in EVOARCH_SETTINGS.items():
        run_missing(
            f"deceptive-{method}",
            lambda task, seed, settings=settings: ours.run_curves(task, steps, seed, **settings),
            synthetic_tasks,
            range(2 * SEEDS),
        )
    measured = {
        m: load_losses(f"deceptive-{m}", dict.fromkeys(kinds, steps)) for m in EVOARCH_SETTINGS
    }
    for kind, methods in compute_regrets(measured, median_losses).items():
        evoarch_regret, unstopped_regret = methods.values()
        description = f"{kind}: steps to a level ÷ with no stopping"
        yield Measured(
            description,
            evoarch_regret.compute_slowdown(unstopped_regret),
            at_most=1.2,
            detail=f"{evoarch_regret} against {unstopped_regret}",
        )


def search_nasbench201(name: str, repeats: int, **settings: object) -> evoarch.Result:
    return evoarch.search(
        repeats=repeats, seed=SEED, output=OUTPUT_DIRECTORY.parent / name, **settings
    )


def measure_fidelities() -> Iterator[Measured]:
    problem = {"name": "nasbench201", "fidelities": [12, 200]}
    result = search_nasbench201("fidelities", 300, problem=problem, budget={"cost": 20_000})
    means = [
        compute_mean_at(result, "objective", "cost", cost) for cost in (10_000, 15_000, 20_000)
    ]
    detail = "at 10,000, 15,000 and 20,000 s: " + ", ".join(f"{mean:.3f}" for mean in means)
    seconds = load_progression(result).compute_time_to_mean(91.55)
    yield Measured("CIFAR-10 with 12 epochs first: s to 91.55", seconds, None, 15_000, detail)
    yield Measured("its test accuracy at 20,000 s", result.runs["test_acc"].mean(), 94.30)


def measure_simulated_workers() -> Iterator[Measured]:
    one, eight = (
        load_progression(
            search_nasbench201(
                f"simulated/{workers}",
                300,
                simulated_workers=workers,
                budget={"seconds": s, "cost": s * workers},
            ),
            "simulated_seconds",
        )
        for workers, s in ((1, 200_000), (8, 50_000))
    )
    for fraction in (0.25, 0.5, 1):
        level = one.at(np.array([fraction * 200_000])).mean()
        sooner = one.compute_time_to_mean(level) / eight.compute_time_to_mean(level)
        yield Measured(
            f"CIFAR-10: times sooner with eight workers, at one's {level:.2f}", sooner, 6
        )


def time_evoarch_report(reports: int) -> float:
    def train_design(design: dict, context: evoarch.Context) -> None:
        for step in range(1, 101):
            context.report(design["x"] + 1 / step)

    with tempfile.TemporaryDirectory() as directory:
        start, space = time.perf_counter(), {"x": evoarch.Float(0, 1)}
        settings = {"algorithm": "random_search", "budget": {"steps": reports}, "quiet": True}
        result = evoarch.search(
            train_design, space, direction="minimize", output=directory, **settings
        )
        return (time.perf_counter() - start) / len(result.curves)


def time_optuna_report(reports: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start, report_count = time.perf_counter(), 0
        storage = JournalStorage(JournalFileBackend(f"{directory}/journal"))
        study = optuna.create_study(storage=storage, sampler=peers.create_sampler("random", 0))
        while report_count < reports:
            x = (trial := study.ask()).suggest_float("x", 0, 1)
            for step in range(1, 101):
                trial.report(x + 1 / step, step)
                report_count += 1
                if pruned := trial.should_prune():
                    break
            study.tell(trial, *((None, optuna.trial.TrialState.PRUNED) if pruned else (x,)))
        return (time.perf_counter() - start) / report_count


def measure_report_cost() -> Iterator[Measured]:
    time_evoarch_report(1000)
    peer = time_optuna_report(5000)
    small = time_evoarch_report(5000)
    large = time_evoarch_report(1_000_000)
    detail = f"{small * 1e3:.2f} ms against {peer * 1e3:.2f} ms"
    yield Measured("cost per report with a journal ÷ Optuna's", small / peer, None, 0.5, detail)
    yield Measured("cost per report at 1,000,000 ÷ at 5,000", large / small, at_most=1.2)


def measure() -> Iterator[Measured]:
    all_tasks = [*get_tasks(), curves.create_cell_curve_task()]
    run_missing("random", functools.partial(peers.run_task, "random"), all_tasks, range(30))
    yield from measure_report_cost()
    yield from measure_fidelities()
    yield from measure_simulated_workers()
    yield from measure_real_curves()
    yield from measure_deceptive_curves()
