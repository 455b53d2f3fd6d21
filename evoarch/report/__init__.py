"""Reports: from stored results to tables, figures and one self-contained page."""

from evoarch.analysis.labels import labels
from evoarch.analysis.plots.style import legend, line_style, plain_log_ticks
from evoarch.analysis.scores import half_interval, spread
from evoarch.report.sections import SectionMaker, data_label

__all__ = [
    "SectionMaker",
    "data_label",
    "half_interval",
    "labels",
    "legend",
    "line_style",
    "plain_log_ticks",
    "spread",
]
