"""Optuna's samplers, SMAC3 and random search, each with a space as its users would write it.

A design that is invalid, too large or already trained costs no training. A failed or rejected one
is told as the worst loss so far, so that the peer learns to avoid it.
"""

import contextlib
import logging
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna

from benchmarks.suite.task import Design, Task

FREE_IN_A_ROW = 20
"""After this many proposals that cost nothing, a random design is trained, to spend the budget."""

optuna.logging.set_verbosity(optuna.logging.ERROR)


def suggest_design(trial: Any, declared: Any, name: str = "") -> Any:
    """A design from `trial.suggest_…`, with a parameter for each gene that it has."""
    if declared == "bool":
        return trial.suggest_categorical(name, [False, True])
    if isinstance(declared, list):
        if isinstance(declared[0], str):
            return trial.suggest_categorical(name, declared)
        return declared[trial.suggest_int(name, 0, len(declared) - 1)]
    if "choice" in declared:
        return trial.suggest_categorical(name, declared["choice"])
    if "int" in declared:
        return trial.suggest_int(name, *declared["int"], log=declared.get("log", False))
    if "float" in declared:
        return trial.suggest_float(name, *declared["float"], log=declared.get("log", False))
    if "repeat" in declared:
        count = trial.suggest_int(name, *declared["repeat"])
        return [suggest_design(trial, declared["of"], f"{name}.{index}") for index in range(count)]
    if "one_of" in declared:
        kind = trial.suggest_categorical(name, list(declared["one_of"]))
        return {"type": kind, **suggest_design(trial, declared["one_of"][kind], f"{name}.{kind}")}
    return {key: suggest_design(trial, inner, f"{name}.{key}") for key, inner in declared.items()}


def create_sampler(method: str, seed: int) -> optuna.samplers.BaseSampler:
    if method == "tpe":
        return optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True)
    if method == "gp":
        return optuna.samplers.GPSampler(seed=seed, warn_independent_sampling=False)
    return optuna.samplers.RandomSampler(seed)


class Trainings:
    """One run's losses, in the order in which they were paid for."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed, self.losses = task, seed, []
        self._cache, self._free = {}, 0
        self._random = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed + 1))

    @property
    def has_budget(self) -> bool:
        return len(self.losses) < self.task.budget

    @property
    def is_stuck(self) -> bool:
        return self._free >= FREE_IN_A_ROW

    def sample_allowed_parameters(self) -> dict[str, Any]:
        while not self.task.is_allowed(
            suggest_design(trial := self._random.ask(), self.task.space)
        ):
            pass
        return trial.params

    def __call__(self, design: Design) -> float | None:
        """The loss to tell, or None for a failure before any result."""
        self._free += 1
        loss = math.nan
        if self.task.is_allowed(design):
            if (key := self.task.key(design)) not in self._cache:
                self._cache[key] = self.task.compute_loss(
                    design, 1000 * self.seed + len(self.losses)
                )
                self.losses.append(float(self._cache[key]))
                self._free = 0
            loss = self._cache[key]
        return max(filter(math.isfinite, self.losses), default=None) if math.isnan(loss) else loss


def run_with_optuna(task: Task, method: str, seed: int) -> list[float]:
    study, train = optuna.create_study(sampler=create_sampler(method, seed)), Trainings(task, seed)
    while train.has_budget:
        if train.is_stuck:
            study.enqueue_trial(train.sample_allowed_parameters())
        loss = train(suggest_design(trial := study.ask(), task.space))
        study.tell(trial, loss, optuna.trial.TrialState.FAIL if loss is None else None)
    return train.losses


def iterate_hyperparameters(declared: Any, name: str = "", active: Any = None) -> Iterator[tuple]:
    """Yield ConfigSpace's hyperparameters, named as by `suggest_design`, with their conditions.

    A condition is a parent and the values of it that make the hyperparameter active, or None.
    """
    import ConfigSpace

    if declared == "bool":
        yield ConfigSpace.Categorical(name, [False, True]), active
    elif isinstance(declared, list) and isinstance(declared[0], str):
        yield ConfigSpace.Categorical(name, declared), active
    elif isinstance(declared, list):
        yield ConfigSpace.Integer(name, (0, len(declared) - 1)), active
    elif "choice" in declared:
        yield ConfigSpace.Categorical(name, declared["choice"]), active
    elif kind := next((kind for kind in ("int", "float") if kind in declared), None):
        make = ConfigSpace.Integer if kind == "int" else ConfigSpace.Float
        yield make(name, tuple(declared[kind]), log=declared.get("log", False)), active
    elif "repeat" in declared:
        low, high = declared["repeat"]
        yield (count := ConfigSpace.Integer(name, (low, high))), active
        for index in range(high):
            condition = active if index < low else (count, list(range(index + 1, high + 1)))
            yield from iterate_hyperparameters(declared["of"], f"{name}.{index}", condition)
    elif "one_of" in declared:
        yield (choice := ConfigSpace.Categorical(name, list(declared["one_of"]))), active
        for kind, inner in declared["one_of"].items():
            yield from iterate_hyperparameters(inner, f"{name}.{kind}", (choice, [kind]))
    else:
        for key, inner in declared.items():
            yield from iterate_hyperparameters(inner, f"{name}.{key}", active)


def run_with_smac(task: Task, seed: int) -> list[float]:
    """Its facade for hyperparameters, refitted after every training rather than every eighth."""
    import ConfigSpace
    import smac
    from smac.main.exceptions import ConfigurationSpaceExhaustedException
    from smac.runhistory import TrialInfo, TrialValue

    logging.getLogger("smac").setLevel(logging.ERROR)
    space, train = ConfigSpace.ConfigurationSpace(seed=seed), Trainings(task, seed)
    genes = list(iterate_hyperparameters(task.space))
    space.add([gene for gene, _ in genes])
    space.add([ConfigSpace.InCondition(gene, *condition) for gene, condition in genes if condition])
    facade = smac.HyperparameterOptimizationFacade
    with tempfile.TemporaryDirectory() as directory:
        scenario = smac.Scenario(
            space, "run", Path(directory), deterministic=True, n_trials=100 * task.budget, seed=seed
        )
        optimizer = facade(
            scenario,
            lambda config, seed: 0,
            initial_design=facade.get_initial_design(scenario, n_configs=task.budget // 4),
            config_selector=facade.get_config_selector(scenario, retrain_after=1),
            logging_level=False,
        )
        while train.has_budget:
            trial = None
            with contextlib.suppress(StopIteration, ConfigurationSpaceExhaustedException):
                trial = None if train.is_stuck else optimizer.ask()
            if trial is None:
                config = ConfigSpace.Configuration(space, train.sample_allowed_parameters())
                trial = TrialInfo(config, seed=0)
            parameters = {
                k: v.item() if hasattr(v, "item") else v for k, v in dict(trial.config).items()
            }
            loss = train(suggest_design(optuna.trial.FixedTrial(parameters), task.space))
            # It takes no infinite cost, and every task's typical loss is below this one.
            optimizer.tell(trial, TrialValue(100.0 if loss is None else loss), save=False)
    return train.losses


def run_task(method: str, task: Task, seed: int) -> list[float]:
    return run_with_smac(task, seed) if method == "smac" else run_with_optuna(task, method, seed)
