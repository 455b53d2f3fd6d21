import pickle
from pathlib import Path

import pytest

import evoarch

SPACE = {"x": evoarch.Float(-1, 1), "depth": [1, 2, 3]}


def test_ask_and_tell_give_the_rows_of_search(search):
    optimizer = evoarch.Optimizer(SPACE, direction="minimize", budget={"evaluations": 12})
    for trial in optimizer:
        optimizer.tell(trial, trial.design["x"] ** 2)
    expected = search(
        lambda design: design["x"] ** 2, SPACE, direction="minimize", budget={"evaluations": 12}
    )
    assert optimizer.result.history.drop("cost").equals(expected.history.drop("cost"))


def test_trials_are_told_in_any_order_once_and_survive_a_restart():
    with evoarch.Optimizer(SPACE, direction="minimize", key="loss", output="o") as optimizer:
        first, second, third = (optimizer.ask() for _ in range(3))
        optimizer.tell(third, {"loss": 0.5, "epochs": 3}, cost=60)
        optimizer.tell(first, RuntimeError("out of memory"), cost=1)
        with pytest.raises(evoarch.UserError, match="told already"):
            optimizer.tell(third, 1)
        with pytest.raises(evoarch.UserError, match="but not 'loss'"):
            optimizer.tell(second, {"los": 1})
        with pytest.raises(evoarch.UserError, match="in use"):
            evoarch.Optimizer(SPACE, direction="minimize", key="loss", output="o")
    assert evoarch.load("o", "history").select("id", "objective", "cost", "epochs").rows() == [
        (3, 0.5, 60, 3),
        (1, None, 61, None),
    ]
    again = evoarch.Optimizer(SPACE, direction="minimize", key="loss", output="o")
    assert again.ask() == second and again.ask().id == 4
    assert again.result.best == third.design


def test_foreign_and_edited_trials_are_rejected():
    one, other = (evoarch.Optimizer(SPACE, direction="minimize") for _ in range(2))
    local_trial, foreign_trial = one.ask(), other.ask()
    with pytest.raises(evoarch.UserError, match="another optimizer's"):
        one.tell(foreign_trial, 1)
    foreign_trial.design["x"] = 0.0
    with pytest.raises(evoarch.UserError, match=r"edited \(x was"):
        other.tell(foreign_trial, 1)
    with pytest.raises(KeyboardInterrupt):
        one.tell(local_trial, KeyboardInterrupt())
    local_trial.design.pop("depth")
    one.tell(pickle.loads(pickle.dumps(local_trial)), 1)
    assert one.result.objective == 1 and other.result.history.is_empty()


def test_output_false_stores_nothing():
    with evoarch.Optimizer(SPACE, direction="minimize", output=False) as optimizer:
        optimizer.tell(optimizer.ask(), 1)
    assert optimizer.result.objective == 1 and not list(Path().iterdir())
