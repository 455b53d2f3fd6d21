"""An Optuna study with a define-by-run space. Only the import and the sampler are evoarch's."""

import optuna
from sklearn import datasets, model_selection, neighbors, svm

from evoarch_optuna import Sampler

inputs, labels = datasets.load_digits(return_X_y=True)


def objective(trial: optuna.Trial) -> float:
    if trial.suggest_categorical("model", ["svm", "neighbours"]) == "svm":
        model = svm.SVC(
            C=trial.suggest_float("C", 1e-3, 1e3, log=True),
            gamma=trial.suggest_float("gamma", 1e-6, 1, log=True),
        )
    else:
        model = neighbors.KNeighborsClassifier(trial.suggest_int("k", 1, 100))
    return model_selection.cross_val_score(model, inputs[:400], labels[:400], cv=3).mean()


study = optuna.create_study(direction="maximize", sampler=Sampler(seed=0))
study.optimize(objective, n_trials=25)
print(f"accuracy {study.best_value:.3f} with {study.best_params}")
