"""The report's section: what was kept of each layer, and the trade-off against the limit."""

import json
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from evoarch import Figure, Group, Section, Table
from evoarch_torch.subnetwork.limits import SIZE_METRICS, Limit, parse_limits

if TYPE_CHECKING:
    import matplotlib.figure

GENE_NAME = re.compile(r"(?P<layer>.*) \((?:block|(?P<size>\d+) (?P<unit>.*))\)")
MAX_DRAWN_GROUPS = 4
KEPT_COLOR, REMOVED_COLOR, LIMIT_COLOR = "#0072b2", "#dddddd", "#d55e00"


class LayerRow(NamedTuple):
    """One gene of the best design."""

    layer: str
    unit: str
    kept: int
    full: int


def create_subnetwork_section(groups: Sequence[Group]) -> Section | None:
    """Describe the best design of each sub-network search."""
    import polars as pl

    groups = [
        group
        for group in groups
        if group.settings["problem"] == "subnetwork" and group.runs["objective"].count()
    ]
    if not groups:
        return None
    items: list[Table | Figure] = []
    frames = []
    for index, group in enumerate(groups):
        best = group.runs.row(
            (group.runs["objective"] * group.objectives[0].sign).arg_max(), named=True
        )
        rows = _list_layers(json.loads(best["best"]))
        label = group.label if len(groups) > 1 else group.about.title
        frames.append(pl.DataFrame(rows).select(pl.lit(label).alias("search"), pl.all()))
        if index >= MAX_DRAWN_GROUPS:
            continue
        suffix = f"_{index + 1}" if len(groups) > 1 else ""
        macs, params = best["macs_fraction"], best["params_fraction"]
        sizes = f"{macs:.1%} of the MACs, {params:.1%} of the parameters"
        items += [
            Figure(
                f"subnetwork_layers{suffix}",
                f"{label}: what the best design keeps of each layer ({sizes}).",
                partial(_draw_layers, rows),
                (6.5, 0.8 + 0.15 * len(rows)),
            ),
            Figure(
                f"subnetwork_tradeoff{suffix}",
                f"{label}: each evaluated design against its size.",
                partial(_draw_tradeoff, group, best),
            ),
        ]
    items.append(Table("subnetwork_layers", "The best design, by layer.", pl.concat(frames)))
    return Section("Sub-networks", "", items)


def _list_layers(design: dict[str, Any]) -> list[LayerRow]:
    rows = []
    for name, value in design.items():
        if match := GENE_NAME.fullmatch(name):
            unit, full = match["unit"] or "block", int(match["size"] or 1)
            rows.append(LayerRow(match["layer"], unit, int(value), full))
    return rows


def _draw_layers(rows: list[LayerRow], figure: "matplotlib.figure.Figure") -> None:
    axes, positions = figure.add_subplot(), range(len(rows))
    backgrounds = axes.barh(positions, 100, color=REMOVED_COLOR)
    axes.barh(positions, [100 * row.kept / row.full for row in rows], color=KEPT_COLOR)
    labels = [
        f"{row.kept}/{row.full} {row.unit}"
        if row.unit != "block"
        else f"block {'kept' if row.kept else 'removed'}"
        for row in rows
    ]
    axes.bar_label(backgrounds, labels, padding=3, fontsize=6)
    axes.set_yticks(positions, [row.layer for row in rows], fontsize=6, parse_math=False)
    axes.set(xlim=(0, 125), xticks=range(0, 101, 25), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("kept (%)")
    axes.grid(False)


def _draw_tradeoff(group: Group, best: dict[str, Any], figure: "matplotlib.figure.Figure") -> None:
    history = group.history().drop_nulls("objective")
    limits = parse_limits(group.settings.get("problem.limits", {}))
    objective_names = [objective.name.removesuffix("_fraction") for objective in group.objectives]
    metrics = [name for name in SIZE_METRICS if name in limits or name in objective_names]
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        limit: Limit | None = limits.get(metric)
        column = limit.column if limit else f"{metric}_fraction"
        scale, unit = (100, " (% of the full model)") if column != metric else (1, "")
        if column in history:
            sizes, values = scale * history[column], history["objective"]
            axes.scatter(sizes, values, s=10, color=KEPT_COLOR, alpha=0.5, label="evaluated")
            axes.scatter(sizes[:1], values[:1], marker="s", color="#555555", label="first design")
        axes.scatter(
            scale * best[column], best["objective"], s=120, c="black", marker="*", label="best"
        )
        if limit:
            axes.axvline(scale * limit.value, color=LIMIT_COLOR, linestyle="--", label="limit")
        axes.set_xlabel(metric + unit)
        axes.set_ylabel(group.objectives[0].name, parse_math=False)
        axes.legend()
