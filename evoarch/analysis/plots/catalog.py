"""The plots of one search, by the name of their files."""

from collections.abc import Callable

from evoarch.analysis.plots.learning_curves import build_learning_curve_plot
from evoarch.analysis.plots.parallel_coordinates import build_parallel_coordinates_plot
from evoarch.analysis.plots.scatter import (
    build_front_plot,
    build_gene_plot,
    build_history_plot,
    build_importance_plot,
)
from evoarch.analysis.plots.style import Plot
from evoarch.analysis.plots.timeline import build_timeline_plot
from evoarch.analysis.trial_data import TrialData

PLOT_BUILDERS: dict[str, Callable[[TrialData], Plot]] = {
    "history": build_history_plot,
    "parallel_coordinates": build_parallel_coordinates_plot,
    "genes": build_gene_plot,
    "importances": build_importance_plot,
    "pareto_front": build_front_plot,
    "learning_curves": build_learning_curve_plot,
    "timeline": build_timeline_plot,
}
"""Each function raises a `UserError` if the search has no data for its plot."""
