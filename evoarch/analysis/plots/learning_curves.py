"""The plot of the trials' learning curves."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from evoarch.analysis.plots.style import STATUS_COLORS, Plot, legend
from evoarch.analysis.scores import format_axis_label
from evoarch.analysis.trial_data import TrialData
from evoarch.errors import UserError
from evoarch.problem import Objective

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_CURVES, MAX_POINTS = 300, 200
CURVE_STYLES: dict[str, dict[str, Any]] = {
    **{status: {"color": color, "linewidth": 0.7} for status, color in STATUS_COLORS.items()},
    "best": {"color": "black", "linewidth": 1.6},
}
CAPTION = (
    f"Up to {MAX_CURVES} trials. A dot marks where one was stopped, and a triangle a curve that "
    "ends beyond the plotted range."
)


def build_learning_curve_plot(data: TrialData) -> Plot:
    if data.curves.is_empty():
        raise UserError("There are no learning curves: no reported step is stored.")

    def draw_curves(figure: "Figure") -> None:
        plot_curves(figure.add_subplot(), data)
        legend(figure)

    return Plot(CAPTION, draw_curves)


def plot_curves(axes: "Axes", data: TrialData) -> None:
    """Plot the curves of evenly spaced trials, and that of the best."""
    trial_ids, sign = data.rows["id"].to_list(), data.objective.sign
    pairs = [pair for pair in zip(trial_ids, data.statuses, strict=True) if pair[0] is not None]
    statuses = dict(pairs[:: -(-len(pairs) // MAX_CURVES) or 1])
    best_value = None
    if data.best_index is not None and (best_id := trial_ids[data.best_index]) is not None:
        statuses[best_id], best_value = "best", data.values[data.best_index]
    points = data.curves.filter(pl.col("id").is_in(list(statuses))).drop_nulls("objective")
    curves = {key[0]: curve for key, curve in points.group_by("id", maintain_order=True)}
    _set_value_range(axes, curves, data.objective, best_value)
    worst_visible = axes.get_ylim()[0 if sign > 0 else 1]
    for status, style in CURVE_STYLES.items():
        for curve in (curve for key, curve in curves.items() if statuses[key] == status):
            indices = np.linspace(0, len(curve) - 1, min(len(curve), MAX_POINTS)).astype(int)
            steps, values = curve["step"][indices], curve["objective"][indices]
            marker = "." if status == "stopped" or len(curve) == 1 else ""
            axes.plot(steps, values, marker=marker, markevery=[-1], label=status, **style)
            if sign * values[-1] < sign * worst_visible and not axes.get_autoscaley_on():
                marker = "v" if sign > 0 else "^"
                axes.plot(steps[-1], worst_visible, marker, color=style["color"], clip_on=False)
    axes.set(xlabel="step", ylabel=format_axis_label(data.objective))
    axes.locator_params(axis="x", integer=True)


def _set_value_range(
    axes: "Axes", curves: Mapping[int, pl.DataFrame], objective: Objective, best_value: float | None
) -> None:
    """Show the range from the best reported value to the end of all but the worst curves."""
    fitness = [objective.sign * curve["objective"].to_numpy() for curve in curves.values()]
    fitness = [values[np.isfinite(values)] for values in fitness if np.isfinite(values).any()]
    if not fitness:
        return
    high = max(values.max() for values in fitness)
    low = np.quantile([values[-1] for values in fitness], 0.15, method="higher")
    if best_value is not None and np.isfinite(best_value):
        low = min(low, objective.sign * best_value)
    if margin := (high - low) / 10:
        axes.set_ylim(*sorted(objective.sign * np.array([low - 2 * margin, high + margin])))
