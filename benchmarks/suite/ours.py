"""A task as a user would hand it to `evoarch.search`."""

import math
from typing import Any

import evoarch
from benchmarks.suite.curves import TRAININGS
from benchmarks.suite.task import Task

FIRST_SEED = 10_000
"""The defaults were tuned on lower seeds."""


def search_task(task: Task, function: Any, seed: int, **settings: Any) -> evoarch.Result:
    if task.size:
        settings |= {"describe": lambda d: {"size": task.size(d)}, "limits": {"size": task.largest}}
    function_settings = {"objective": function, "space": task.space, "direction": "minimize"}
    return evoarch.search(
        **({"problem": task.problem} if task.problem else function_settings),
        seed=FIRST_SEED + seed,
        output=False,
        quiet=True,
        **settings,
    )


def run_task(task: Task, seed: int) -> list[float]:
    def train_design(design: dict, context: evoarch.Context) -> float:
        return task.compute_loss(design, context.seed)

    values = search_task(task, train_design, seed, budget={"evaluations": task.budget}).history[
        "objective"
    ]
    return (100 - values if task.problem else values).fill_null(math.nan).to_list()


def run_curves(task: Task, steps: int, seed: int, **settings: Any) -> list[tuple[int, float]]:
    def train_design(design: dict, context: evoarch.Context):
        yield from task.curve(design, context.seed)

    history = search_task(
        task, train_design, seed, budget={"steps": TRAININGS * steps}, **settings
    ).history
    return history.filter(trial_state="complete").select("total_steps", "objective").rows()
