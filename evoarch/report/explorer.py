"""The data and the plotting library that `explorer.html` uses to make a page interactive."""

import base64
import functools
import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evoarch.analysis.gene_axes import GeneAxis
from evoarch.analysis.overview import build_link
from evoarch.analysis.plots import parallel_coordinates
from evoarch.analysis.plots.style import COLORS, STATUS_COLORS
from evoarch.analysis.trial_data import TrialData
from evoarch.analysis.trials import resolve_trial_directory
from evoarch.arrays import Floats
from evoarch.report.single_search import SingleSearch

MAX_CURVE_POINTS, MAX_POINTS_PER_CURVE = 100_000, 200
MAX_ERROR_LENGTH = 4000
MAX_SAFE_INTEGER = 2**53


@functools.cache
def encode_plotly() -> str:
    """Return plotly.js compressed with gzip and encoded in Base64, which halves a page's size."""
    from plotly.offline import get_plotlyjs

    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 4, mtime=0)).decode()


def build_explorer_data(search: SingleSearch, report_directory: Path) -> dict[str, Any]:
    """Build JSON data in which each list of values has one entry for each trial."""
    data = search.data
    directories = (
        resolve_trial_directory(name, search.result.folder)
        for name in data.get_column("folder", pl.String)
    )
    errors = data.get_column("error", pl.String).str.tail(MAX_ERROR_LENGTH)
    has_lines = bool(data.gene_axes) and not np.isnan(data.values).all()
    dimensions = parallel_coordinates.build_dimensions(data) if has_lines else []
    line_rows = parallel_coordinates.select_lines(data)
    return {
        "columns": [_serialize_column(column, data) for column in search.table],
        "order": search.initial_order.tolist(),
        "best": data.front_indices.tolist(),
        "bestIndex": data.best_index,
        "sign": data.objective.sign,
        "genotypes": data.rows["genotype"].to_list(),
        "errors": errors.to_list(),
        "links": [path and build_link(path, report_directory) + "/" for path in directories],
        "evaluations": data.rows["evaluation"].to_list(),
        "values": _to_json_numbers(data.values),
        "plottedValues": _to_json_numbers(data.clipped_values),
        "clipped": np.flatnonzero(data.is_clipped).tolist(),
        "estimated": np.flatnonzero(data.is_estimated).tolist(),
        "bestSoFar": list(map(_to_json_numbers, data.compute_best_so_far())),
        "curves": _serialize_curves(data),
        "dimensions": [
            {"label": label, "positions": positions.round(4).tolist(), "ticks": ticks}
            for label, positions, ticks in dimensions
        ],
        "lineRows": line_rows.tolist(),
        "lineShades": parallel_coordinates.compute_shades(len(line_rows)).tolist(),
        "colorScale": parallel_coordinates.COLOR_SCALE,
        "statusColors": [[x, color] for x, color in STATUS_COLORS.items() if x in data.statuses],
        "bestColor": COLORS[1],
    }


def _serialize_column(column: pl.Series, data: TrialData) -> dict[str, Any]:
    axes = (axis for axis in data.gene_axes if data.genes[axis.name].equals(column))
    gene_axis: GeneAxis | None = next(axes, None)
    return {
        "name": column.name,
        "isNumeric": column.dtype.is_numeric(),
        "isLog": gene_axis is not None and gene_axis.is_log,
        "categories": gene_axis.categories if gene_axis else [],
        "values": list(map(_to_json_value, column)),
    }


def _serialize_curves(data: TrialData) -> list[Any]:
    """Return each trial's steps and values, with fewer points the more trials there are."""
    max_points = min(max(MAX_CURVE_POINTS // (len(data.rows) or 1), 2), MAX_POINTS_PER_CURVE)
    position, length = pl.int_range(pl.len()).over("id"), pl.len().over("id")
    stride = (length + max_points - 1) // max_points
    points = data.curves.filter(
        (length - 1 - position) % stride == 0, pl.col("objective").is_finite()
    )
    grouped = points.group_by("id").agg("step", pl.col("objective").round_sig_figs(6))
    curves = {trial_id: [steps, values] for trial_id, steps, values in grouped.rows()}
    return [curves.get(trial_id) for trial_id in data.get_column("id", pl.Int64)]


def _to_json_numbers(values: Floats) -> list[Any]:
    return list(map(_to_json_value, values.tolist()))


def _to_json_value(value: Any) -> Any:
    """Convert what JSON or JavaScript cannot hold to text that JavaScript's `Number` parses."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return str(value) if isinstance(value, int) and abs(value) > MAX_SAFE_INTEGER else value
