"""Known results from every kind of source, and after the space has changed."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch import Float, Int, OneOf, Repeat, UserError

SPACE = {"rate": Float(0, 1), "depth": [1, 2, 3]}
FITTING = [({"rate": 0.25, "depth": 1}, 0.5), ({"rate": 0.5, "depth": 3}, 0.75)]


def load_known(known, space=SPACE, **settings):
    optimizer = evoarch.Optimizer(space, known=known, **{"direction": "maximize"} | settings)
    rows = optimizer.result.known.select("genotype", "objective").sort("objective").rows()
    return [(json.loads(design), value) for design, value in rows]


EXPORTS = {
    "custom": "Results of May\n\nRate;Depth;Score\n0,25;1;0,5\n\n0,5;3;0,75\n",
    "optuna": ",number,value,duration,params_depth,params_rate,state\n"
    "0,0,0.5,0 days 00:00:01,1,0.25,COMPLETE\n1,1,0.9,0 days 00:00:01,2,0.1,PRUNED\n"
    "2,2,0.75,0 days 00:00:01,3,0.5,COMPLETE\n3,3,,,2,0.2,RUNNING\n",
    "scikit-learn": "mean_fit_time,param_net__depth,param_net__rate,params,mean_test_score\n"
    "1,1,0.25,{},0.5\n1,3,0.5,{},0.75\n",
    "ray": "score,training_iteration,done,config/rate,config/depth,logdir\n"
    "0.5,9,False,0.25,1,a\n0.9,1,True,0.1,2,b\n0.75,9,True,0.5,3,c\n",
    "mlflow": "run_id,status,metrics.score,params.depth,params.rate,params.epochs\n"
    "a,FINISHED,0.5,1,0.25,9\nb,FAILED,0.9,2,0.1,9\nc,FINISHED,0.75,3,0.5,9\n",
    "wandb api": """,summary,config,name
0,"{'score': 0.5, 'other': nan}","{'rate': 0.25, 'depth': 1}",a
1,{'score': 0.75},"{'rate': 0.5, 'depth': 3}",b
""",
    "wandb summaries": """,summary,config,name
