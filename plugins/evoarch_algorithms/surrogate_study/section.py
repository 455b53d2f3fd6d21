"""The study's table and figure."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evoarch import Figure, Group, Section, Table
from evoarch.report import legend, line_style

if TYPE_CHECKING:
    import matplotlib.figure

METRIC_LABELS = {"mnrp": "MNRP (lower is better)", "kendall_tau": "Kendall's τ (higher is better)"}


def build_study_section(groups: Sequence[Group]) -> Section | None:
    import polars as pl

    groups = [group for group in groups if group.settings.get("study") == "surrogate_ranking"]
    if not groups:
        return None
    metrics = pl.col(*METRIC_LABELS)
    errors = (metrics.std() / pl.len().sqrt()).fill_null(0).name.suffix("_error")
    curves = [
        group.history().group_by("architectures").agg(metrics.mean(), errors).sort("architectures")
        for group in groups
    ]

    def draw_curves(figure: "matplotlib.figure.Figure") -> None:
        for axes, (name, label) in zip(figure.subplots(1, 2), METRIC_LABELS.items(), strict=True):
            for index, (group, curve) in enumerate(zip(groups, curves, strict=True)):
                style = line_style(index, marker=True)
                error_bars = 1.96 * curve[f"{name}_error"]
                axes.errorbar(
                    curve["architectures"], curve[name], error_bars, label=group.label, **style
                )
            sizes = curves[0]["architectures"].to_list()
            axes.set(xscale="log", xlabel="evaluated architectures", ylabel=label)
            axes.set_xticks(sizes, map(str, sizes))
            axes.minorticks_off()
        legend(figure)

    def build_table(name: str) -> Table:
        rows = [
            {"group": group.label}
            | {
                str(size): f"{mean:.3f} ± {error:.3f}"
                for size, mean, error in curve.select("architectures", name, f"{name}_error").rows()
            }
            for group, curve in zip(groups, curves, strict=True)
        ]
        caption = f"{METRIC_LABELS[name]} by evaluated architectures: mean ± standard error."
        return Table(f"surrogate_{name}", caption, pl.DataFrame(rows), printed=True)

    titles = ", ".join(dict.fromkeys(group.about.title for group in groups))
    caption = f"Means with 95% confidence intervals, on the measured cells of {titles}."
    return Section(
        "How well the surrogate ranks",
        "Each training architecture has the validation accuracy of one drawn training. Held-out "
        "ones are scored by their mean. MNRP ignores ties, so τ stands beside it.",
        [Figure("surrogate_ranking", caption, draw_curves), *map(build_table, METRIC_LABELS)],
    )
