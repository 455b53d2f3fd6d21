"""The files of the report of one search. `test_browser.py` tests its page in a browser."""

import json
import re
from pathlib import Path

import polars as pl
import pytest

import evoarch
from evoarch.report import single_search

SPACE = {"x": evoarch.Float(0, 1)}
SETTINGS = {"direction": "minimize", "algorithm": "random_search"}
PLUGIN = """
import evoarch

@evoarch.hookimpl
def evoarch_register_report_sections():
    return {"sizes": lambda groups: evoarch.Section("Model sizes", str(groups[0].directories[0]))}
"""


def read_headings():
    return re.findall(r"<h2[^>]*>(.*?)</h2>", Path("out/report/index.html").read_text())


def train_model(design):
    if design["x"] > 0.8:
        raise MemoryError(f"{design['x']} GB")
    return design["x"]


def test_page_starts_with_the_best_design_and_has_no_comparison_statistics(search, cli):
    result = search(train_model, SPACE, budget={"evaluations": 30}, output="out", **SETTINGS)
    Path("sizes.py").write_text(PLUGIN)
    process = cli("report", "out", "--plugin", "sizes.py")
    assert process.stderr == "" and str(result) in process.stdout
    assert read_headings() == [
        *("Best design", "Model sizes", "Trials", "Parallel coordinates", "History", "Genes"),
        *("Failures", "Timeline", "Settings"),
    ]
    failures = pl.read_csv("out/report/tables/failures.csv").select("cause", "trials").rows()
    assert failures == [("MemoryError: N GB", result.history["error"].count())]
    assert pl.read_csv("out/report/tables/importances.csv")["gene"][0] == "x"
    trials = pl.read_csv("out/report/tables/trials.csv")
    assert trials["score"].equals(result.history["objective"].sort(nulls_last=True))
    figures = {file.stem for file in Path("out/report/figures").glob("*.pdf")}
    assert figures == {"parallel_coordinates", "history", "importances", "genes", "timeline"}


def test_genes_and_metrics_may_have_any_name(search, cli):
    metrics = {"score": 1, "state": "good", "seconds": 3, "trial": 2}
    space = {"*": [1, 2], "^a.*$": ["=b", "学"], "score": [3]}
    search(lambda _: metrics, space, budget={"evaluations": 4}, output="out", **SETTINGS)
    assert cli("report", "out").stderr == ""
    header, first_row, *_ = Path("out/report/tables/trials.csv").read_text("utf-8").splitlines()
    cells = dict(zip(header.split(","), first_row.split(","), strict=True))
    expected = {"trial": "1", "trial_": "2", "score_": "3", "state_metric": "good"}
    assert expected.items() <= cells.items() and cells["^a.*$"] in ("'=b", "学")


def test_unfinished_search_without_a_result_lists_its_trials(cli):
    optimizer = evoarch.Optimizer(SPACE, output="out", **SETTINGS)
    optimizer.ask()
    assert "failed" not in cli("report", "out").stderr
    assert pl.read_csv("out/report/tables/trials.csv")["state"].to_list() == ["running"]
    assert read_headings() == ["Best design", "Trials", "Settings"]


@pytest.mark.parametrize("history", ["all", "none"])
def test_long_benchmark_run_is_sampled_but_keeps_its_best(search, cli, monkeypatch, history):
    monkeypatch.setattr(single_search, "MAX_TRIALS", 10)
    monkeypatch.setattr(single_search, "MIN_BEST_TRIALS", 3)
    monkeypatch.setattr(single_search.SingleSearch, "_build_figures", lambda *names: [])
    settings = {"algorithm": "random_search", "budget": {"evaluations": 50}, "history": history}
    result = search(problem="onemax", output="out", **settings)
    assert cli("report", "out").stderr == ""
    page = Path("out/report/index.html").read_text()
    genotypes = json.loads(re.search(r'id="explorer-data">(.*?)</script>', page)[1])["genotypes"]
    assert f"{result.best_run['best']}</pre>" in page
    if history == "all":
        assert result.best_run["best"] in genotypes and 7 <= len(genotypes) <= 10
        assert "the best 3 of 50 trials" in page