0,"{'score': {'min': 0.1, 'max': 0.5}}","{'rate': 0.25, 'depth': 1}",a
1,{'score': {'last': 0.75}},"{'rate': 0.5, 'depth': 3}",b
""",
    "wandb summary columns": "depth,rate,score.min,score.max\n1,0.25,0,0.5\n3,0.5,0,0.75\n",
    "curves": "depth,rate,epoch,score\n"
    "1,0.25,1,0.1\n1,0.25,2,0.5\n3,0.5,2,0.75\n3,0.5,1,0.9\n2,0.1,1,0.9\n",
    "wandb": '"Name","State","Runtime","depth","rate","score"\n'
    '"a","finished","9","1","0.25","0.5"\n'
    '"b","crashed","1","2","0.1","0.9"\n"c","finished","9","3","0.5","0.75"\n',
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_only_finished_rows_of_an_export_count(tool):
    Path("export.csv").write_text(EXPORTS[tool])
    assert load_known("export.csv") == FITTING


def test_a_real_study_its_frame_and_its_file(needs):
    optuna = needs("optuna")

    def compute_score(trial):
        rate, _ = trial.suggest_float("rate", 0, 1), trial.suggest_int("depth", 1, 3)
        if trial.number == 2:
            trial.report(9, 1)
            raise optuna.TrialPruned
        return rate + 0.25

    study = optuna.create_study(direction="maximize")
    for design, _ in FITTING:
        study.enqueue_trial(design)
    study.optimize(compute_score, 3)
    study.trials_dataframe().to_csv("study.csv")
    for source in (study, study.trials_dataframe(), "study.csv"):
        assert load_known(source) == FITTING
    with pytest.raises(UserError, match="directions"):
        load_known(study, direction="minimize")


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("names", [["latency", "loss"], ["duration", "loss", "size"]])
def test_a_study_s_objectives_are_matched_by_metric_name(needs, names):
    study = needs("optuna").create_study(directions=["minimize"] * len(names))
    study.set_metric_names(names)
    study.enqueue_trial({"rate": 0.25})
    study.optimize(lambda trial: (100, trial.suggest_float("rate", 0, 1), 7)[: len(names)], 1)
    study.trials_dataframe().to_csv("study.csv")
    space = {"rate": Float(0, 1)}
    for source in (study, study.trials_dataframe(), "study.csv"):
        for keys, expected in ((["loss", names[0]], 0.25), ([names[0]], 100)):
            rows = load_known(source, space, key=keys, direction=["minimize"] * len(keys))
            assert rows == [({"rate": 0.25}, expected)]
        with pytest.raises(UserError, match=r"problem\.key"):
            load_known(source, space, key=["a", "b"], direction=["minimize"] * 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("uses_function", [False, True])
def test_infeasible_trials_of_a_study_do_not_count(needs, uses_function):
    optuna = needs("optuna")

    def compute_score(trial):
        rate, _ = trial.suggest_float("rate", 0, 1), trial.suggest_int("depth", 1, 3)
        if not uses_function:
            trial.set_constraint("max_rate", rate - 0.5)
        return rate + 0.25

    def compute_constraints(trial):
        return np.array([-1e-9, trial.params["rate"] - 0.5])

    options = {"constraints_func": compute_constraints} if uses_function else {}
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(**options))
    for design in [*(design for design, _ in FITTING), {"rate": 0.75, "depth": 2}]:
        study.enqueue_trial(design)
    study.optimize(compute_score, 3)
    study.trials_dataframe().to_csv("study.csv")
    for source in (study, study.trials_dataframe(), "study.csv"):
        assert load_known(source) == FITTING


def test_a_summary_of_the_opposite_direction_is_rejected():
    frame = pl.DataFrame({"rate": [0.25], "depth": [1], "score": [{"min": 0.5}]})
    assert load_known(frame, direction="minimize") == FITTING[:1]
    with pytest.raises(UserError, match="direction=maximize needs"):
        load_known(frame)


def test_only_table_rows_of_the_full_fidelity_count():
    Path("known.csv").write_text("rate,depth,fidelity,score\n0.25,1,9,0.5\n0.5,1,3,0.9\n")
    assert load_known("known.csv", fidelities=[3, 9]) == FITTING[:1]


def test_a_real_grid_search_with_a_negated_loss():
    from sklearn import datasets, model_selection, tree

    grid = {"max_depth": [None, 1, 2]}
    fitted = model_selection.GridSearchCV(
        tree.DecisionTreeRegressor(), grid, scoring="neg_mean_squared_error"
    )
    fitted.fit(*datasets.load_diabetes(return_X_y=True))
    for source, key in ((fitted, "score"), (fitted.cv_results_, "mean_test_score")):
        rows = load_known(source, grid, direction="minimize", key=key)
        assert len(rows) == 3 and rows[0] == (fitted.best_params_, -fitted.best_score_)


def test_several_sources(search):
    earlier = search(
        lambda d: 0.5, SPACE, direction="maximize", first=[FITTING[0][0]], budget={"evaluations": 1}
    )
    frame = pl.DataFrame({"rate": [0.5], "depth": [3], "score": [0.5]})
    assert load_known([earlier, frame, [(FITTING[1][0], 1.0)]]) == FITTING


@pytest.mark.parametrize(
    ("values", "cell", "value"),
    [
        ([None, 5], "", None),
        ([None, 5], "None", None),
        (["scale", 0.1], "0.1", 0.1),
        ([[64], [64, 32]], '"[64, 32]"', [64, 32]),
        ([(64,), (64, 32)], '"(64,)"', [64]),
        (["1", "2"], "2", "2"),
        (bool, "TRUE", True),
        (Repeat(Int(1, 9), 1, 3), '"[4, 2]"', [4, 2]),
    ],
)
def test_cell_formats(values, cell, value):
    Path("known.csv").write_text(f"x,y,score\n{cell},1,0.5\n")
    assert load_known("known.csv", {"x": values, "y": [1, 2]}) == [({"x": value, "y": 1}, 0.5)]


def test_the_trial_table_of_a_search(search):
    space = {
        "o": {"rate": Float(0, 1)},
        "x": Repeat(bool, 1, 3),
        "head": OneOf({"a": {}, "b": {"n": Int(1, 4)}}),
    }
    result = search(
        lambda d: d["o"]["rate"], space, direction="maximize", budget={"evaluations": 12}
    )
    result.trials.write_csv("trials.csv")
    assert load_known("trials.csv", space, key="objective") == load_known(result, space)


@pytest.mark.parametrize(
    ("space", "line"),
    [
        (
            SPACE | {"rate": Float(0, 0.4)},
            "1 count, and 1 only guide the search (1 with another rate)",
        ),
        (SPACE | {"norm": bool}, "0 count, and 2 only guide the search (2 without norm)"),
        ({"rate": Float(0, 1)}, "(2 with a gene depth that is gone)"),
    ],
)
def test_what_no_longer_fits_is_never_the_answer(search, capsys, space, line):
    result = search(
        lambda d: 0, space, known=FITTING, direction="maximize", budget={"evaluations": 5}
    )
    assert line in capsys.readouterr().err
    assert result.objective == (0.5 if line.startswith("1") else 0)


def test_what_no_longer_fits_guides_the_search(search):
    def compute_loss(design):
        return sum(
            (design[name] - best) ** 2 for name, best in zip("abc", (0.1, 0.85, 0.2), strict=True)
        )

    space, settings = dict.fromkeys("abc", Float(0, 1)), {"direction": "minimize"}
    old = search(compute_loss, space, budget={"evaluations": 30}, **settings)
    settings |= {"budget": {"evaluations": 4}, "repeats": 5}
    warm, cold = (
        search(compute_loss, space | {"new": bool}, known=k, **settings) for k in (old, None)
    )
    assert warm.runs["objective"].max() < 0.02 < cold.runs["objective"].mean()


def test_a_result_of_another_fidelity_does_not_count(search):
    def train(design, context):
        return design["rate"] + context.fidelity

    settings = {"direction": "minimize", "budget": {"evaluations": 6}}
    search(train, SPACE, fidelities=[1, 7], output="old", **settings)
    assert search(train, SPACE, fidelities=[7, 20], known="old", **settings).objective >= 20
    assert len(search(train, SPACE, fidelities=[2, 7], known="old", **settings).known) > 1


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("0 days 00:01:30.500000", 90.5),
        ("1.5min", 90),
        ("42.0s", 42),
        ("1h 2m", 3720),
        ("5ms", 0.005),
    ],
)
def test_a_table_s_durations(search, cell, seconds):
    Path("trials.csv").write_text(f"value,duration,depth\n0.7,{cell},1\n")
    roles = {"genes": ["depth"], "objective": "value", "cost": "duration", "direction": "maximize"}
    result = search(
        problem={"name": "table", "path": "trials.csv", **roles}, budget={"evaluations": 1}
    )
    assert result.runs["cost"][0] == seconds
