"""The plot of when each trial ran."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evoarch.analysis.plots.style import FIGURE_WIDTH, STATUS_COLORS, Plot, legend
from evoarch.analysis.trial_data import TrialData
from evoarch.arrays import Floats, Ints
from evoarch.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TIME_UNITS = {"hours": 3600, "minutes": 60}
START_TOLERANCE_SECONDS = 0.002
"""Start times are stored to the millisecond."""

MAX_OUTLINED_BARS = 200


def build_timeline_plot(data: TrialData) -> Plot:
    trials = pl.DataFrame()
    if data.rows.schema.get("started") == pl.Datetime:
        trials = data.rows.select(
            "started", "seconds", status=pl.Series(data.statuses, dtype=pl.String)
        )
        trials = trials.drop_nulls().sort("started")
    if trials.is_empty():
        raise UserError("There is no timeline: no training with a recorded start has ended.")
    milliseconds = trials["started"].dt.epoch("ms").to_numpy()
    starts, durations = (milliseconds - milliseconds[0]) / 1000, trials["seconds"].to_numpy()
    workers = _assign_workers(starts, durations)
    total_seconds = (starts + durations).max()
    units = (item for item in TIME_UNITS.items() if total_seconds > 3 * item[1])
    unit, unit_seconds = next(units, ("seconds", 1))

    def draw_timeline(figure: "Figure") -> None:
        axes, bars = figure.add_subplot(), np.column_stack([starts, durations]) / unit_seconds
        for status, color in STATUS_COLORS.items():
            has_status = (trials["status"] == status).to_numpy()
            for worker in np.unique(workers[has_status]):
                axes.broken_barh(
                    bars[has_status & (workers == worker)].tolist(),
                    (worker + 0.6, 0.8),
                    facecolor=color,
                    edgecolor="white" if len(trials) < MAX_OUTLINED_BARS else color,
                    linewidth=0.3,
                    label=status,
                    rasterized=len(trials) >= MAX_OUTLINED_BARS,
                )
        axes.set(xlabel=f"{unit} since the first trial", ylabel="worker")
        axes.set_ylim(0.5, workers.max() + 1.5)
        axes.locator_params(axis="y", integer=True, min_n_ticks=1)
        legend(figure)

    caption = "When each trial ran. Trials that ran at the same time are on different lines."
    return Plot(caption, draw_timeline, (FIGURE_WIDTH, min(1.4 + 0.25 * workers.max(), 6)))


def _assign_workers(starts: Floats, durations: Floats) -> Ints:
    """Assign each trial to the first worker index that is free at its start."""
    end_times: list[float] = []
    workers = []
    for start, duration in zip(starts.tolist(), durations.tolist(), strict=True):
        free = (i for i, end in enumerate(end_times) if end <= start + START_TOLERANCE_SECONDS)
        workers.append(worker := next(free, len(end_times)))
        end_times[worker : worker + 1] = [start + duration]
    return np.array(workers)
