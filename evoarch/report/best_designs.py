"""The section with the best design on each problem, and its diagram."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from evoarch.analysis.plots.style import FIGURE_WIDTH
from evoarch.analysis.scores import format_number
from evoarch.report import structure
from evoarch.report.layout import MAX_PLOTS_PER_FIGURE, count_grid_rows, create_grid
from evoarch.report.panels import Panel, build_row
from evoarch.report.sections import Figure, Section, Table
from evoarch.spaces.space import Space

if TYPE_CHECKING:
    import matplotlib.figure


class BestDesign(NamedTuple):
    panel: Panel
    group_label: str
    score_text: str
    genotype: str


def build_section(panels: Sequence[Panel]) -> Section | None:
    rows = [
        build_row(panels, panel, group=label, objective=score_text, design=genotype)
        for panel, label, score_text, genotype in _find_best_designs(panels)
    ]
    if not rows:
        return None
    table = Table("best", "The best of all runs.", pl.DataFrame(rows))
    return Section("The best found", "", [table, *build_figures(panels)])


def build_figures(panels: Sequence[Panel]) -> list[Figure]:
    """Build a figure of the designs that their space draws, and one for each nested design."""
    drawable: list[tuple[Space, BestDesign]] = []
    diagrams: list[Figure] = []
    for best in _find_best_designs(panels):
        space = best.panel.first.space()
        if space and type(space).draw is not Space.draw and len(drawable) < MAX_PLOTS_PER_FIGURE:
            drawable.append((space, best))
        elif len(diagrams) < MAX_PLOTS_PER_FIGURE and (rows := structure.build_rows(best.genotype)):
            caption = f"{best.panel.title}: the best design, with {best.score_text}."
            size = (FIGURE_WIDTH, 0.2 + structure.LINE_INCHES * sum(row.height for row in rows))
            draw_diagram = functools.partial(structure.draw_rows, rows)
            diagrams.append(Figure("best_design", caption, draw_diagram, size))
    if not drawable:
        return diagrams

    def draw_architectures(figure: "matplotlib.figure.Figure") -> None:
        for axes, (space, best) in zip(create_grid(figure, len(drawable)), drawable, strict=True):
            space.draw(space.parse([best.genotype])[0], axes)
            axes.set_title(f"{best.panel.wrapped_title}\nobserved {best.score_text}")

    size = (FIGURE_WIDTH, 2.7 * count_grid_rows(len(drawable)))
    return [Figure("best", "The best architecture.", draw_architectures, size), *diagrams]


def _find_best_designs(panels: Sequence[Panel]) -> list[BestDesign]:
    designs = []
    for panel in (x for x in panels if x.is_search and not x.first.about.runtimes):
        objective = panel.first.objectives[0]
        best_runs = {
            label: group.runs.row(index, named=True)
            for label, group in panel.groups.items()
            if (index := (group.runs["objective"] * objective.sign).arg_max()) is not None
        }
        if not best_runs:
            continue
        label, run = max(best_runs.items(), key=lambda item: objective.sign * item[1]["objective"])
        tie_count = sum(other["objective"] == run["objective"] for other in best_runs.values())
        if tie_count > 1:
            label = f"{tie_count} of {len(best_runs)}"
        score_text = f"{objective.name} {format_number(run['objective'])}"
        designs.append(BestDesign(panel, label, score_text, run["best"]))
    return designs
