from pathlib import Path

import pytest

import evoarch
from evoarch.report.builder import build_report

NAMES = ["cost", "error", "run", "objective", "seed", "design", "cost_metric", "^a.*$", "*"]


@pytest.mark.parametrize("name", NAMES)
def test_an_objective_never_takes_a_column_of_the_results(search, name):
    result = search(
        lambda design: {"a": design["x"], name: 100 - design["x"]},
        {"x": range(3)},
        key=["a", name],
        direction=["minimize"] * 2,
        budget={"evaluations": 3},
        output="o",
    )
    front = result.front
    assert front["objective"].to_list() == [0, 1, 2]
    assert front[f"{name}_metric"].to_list() == [100, 99, 98]
    assert set(front["run"]) == {0} and front["cost"].max() < 50 and not front["error"].count()
    assert result.hypervolumes() == [1] and "3 designs" in str(result)
    settings = {"key": ["a", name], "direction": ["minimize"] * 2, "budget": {"evaluations": 1}}
    seeded = search(lambda design: (9, 9), {"x": range(4)}, known="o", **settings)
    known = seeded.known.select("objective", f"{name}_metric").sort("objective").rows()
    assert known == [(0, 100), (1, 99), (2, 98)]


def test_a_table_s_columns_keep_their_values_through_to_the_report(search):
    Path("t.csv").write_text("x,acc,time,cost,error,run\n1,0.5,10,7,0.5,3\n2,0.75,20,9,0.25,4\n")
    problem = {"name": "table", "path": "t.csv", "genes": "x", "cost": "time", "held_out": "run"}
    problem |= {"objective": ["acc", "cost"], "direction": ["maximize", "minimize"]}
    result = search(problem=problem | {"metrics": "error"}, budget={"evaluations": 2}, output="o")
    columns = ("run", "cost", "cost_metric", "error_metric", "run_metric")
    assert evoarch.load("o").select(columns).row(0) == (0, 30, 9, 0.25, 4)
    assert "failed" not in str(result) and "failed" not in build_report([Path("o")]).read_text()
    rows = Path("o/report/tables/pareto_front_1.csv").read_text().splitlines()
    assert [row.split(",")[1:3] for row in rows[1:]] == [["0.75", "9.0"], ["0.5", "7.0"]]
