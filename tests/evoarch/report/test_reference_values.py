"""Regrets, ranks and tests, against a computation in plain Python from the reference tables."""

import shutil
from pathlib import Path
from statistics import fmean

import nas_bench_graph
import numpy as np
import polars as pl
import pytest
from scipy import stats

import evoarch
from evoarch.report import statistics

METHODS = ("random_search", "regularized_evolution", "local_search")
DATASETS = ("cora", "citeseer", "pubmed")


def compute_official_key(text):
    links, ops = text.split(":")
    return nas_bench_graph.Arch(list(map(int, links)), ops.split(",")).valid_hash()


@pytest.mark.slow
def test_report_across_problems_matches_the_reference_tables(cli, compile_latex):
    arguments = [
        "-m",
        "problem=nasbench_graph",
        f"problem.dataset={','.join(DATASETS)}",
        "output=s",
    ]
    arguments += [f"algorithm={','.join(METHODS)}", "repeats=12", "budget.evaluations=40"]
    process = cli(*arguments, "+report.names.local_search=Climbing & co")
    assert process.returncode == 0 and "Partial" not in process.stderr
    runs, history = evoarch.load("s"), evoarch.load("s", "history")
    regrets, budgets, tests, problems = (
        pl.read_csv(f"s/report/tables/{name}.csv")
        for name in ("regret", "budgets", "tests", "problems_held_out")
    )
    means = []
    for dataset in DATASETS:
        table, title = nas_bench_graph.light_read(dataset), f"NAS-Bench-Graph ({dataset})"
        valid = [record["valid_perf"] for record in table.values()]
        held_out = {}
        for method in METHODS:
            settings = {"problem.dataset": dataset, "algorithm": method}
            chosen = [table[compute_official_key(text)] for text in runs.filter(**settings)["best"]]
            row = regrets.filter(problem=title, group=method).row(0, named=True)
            run_regrets = [100 * (max(valid) - record["valid_perf"]) for record in chosen]
            ranks = [1 + sum(v > r["valid_perf"] + 1e-11 for v in valid) for r in chosen]
            assert (row["regret"], row["rank"]) == pytest.approx(
                (fmean(run_regrets), np.median(ranks))
            )
            early_history = history.filter(pl.col("evaluation") <= 10, **settings).group_by("run")
            expected_gap = (
                100 * max(valid) - early_history.agg(pl.max("objective"))["objective"].mean()
            )
            reported_gap = budgets.filter(problem=title, group=method)["regret at 25% mean"].item()
            assert reported_gap == pytest.approx(expected_gap)
            held_out[method] = [100 * record["perf"] for record in chosen]
        rows = tests.filter(problem=title, on="test_acc").select("first", "second", "p").rows()
        assert len(rows) == 3
        for first, second, p in rows:
            assert p == pytest.approx(stats.mannwhitneyu(held_out[first], held_out[second]).pvalue)
        means.append([fmean(held_out[method]) for method in METHODS])
    mean_ranks = np.mean([[1 + sum(b > a for b in row) for a in row] for row in means], axis=0)
    assert problems.select(METHODS).row(-1) == pytest.approx(mean_ranks)

    tables = Path("s/report/tables")
    assert all("nas-bench-graph 1.4.0" in file.read_text() for file in tables.iterdir())
    assert r"Climbing \& co" in (text := (tables / "regret.tex").read_text())
    assert "Regularized evolution" in text and r"\textbf" in text
    assert Path("s/report/figures/critical_difference.pdf").exists()
    if shutil.which("pdflatex"):
        compile_latex(*tables.glob("*.tex"))


@pytest.mark.slow
def test_true_mean_averages_all_trainings_of_an_architecture(search, full_data, reference_data):
    rows = pl.read_parquet(reference_data / "nasbench201.parquet").filter(dataset="ImageNet16-120")
    problem = {"name": "nasbench201", "dataset": "ImageNet16-120"}
    result = search(problem=problem, algorithm="regularized_evolution", repeats=20)
    space = result.job.problem.space
    keys = pl.Series("key", space.keys(space.parse(rows["arch"].to_list())))
    means = dict(rows.group_by(keys).agg(pl.mean("valid_acc")).rows())
    assert len(means) == 8765
    assert max(means.values()) == pytest.approx(46.73, abs=0.005)
    for run in result.runs.iter_rows(named=True):
        true_mean = means[space.keys(space.parse([run["best"]]))[0]]
        assert run["true_objective"] == pytest.approx(true_mean)
        assert run["true_regret"] == pytest.approx(max(means.values()) - true_mean, abs=1e-9)
        assert run["true_rank"] == 1 + sum(mean > true_mean + 1e-9 for mean in means.values())
    noise_free_history = search(
        problem=problem | {"noise_free": True}, algorithm="random_search"
    ).history
    expected = [
        means[key] for key in space.keys(space.parse(noise_free_history["genotype"].to_list()))
    ]
    assert noise_free_history["objective"].to_list() == pytest.approx(expected)


def test_friedman_and_nemenyi_match_reference_values():
    ranks = stats.rankdata(np.random.default_rng(0).integers(4, size=(9, 5)), axis=1)
    assert statistics.run_friedman_test(ranks) == pytest.approx(
        stats.friedmanchisquare(*ranks.T).pvalue
    )
    # Demšar's example: four classifiers on fourteen data sets.
    assert statistics.compute_critical_difference(4, 14) == pytest.approx(1.25, abs=0.005)


@pytest.mark.slow
def test_axis_option_sets_the_unit_of_tests_and_speed_ups(cli):
    arguments = ["problem=onemax", "problem.n=10,20", "algorithm=one_plus_one,mu_plus_lambda"]
    cli("-m", *arguments, "repeats=30", "report.axis=evaluations", "output=s")
    tests, times = (pl.read_csv(f"s/report/tables/{n}.csv") for n in ("tests", "time_to_target"))
    assert {*tests["on"], *times["unit"]} == {"evaluations"}
    for problem, first in tests.select("problem", "first").rows():
        assert times.filter(problem=problem).sort("ERT")["group"][0] == first
    assert Path("s/report/figures/scaling.pdf").exists()
