"""The figures and the notebook HTML of a result."""

import dataclasses
import io

import numpy as np
import polars as pl
import pytest

import evoarch
from evoarch import Float, Int, OneOf, UserError

SPACE = {
    "rate": Float(0.1, 0.5, log=True),
    "width": Int(1, 1000),
    "head": OneOf({"a.b": {"scale": Float(1, 4, log=True)}, "c": {}}),
    "kind": ["$\\z$", "<b>", "a"],
}


def build_settings(evaluations):
    budget = {"evaluations": evaluations}
    return {"direction": "minimize", "budget": budget, "algorithm": "random_search"}


def train_model(design, context):
    for step in range(1, 6):
        yield (1e6 if context.id == 5 else design["rate"]) + 1 / step


def get_lines(axes):
    return {line.get_label(): line for line in axes.lines}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    output = tmp_path_factory.mktemp("search")
    return evoarch.search(train_model, SPACE, output=output, quiet=True, **build_settings(22))


@pytest.mark.parametrize("is_stored", [False, True])
def test_gene_plots_use_the_declared_scale_and_stopped_trials(result, is_stored):
    figure = (evoarch.result(result.folder) if is_stored else result).plot_genes()
    axes = {axes.get_xlabel(): axes for axes in figure.axes}
    assert {name for name in axes if axes[name].get_xscale() == "log"} == {"rate", "head.scale"}
    assert [label.get_text() for label in axes["kind"].get_xticklabels()] == SPACE["kind"]
    lines, stopped = get_lines(axes["rate"]), result.trials.filter(state="stopped")
    assert len(stopped) > 10
    assert sorted(lines["stopped"].get_xdata()) == sorted(stopped.filter(pl.col("id") != 5)["rate"])
    assert lines["best"].get_xydata().tolist() == [[result.best["rate"], result.objective]]
    figure.savefig(io.BytesIO())  # raises if `$\z$` is typeset


@pytest.mark.parametrize(("direction", "marker"), [("minimize", "^"), ("maximize", "v")])
def test_clipped_points_have_their_own_marker(search, direction, marker):
    sign = 1 if direction == "minimize" else -1
    losses = iter([3, 1e9, 2, 4, np.inf, 1, 2.5, 3.5, 1.5, 2.2])
    settings = build_settings(10) | {"direction": direction}
    (axes,) = search(lambda _: sign * next(losses), SPACE, **settings).plot_history().axes
    lines = get_lines(axes)
    clipped = lines["complete, off the scale"]
    assert clipped.get_marker() == marker and list(clipped.get_xdata()) == [2, 5]
    assert all(4 < sign * value < 5 for value in clipped.get_ydata())
    assert list(sign * lines["complete"].get_ydata()) == [3, 2, 4, 1, 2.5, 3.5, 1.5, 2.2]
    assert list(sign * lines["best so far"].get_ydata()) == [3, 2, 1, 1]


def test_each_plot_shows_the_trials(result):
    (axes,) = result.plot_parallel_coordinates().axes
    assert len(axes.collections[0].get_segments()) == 22
    (axes,) = result.plot_learning_curves().axes
    assert list(get_lines(axes)["best"].get_xdata()) == [1, 2, 3, 4, 5]
    (axes,) = result.plot_timeline().axes
    assert sum(len(bars.get_paths()) for bars in axes.collections) == 22
    (axes,) = result.plot_importances().axes
    assert axes.get_yticklabels()[0].get_text() == "rate"


def test_front_plot_shows_the_requested_run(search):
    settings = build_settings(8) | {"direction": ["minimize"] * 2, "key": ["a", "b"], "repeats": 2}
    result = search(lambda design: (design["rate"], design["width"]), SPACE, **settings)
    for run in (0, 1):
        line = get_lines(result.plot_front(run).axes[0])["Pareto front"]
        assert list(line.get_ydata()) == result.front.filter(run=run)["objective"].to_list()
    with pytest.raises(UserError, match="run must be from 0 to 1, not 2"):
        result.plot_front(2)
    with pytest.raises(UserError, match="no learning curves"):
        result.plot_learning_curves()


def test_html_has_the_best_trials_and_their_lineage(result):
    history = result.history.with_columns(parent_id=pl.lit(7777), lineage_steps=pl.lit(8888))
    times = result.times.with_columns(pl.col("state").replace("stopped", "paused"))
    html = dataclasses.replace(result, history=history, times=times)._repr_html_()
    assert ">paused<" in html
    for text in ("Best trials (10 of 22)", "<th>parent_id</th>", ">7777<", ">8888<", "&lt;b&gt;"):
        assert text in html
    assert f"Metrics of trial {result.best_run['id']}" in html and "<b>" not in html


def test_html_explains_a_missing_result(search):
    result = search(
        lambda _: {"score": 1, "size": 2}, SPACE, limits={"size": 1}, **build_settings(2)
    )
    assert "2 broke a limit" in (html := result._repr_html_()) and "at most 1" in html
