"""Population-based training on networks that have no learning-rate schedule of their own."""

import copy
import datetime
import functools
import itertools
from collections import deque

import evoarch
import evoarch_torch
from benchmarks.weight_reuse.tasks import TASKS

EPOCHS, POPULATION = 20, 8
RANGES = {"rate": (1e-4, 1e-1), "decay": (1e-3, 1.0)}
METHODS = ("population_based_training", "syne_tune", "random_search")


def train_trial(task, settings, context):
    model, optimizer, _ = task.create_training(task.reference_design | settings, context.seed)
    for _ in evoarch_torch.iterate_epochs(context, EPOCHS, model=model, optimizer=optimizer):
        yield task.train_epoch(model, optimizer)
    return {"test": task.compute_score(model)}


def run_method(task_name, method, seed, **options):
    """Return the test score of the best complete training, after 8 trainings' worth of epochs."""
    task = TASKS[task_name]
    if method == "syne_tune":
        return run_syne_tune(task, seed)
    result = evoarch.search(
        functools.partial(train_trial, task),
        {name: evoarch.Float(*bounds, log=True) for name, bounds in RANGES.items()},
        direction="minimize",
        budget={"steps": POPULATION * EPOCHS},
        algorithm={"name": method, **options},
        seed=seed,
        output=False,
        quiet=True,
        **({"stopping": "none"} if method == "random_search" else {}),
    )
    return {"test": result.best_run["test"], "epochs": result.best_run["total_steps"]}


def run_syne_tune(task, seed):
    """Drive Syne Tune's scheduler as 8 equally fast workers would, with the same interval."""
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import loguniform
    from syne_tune.optimizer.schedulers.pbt import PopulationBasedTraining

    scheduler = PopulationBasedTraining(
        {name: loguniform(*bounds) for name, bounds in RANGES.items()},
        metric="score",
        time_attr="epoch",
        max_t=EPOCHS,
        random_seed=seed,
        population_size=POPULATION,
        perturbation_interval=EPOCHS // 10,
    )
    trainings, trial_ids = {}, itertools.count()

    def start_trial():
        suggestion, trial_id = scheduler.suggest(), next(trial_ids)
        settings = suggestion.config
        if suggestion.checkpoint_trial_id is None:
            design = task.reference_design | settings
            trainings[trial_id] = (0, *task.create_training(design, 1000 * seed + trial_id)[:2])
        else:
            trainings[trial_id] = copy.deepcopy(trainings[suggestion.checkpoint_trial_id])
            group = trainings[trial_id][2].param_groups[0]
            group["lr"], group["weight_decay"] = settings["rate"], settings["decay"]
        scheduler.on_trial_add(trial := Trial(trial_id, settings, datetime.datetime.now()))
        return trial

    running, results, epoch_count = deque(start_trial() for _ in range(POPULATION)), [], 0
    while running:
        trial = running.popleft()
        epoch, model, optimizer = trainings[trial.trial_id]
        if epoch < EPOCHS:  # a clone of a finished training has nothing left to do
            score, epoch_count = task.train_epoch(model, optimizer), epoch_count + 1
            trainings[trial.trial_id] = (epoch + 1, model, optimizer)
            decision = scheduler.on_trial_result(trial, {"score": score, "epoch": epoch + 1})
            if epoch + 1 == EPOCHS:
                results.append((score, task.compute_score(model)))
            else:
                running.append(trial if decision == "CONTINUE" else start_trial())
    return {"test": min(results)[1], "epochs": epoch_count}
