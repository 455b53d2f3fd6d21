"""The section that compares methods across problems by their mean ranks, after Demšar (2006)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl

from evoarch.analysis.plots.style import FIGURE_WIDTH
from evoarch.analysis.scores import format_number
from evoarch.arrays import Floats
from evoarch.report import statistics
from evoarch.report.panels import MAX_PLOTTED_GROUPS, Measure, Panel
from evoarch.report.sections import Figure, Section, Table
from evoarch.report.styles import GROUP_AXIS_ID, LineStyles, assign_line_styles

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

TEXT = (
    "On each problem the groups are ranked by their mean, from 1 for the best. Only groups that "
    "ran on every problem take part. The tests treat the problems as independent samples."
)
FIGURE_CAPTION = (
    "Mean ranks. A bar joins groups that Nemenyi's test cannot tell apart at 5%: they "
    "differ by less than the critical difference (CD)."
)
CLIQUE_SPACING = 0.45


class Ranking(NamedTuple):
    """The groups' means and ranks on one measure, each shaped `(problems, groups)`."""

    measure_name: str
    labels: Sequence[str]
    means: Floats
    ranks: Floats


def build_section(panels: Sequence[Panel]) -> Section | None:
    panels = [panel for panel in panels if panel.is_search]
    if len(panels) < 2:
        return None
    labels = [label for label in panels[0].groups if all(label in x.groups for x in panels)]
    if len(labels) < 2:
        return None
    rankings = {"objective": _rank_groups(list(map(_get_noise_free_measure, panels)), labels)}
    held_out = [x for panel in panels for x in panel.measures if x.kind == "held out"]
    if len(held_out) == len(panels):
        rankings["held_out"] = _rank_groups(held_out, labels)
    items: list[Table | Figure] = [
        _build_table(f"problems_{kind}", ranking, panels) for kind, ranking in rankings.items()
    ]

    def draw_diagrams(figure: "matplotlib.figure.Figure") -> None:
        styles = assign_line_styles(panels)
        for index, ranking in enumerate(rankings.values(), 1):
            _plot_ranking(figure.add_subplot(len(rankings), 1, index), ranking, styles)

    if len(labels) <= MAX_PLOTTED_GROUPS:
        size = (FIGURE_WIDTH, len(rankings) * (1.2 + 0.17 * len(labels)))
        items.append(Figure("critical_difference", FIGURE_CAPTION, draw_diagrams, size))
    return Section("Across problems", TEXT, items)


def _get_noise_free_measure(panel: Panel) -> Measure:
    """Return the true mean if it is known, or else the observed value."""
    return next((x for x in panel.measures if x.kind == "true"), panel.measures[0])


def _rank_groups(measures: Sequence[Measure], labels: Sequence[str]) -> Ranking:
    from scipy.stats import rankdata

    means = np.array([[measure.values[label].mean() for label in labels] for measure in measures])
    losses = -means * np.array([[measure.sign] for measure in measures])
    names = [measure.name for measure in measures]
    joint_name = " or ".join(dict.fromkeys(name for name in names if f"true {name}" not in names))
    return Ranking(joint_name, labels, means, rankdata(losses, axis=1))


def _build_table(name: str, ranking: Ranking, panels: Sequence[Panel]) -> Table:
    mean_ranks = ranking.ranks.mean(axis=0)
    order = np.argsort(mean_ranks, kind="stable")
    values = np.vstack([ranking.means, mean_ranks])[:, order]
    ranks = np.vstack([ranking.ranks, mean_ranks])[:, order]
    row_titles = pl.Series("problems", [*(panel.title for panel in panels), "mean rank"])
    columns = [ranking.labels[index] for index in order]
    texts = [[format_number(x) if np.isfinite(x) else "" for x in row] for row in values[:-1]]
    texts.append([f"{rank:.2f}" for rank in values[-1]])
    cells = pl.DataFrame(texts, columns, orient="row").insert_column(0, row_titles)
    numbers = pl.DataFrame(values, columns, orient="row").insert_column(0, row_titles)
    best_cells = np.argwhere(ranks == ranks.min(axis=1, keepdims=True))
    bold = {(int(row), columns[column]) for row, column in best_cells}
    caption = f"The mean {ranking.measure_name} on each problem."
    return Table(name, caption, cells, numbers=numbers, bold=bold)


def _find_cliques(sorted_ranks: Floats, critical_difference: float) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal range with no significant difference."""
    ends = sorted_ranks.searchsorted(sorted_ranks + critical_difference, "right") - 1
    return [
        (start, end)
        for start, end in enumerate(ends.tolist())
        if end > start and (start == 0 or end > ends[start - 1])
    ]


def _plot_ranking(axes: "Axes", ranking: Ranking, styles: LineStyles) -> None:
    problem_count, group_count = ranking.ranks.shape
    mean_ranks = ranking.ranks.mean(axis=0)
    order = np.argsort(mean_ranks, kind="stable")
    ranks, labels = mean_ranks[order], [ranking.labels[index] for index in order]
    for row, (rank, label) in enumerate(zip(ranks, labels, strict=True)):
        color = styles[label]["color"] if label in styles else "black"
        axes.plot([rank, rank], [row, group_count - 0.4], color=color, linewidth=0.7)
        axes.plot(rank, row, "o", color=color, markersize=5)
        axes.annotate(
            f"{rank:.2f}",
            (rank, row),
            (6, 0),
            textcoords="offset points",
            va="center",
            size="small",
        )
    critical_difference = statistics.compute_critical_difference(group_count, problem_count)
    cliques = _find_cliques(ranks, critical_difference)
    for index, (first, last) in enumerate(cliques):
        y, span = group_count + CLIQUE_SPACING * index, [ranks[first] - 0.03, ranks[last] + 0.03]
        axes.plot(span, [y, y], color="black", linewidth=2.2, solid_capstyle="butt")
    axes.set_yticks(range(group_count), labels)
    axes.set_gid(GROUP_AXIS_ID)
    axes.set(xlim=(0.8, group_count + 0.5), xticks=range(1, group_count + 1))
    axes.set_ylim(group_count + CLIQUE_SPACING * len(cliques), -0.7)
    axes.set_xlabel(f"mean rank by {ranking.measure_name}")
    p_value = statistics.run_friedman_test(ranking.ranks)
    axes.set_title(
        f"{problem_count} problems, CD {critical_difference:.2f}, Friedman's p {p_value:.2g}"
    )
    axes.grid(axis="x", visible=False)
