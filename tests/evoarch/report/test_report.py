import re
import shutil
from pathlib import Path

import polars as pl
import pytest

from evoarch.report import labels
from evoarch.report.groups import load_groups

SMALL_SEARCH = {"algorithm": "random_search", "budget": {"evaluations": 20}, "repeats": 3}


def test_groups_merge_seeds_but_count_a_run_once_and_keep_budgets_apart(search):
    search(**SMALL_SEARCH, output="r/a")
    search(**SMALL_SEARCH | {"repeats": 4}, workers=2, output="r/b")
    search(**SMALL_SEARCH, seed=1, output="r/c")
    search(**SMALL_SEARCH | {"budget": {"evaluations": 21}}, output="r/d")
    groups, warnings = load_groups([Path("r"), Path("r/a")])
    assert [(group.label, len(group.runs)) for group in groups] == [
        ("budget.evaluations=20", 7),
        ("budget.evaluations=21", 3),
    ]
    best = groups[0].history().group_by("run").agg(pl.col("objective").max()).sort("run")
    assert best.equals(groups[0].runs.select("run", "objective")) and not warnings


def test_different_data_never_merge(search):
    for name in "ab":
        Path("t.csv").write_text(f"x,y\n1,{ord(name)}.{ord(name) ** (1 + (name == 'b'))}\n")
        table = {
            "name": "table",
            "path": "t.csv",
            "genes": "x",
            "objective": "y",
            "direction": "maximize",
        }
        search(**SMALL_SEARCH, problem=table, output=f"r/{name}")
    assert [group.label[:5] for group in load_groups([Path("r")])[0]] == ["data="] * 2


def test_labels_omit_keys_that_other_keys_determine():
    settings = [
        {"algorithm": "a", "algorithm.size": 5, "cache": True},
        {"algorithm": "a", "algorithm.size": 5, "cache": False},
        {"algorithm": "b", "cache": True},
    ]
    assert labels(settings) == ["a", "a, cache=false", "b"]
    assert labels(settings[:2]) == ["cache=true", "cache=false"]


def test_report_has_every_table_and_figure_in_every_format(cli, search, full_data):
    results = {
        a: search(algorithm=a, repeats=40, output=f"r/{a}")
        for a in ("random_search", "regularized_evolution")
    }
    stdout = cli("report", "r", "--baseline", "random_search", "--target", "91").stdout
    assert "91.33 ± 0.26" in stdout and "Protocol: " in stdout
    page = Path("r/report/index.html").read_text()
    assert not re.search(r'src="(?!data:)|https?:|<script|<link|partial\)', page)
    tables = ["final_scores", "nasbench201_published", "time_to_target", "tests", "best"]
    tables += ["regret", "budgets"]
    expected = {f"tables/{name}.{kind}" for name in tables for kind in ("csv", "md", "tex")}
    expected |= {
        f"figures/{name}.{kind}"
        for name in ("regret", "best_so_far", "time_to_target", "best")
        for kind in ("pdf", "png")
    }
    assert set(re.findall(r'href="([^#"]+)"', page)) == expected
    assert all(Path("r/report", name).stat().st_size for name in expected)

    def compute_running_time(result):
        hits = (
            result.history.filter(pl.col("objective") >= 91)
            .group_by("run")
            .agg(hit=pl.col("cost").min())
        )
        return result.runs.join(hits, "run", "left").select(
            pl.coalesce("hit", "cost").sum()
        ).item() / len(hits)

    timing = pl.read_csv("r/report/tables/time_to_target.csv").filter(group="regularized_evolution")
    slow, fast = map(compute_running_time, results.values())
    assert timing["speed-up"][0] == pytest.approx(slow / fast)
    assert timing["95% low"][0] < slow / fast < timing["95% high"][0]
    means = pl.read_csv("r/report/tables/final_scores.csv")["valid_acc (%) mean"]
    assert means.to_list() == pytest.approx(
        [result.runs["objective"].mean() for result in results.values()]
    )


def test_published_scores_appear_only_for_the_published_settings(cli, search):
    search(**SMALL_SEARCH, output="r")
    assert "published" not in cli("report", "r").stdout


def test_multi_objective_report_has_fronts_and_hypervolumes(cli, search):
    result = search(**SMALL_SEARCH, problem={"objective": ["valid_acc", "params"]}, output="r")
    assert (
        "hypervolume" in cli("report", "r").stdout
        and Path("r/report/figures/pareto_fronts.png").exists()
    )
    mean = pl.read_csv("r/report/tables/final_scores.csv")["hypervolume mean"][0]
    assert mean == pytest.approx(sum(result.hypervolumes()) / 3)


def test_unfinished_or_damaged_job_gives_a_partial_report(cli, search, get_cli_error):
    for name, seed in (("finished", 0), ("damaged", 1), ("unfinished", 2)):
        search(**SMALL_SEARCH, seed=seed, output=f"r/{name}")
    Path("r/damaged/runs.parquet").write_bytes(b"PAR1")
    manifest = Path("r/unfinished/job.json")
    manifest.write_text(manifest.read_text().replace('"finished": true', '"finished": false'))
    Path("r/unfinished/runs.parquet").unlink()
    process = cli("report", "r")
    assert "damaged" in process.stderr and "0 of its 3 runs" in process.stderr
    assert "This report is partial" in Path("r/report/index.html").read_text()
    shutil.rmtree("r/finished")
    assert "No run has finished" in get_cli_error("report", "r")


def test_failing_plugin_section_does_not_affect_other_sections(cli, search):
    Path("sections.py").write_text(
        "import evoarch\n@evoarch.hookimpl\ndef evoarch_register_report_sections():\n"
        "    return {'a': lambda groups: "
        "evoarch.Section('Mine', f'{len(groups[0].runs)} runs seen'),"
        "'b': lambda groups: 1 / 0}"
    )
    search(**SMALL_SEARCH, history="none", output="r")
    assert (
        "The section b of sections.py failed"
        in cli("report", "r", "--plugin", "sections.py").stderr
    )
    assert "3 runs seen" in Path("r/report/index.html").read_text()
