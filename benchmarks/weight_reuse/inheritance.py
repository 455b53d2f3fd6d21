"""The test score of the model that each method returns, against the epochs that it trained."""

import copy
import functools
import math

import evoarch
from benchmarks.weight_reuse.tasks import EPOCHS, TASKS

BUDGET = 120
PRUNERS = ("MedianPruner", "HyperbandPruner")
METHODS = ("inherit", "default", "random_search", *PRUNERS, "one_design")


def run_method(task_name, method, seed, budget=BUDGET):
    """Return the epochs so far, the validation score and the test score of each complete trial."""
    task = TASKS[task_name]
    if method == "one_design":
        return {"trials": [[budget, *train_plainly(task, task.reference_design, seed, budget)]]}
    if method in PRUNERS:
        return {"trials": run_optuna(task, method, seed, budget)}
    result = evoarch.search(
        functools.partial(task.train_trial, inherit=method == "inherit"),
        task.space,
        direction="minimize",
        budget={"steps": budget},
        seed=seed,
        output=False,
        quiet=True,
        **({"algorithm": method, "stopping": "none"} if method == "random_search" else {}),
    )
    trials = result.history.drop_nulls("objective").select("total_steps", "objective", "test")
    return {
        "trials": trials.rows(),
        "lineage_steps": result.best_run.get("lineage_steps", EPOCHS),
        "from_scratch": train_plainly(task, result.best, seed + 1000)[1],
    }


def train_plainly(task, design, seed, epochs=EPOCHS, on_epoch=lambda epoch, score: None):
    """Return the validation and the test score of the best epoch."""
    model, optimizer, scheduler = task.create_training(design, seed, epochs)
    best_score, best_model = math.inf, model
    for epoch in range(1, epochs + 1):
        if (score := task.train_epoch(model, optimizer)) < best_score:
            best_score, best_model = score, copy.deepcopy(model)
        scheduler.step()
        on_epoch(epoch, score)
    return best_score, task.compute_score(best_model)


def suggest_value(trial, name, gene):
    if isinstance(gene, evoarch.Repeat):
        length = trial.suggest_int(name, gene.low, gene.high)
        return [suggest_value(trial, f"{name}{index}", gene.of) for index in range(length)]
    if isinstance(gene, evoarch.Int):
        return trial.suggest_int(name, gene.low, gene.high, step=gene.step or 1, log=gene.log)
    return trial.suggest_float(name, gene.low, gene.high, log=gene.log)


def run_optuna(task, pruner, seed, budget):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    options = {"max_resource": EPOCHS} if pruner == "HyperbandPruner" else {}
    study = optuna.create_study(
        study_name=str(seed),  # Hyperband's brackets depend on it
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=getattr(optuna.pruners, pruner)(**options),
    )
    rows, epoch_count = [], 0

    def train_trial(trial):
        def report_epoch(epoch, score):
            nonlocal epoch_count
            epoch_count += 1
            trial.report(score, epoch)
            if epoch < EPOCHS and trial.should_prune():
                raise optuna.TrialPruned

        design = {name: suggest_value(trial, name, gene) for name, gene in task.space.items()}
        scores = train_plainly(task, design, 1000 * seed + trial.number, on_epoch=report_epoch)
        rows.append([epoch_count, *scores])
        return scores[0]

    while epoch_count < budget:
        study.optimize(train_trial, 1)
    return rows


def get_test_score(run, epoch_count):
    """Return the test score of the best trial among those that start within `epoch_count`."""
    trials = [trial for trial in run["trials"] if trial[0] - EPOCHS < epoch_count]
    return min(trials, key=lambda trial: trial[1])[2] if trials else math.nan
