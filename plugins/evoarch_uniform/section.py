"""The runtime table and figure: measured means beside the bounds and the exact values."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evoarch import Figure, Group, Section, Table
from evoarch.arrays import one_thread
from evoarch.report import half_interval, labels, legend, line_style, plain_log_ticks
from evoarch_uniform.bounds import Bounds, get_applicable_bounds, is_exact_one_plus_one
from evoarch_uniform.chain import Exact, compute_relative_cost, expected_runtime
from evoarch_uniform.network import Network
from evoarch_uniform.problem import BLOCKS, GENERATIONS_PER_SECTOR

if TYPE_CHECKING:
    import matplotlib.figure

MAX_RELATIVE_COST = 0.125
"""A report solves chains up to this fraction of the limit: local n = 100, and global n = 20."""

MAX_DRAWN_SECTORS = 100


class RuntimeSummary(NamedTuple):
    n: int
    runs: int
    solved: int
    mean: float
    """A lower bound, unless every run was solved."""

    interval: float
    phase1: float
    bounds: Bounds | None
    exact: Exact | None


def build_runtime_section(groups: Sequence[Group]) -> Section | None:
    import polars as pl

    groups = [g for g in groups if g.settings["problem"] == "uniform" and "generations" in g.runs]
    if not groups:
        return None
    groups.sort(key=lambda group: group.settings["problem.n"])
    with one_thread(), ThreadPoolExecutor(2) as pool:
        points = list(pool.map(_summarize_group, groups))
    series = defaultdict(list)
    for label, point in zip(labels(list(map(_get_series_settings, groups))), points, strict=True):
        series[label].append(point)
    rows = [_build_row(label, point) for label, points in series.items() for point in points]
    caption = "Generations to the optimum: mean ± half the 95% confidence interval."
    items: list[Table | Figure] = [
        Table("uniform_runtime", caption, pl.DataFrame(rows), printed=True)
    ]
    if any(len(points) > 1 for points in series.values()):
        caption = (
            "Means with 95% confidence intervals and least-squares lines; rings are exact values, "
            "and ▲ marks a lower bound. Right: per sector, between the proven bounds (dotted)."
        )
        items.insert(
            0, Figure("uniform_runtime", caption, functools.partial(_draw_runtimes, series))
        )
    if groups[0].settings["problem.n"] <= MAX_DRAWN_SECTORS:
        items.append(_build_network_figure(groups[0]))
    text = "A bound is shown only where its theorem's conditions hold."
    return Section("Runtime on UNIFORM", text, items)


def _get_series_settings(group: Group) -> dict[str, Any]:
    """Return the settings without n and those that follow from it, which a series shares."""
    n = group.settings["problem.n"]
    implied = {
        "problem.n": n,
        "problem.s": n // 4,
        "budget.generations": GENERATIONS_PER_SECTOR * n,
    }
    return {key: value for key, value in group.settings.items() if implied.get(key, ...) != value}


def _summarize_group(group: Group) -> RuntimeSummary:
    generations = group.runs["generations"].to_numpy()
    return RuntimeSummary(
        group.settings["problem.n"],
        len(generations),
        int((group.runs["stop_reason"] == "optimum").sum()),
        generations.mean(),
        half_interval(generations),
        group.runs["phase1"].to_numpy().mean(),
        get_applicable_bounds(group.settings),
        _compute_exact_runtime(group),
    )


def _compute_exact_runtime(group: Group) -> Exact | None:
    settings = group.settings
    mutation: Any = group.part("mutation") if is_exact_one_plus_one(settings) else None
    n, s = settings["problem.n"], settings["problem.s"]
    if (
        not hasattr(mutation, "moves")
        or compute_relative_cost(n, s, mutation.moves()) > MAX_RELATIVE_COST
    ):
        return None
    return expected_runtime(n, mutation, s, settings["algorithm.strict"])


def _build_row(label: str, point: RuntimeSummary) -> dict[str, Any]:
    all_solved, exact, bounds = point.solved == point.runs, point.exact, point.bounds
    interval = f" ± {point.interval:.2f}" if point.runs > 1 else ""
    return {
        "setting": label,
        "n": point.n,
        "solved": f"{point.solved:,}/{point.runs:,}",
        "generations": f"{point.mean:.2f}{interval}" if all_solved else f"≥ {point.mean:.2f}",
        "phase 1": f"{point.phase1:.2f}" if all_solved else f"≥ {point.phase1:.2f}",
        "exact": f"{exact.generations:.4f}" if exact else "",
        "its error": f"{exact.error:.0e}" if exact else "",
        "bounds": f"{bounds.lower:g} to {bounds.upper:g}" if bounds else "",
    }


def _draw_runtimes(
    series: dict[str, list[RuntimeSummary]], figure: "matplotlib.figure.Figure"
) -> None:
    total, relative = figure.subplots(1, 2)
    for index, (label, points) in enumerate(series.items()):
        colour = line_style(index)["color"]
        solved = [point for point in points if point.solved == point.runs]
        if len({point.n for point in solved}) > 1:
            sizes = np.array([point.n for point in solved])
            slope, offset = np.polyfit(sizes, [point.mean for point in solved], 1)
            total.plot(sizes, slope * sizes + offset, **line_style(index))
            label = f"{label}: slope {slope:.2f}"
        marker = line_style(index, marker=True) | {"linestyle": "none", "markersize": 3}
        for axes, power in ((total, 0), (relative, 1)):
            rows = [(p.n, p.mean / p.n**power, p.interval / p.n**power) for p in solved]
            axes.errorbar(*np.reshape(rows, (-1, 3)).T, label=label, **marker)
            for point in points:
                if point.solved < point.runs:
                    axes.plot(point.n, point.mean / point.n**power, "^", color=colour)
                if point.exact:
                    value = point.exact.generations / point.n**power
                    axes.plot(
                        point.n, value, "o", color=colour, fillstyle="none", markersize=7, mew=0.6
                    )
        if bounded := [(p.n, *np.divide(p.bounds[:2], p.n)) for p in points if p.bounds]:
            relative.plot(
                [row[0] for row in bounded], [row[1:] for row in bounded], ":", color=colour
            )
    total.set(xlabel="n (sectors)", ylabel="generations")
    relative.set(xlabel="n (sectors)", ylabel="generations ÷ n", yscale="log")
    plain_log_ticks(relative.yaxis)
    legend(figure)


def _build_network_figure(group: Group) -> Figure:
    n, triple = group.settings["problem.n"], group.runs.select(BLOCKS).row(0)

    def draw_network(figure: "matplotlib.figure.Figure") -> None:
        Network(n, triple).draw(*figure.subplots(1, 2))
        legend(figure)

    caption = f"The task for n = {n}, and the first run's final network, (nA, nB, nC) = {triple}."
    return Figure("uniform_network", caption, draw_network)
