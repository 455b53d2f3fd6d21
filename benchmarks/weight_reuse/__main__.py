"""`python -m benchmarks.weight_reuse {inheritance,population,throughput,checkpoints}`.

Finished runs are cached in `WEIGHT_REUSE_CACHE`. The peers need `optuna` and `syne-tune`.
"""

import argparse
import itertools
import json
import multiprocessing
import os

import numpy as np
import torch

from benchmarks.weight_reuse import inheritance, population, throughput
from benchmarks.weight_reuse.tasks import CACHE, TASKS

COMPARISONS = {"inheritance": inheritance, "population": population}


def load_run(comparison, task_name, method, seed):
    if not (path := CACHE / f"{comparison}-{task_name}-{method}-{seed}.json").exists():
        torch.set_num_threads(1)
        run = COMPARISONS[comparison].run_method(task_name, method, seed)
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run))
    return json.loads(path.read_text())


def format_mean(values):
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}"


def format_runs(runs):
    columns = {name: [run[name] for run in runs] for name in runs[0] if name != "trials"}
    if "trials" in runs[0]:
        budgets = [inheritance.BUDGET // divisor for divisor in (4, 2, 1)]
        scores = {f"at {n}": [inheritance.get_test_score(run, n) for run in runs] for n in budgets}
        columns = scores | columns
    return "; ".join(f"{name} {format_mean(values)}" for name, values in columns.items())


def print_comparison(comparison, task_names, seed_count):
    groups = list(itertools.product(task_names, COMPARISONS[comparison].METHODS))
    jobs = [(comparison, *group, seed) for group in groups for seed in range(seed_count)]
    with multiprocessing.get_context("fork").Pool(os.cpu_count()) as pool:
        runs = iter(pool.starmap(load_run, jobs, 1))
    for task_name, method in groups:
        print(f"{task_name}, {method}: {format_runs(list(itertools.islice(runs, seed_count)))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*COMPARISONS, "throughput", "checkpoints"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.name == "throughput":
        throughput.print_throughput()
    elif arguments.name == "checkpoints":
        throughput.print_checkpoint_cost()
    else:
        print_comparison(arguments.name, arguments.tasks, arguments.seeds)
