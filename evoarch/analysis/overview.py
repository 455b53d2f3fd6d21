"""The HTML overview of a result, which notebooks show and the report of one search starts with."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np
import polars as pl
from rich.filesize import decimal as format_file_size

from evoarch.analysis import summary
from evoarch.analysis.scores import (
    format_axis_label,
    format_cell,
    format_limits,
    format_number,
    get_metric_column,
)
from evoarch.analysis.trial_data import TrialData
from evoarch.analysis.trials import build_gene_columns, rename_collisions
from evoarch.storage.columns import metric_in
from evoarch.support.files import format_path

if TYPE_CHECKING:
    from evoarch.analysis.results import Result

MAX_FILES, MAX_NOTEBOOK_ROWS = 20, 10
LINEAGE_COLUMNS = ("parent_id", "lineage_steps")
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("evoarch.analysis", "."), autoescape=True, trim_blocks=True
)


class FileLink(NamedTuple):
    name: str
    url: str
    size: str = ""


def render_notebook_html(result: "Result") -> str:
    """Render one search's overview and best trials, or the summary of several runs or a study."""
    context: dict[str, Any] = {"title": summary.format_title(result), "notes": result.about.notes}
    if len(result.runs) > 1 or "study" in result.settings:
        context["lines"] = summary.list_summary_lines(result)
    else:
        data = result.build_trial_data()
        context |= _build_overview(result, data, Path.cwd())
        context["footer"] = summary.list_source_lines(result)
        table, caption = build_display_table(data), "Best trials"
        indices = data.ranking
        if len(data.objectives) > 1 and data.best_index is not None:
            indices, caption = data.front_indices, "Pareto front"
        table = pl.DataFrame([x for x in table[indices[:MAX_NOTEBOOK_ROWS]] if x.count()])
        context |= {
            "caption": f"{caption} ({len(table)} of {len(indices):,})",
            "header": table.columns,
            "rows": [list(map(format_cell, row)) for row in table.rows()],
        }
    return TEMPLATES.get_template("overview.html").render(context)


def render_overview_html(result: "Result", data: TrialData, base_directory: Path) -> str:
    """Render the best trial of one run, with links that are relative to `base_directory`."""
    context = _build_overview(result, data, base_directory)
    return TEMPLATES.get_template("overview.html").render(context)


def _build_overview(result: "Result", data: TrialData, base_directory: Path) -> dict[str, Any]:
    statuses, counts = np.unique(data.statuses, return_counts=True)
    count_text = ", ".join(f"{n:,} {status}" for status, n in zip(statuses, counts, strict=True))
    lines = [
        ("trials", count_text if data.has_all_trials else f"{result.runs['evaluations'][0]:,}")
    ]
    if seconds := result.runs["cost"].sum() if "cost" in result.runs else 0:
        lines.append(("training time", f"{format_number(float(seconds))} s"))
    lines += summary.iterate_true_score_lines(result)
    lines += summary.iterate_lineage_lines(result)
    lines += summary.iterate_stop_reason_lines(result)
    overview = {"lines": lines, "metrics": list(_iterate_metric_rows(result))}
    if not result.runs["objective"].count():
        return overview | {"missing_reason": summary.describe_missing_result(result.history)}
    best_run = result.best_run
    design = data.parse_genes(best_run["best"])
    genes = build_gene_columns([design])
    return overview | {
        "trial_id": best_run.get("id"),
        "genes": [(gene.name, format_cell(gene[0])) for gene in genes],
        "design_text": _format_design(best_run["best"]),
        "files": _list_files(result.best_folder, base_directory),
    }


def _format_design(genotype: str) -> str:
    if not genotype.startswith("{"):
        return genotype
    return json.dumps(json.loads(genotype), indent=2, ensure_ascii=False)


def _iterate_metric_rows(result: "Result") -> Iterator[tuple[str, str, str]]:
    """Yield the label, the best trial's value, and the direction and limit of each metric."""
    best_run, limits = result.runs.row(0, named=True), format_limits(result.settings)
    objectives = {objective.name: objective for objective in result.objectives}
    other_metrics = map(metric_in, best_run)
    for name in dict.fromkeys([*objectives, *limits, *filter(None, other_metrics)]):
        value = best_run.get(get_metric_column(name, result.objectives))
        remarks: list[str] = [objectives[name].direction] if name in objectives else []
        remarks += [f"limit: {limits[name]}"] if name in limits else []
        if remarks or value is not None:
            label = format_axis_label(objectives[name]) if name in objectives else name
            yield label, format_cell(value), "; ".join(remarks)


def _list_files(directory: Path | None, base_directory: Path) -> list[FileLink]:
    """List the directory itself and its first entries."""
    if directory is None or not directory.is_dir():
        return []
    links = [FileLink(format_path(directory), build_link(directory, base_directory))]
    for path in itertools.islice(sorted(directory.iterdir()), MAX_FILES):
        size = format_file_size(path.stat().st_size) if path.is_file() else ""
        links.append(FileLink(path.name, build_link(path, base_directory), size))
    return links


def build_link(path: Path, base_directory: Path) -> str:
    """Build a relative URL, which stays valid when the output directory is moved or served."""
    return quote(os.fsencode(os.path.relpath(path, base_directory.absolute())))


def build_display_table(data: TrialData) -> pl.DataFrame:
    """Build a table of trials for people: metrics under their own names, and no empty columns."""
    rows, objective = data.rows, data.objective
    titles = {"partial_objective": f"last {objective.name}", "trial_steps": "steps"}
    titles |= {"trial_fidelity": "fidelity"} | {name: name for name in LINEAGE_COLUMNS}
    state_columns = ("state", "started", "seconds") if "state" in rows else ()
    metrics = [
        column.alias(name)
        for column in rows
        if (name := metric_in(column.name)) and column.name not in (*titles, *state_columns)
    ]
    progress = [rows[name].alias(title) for name, title in titles.items() if name in rows]
    leading = [
        rows["id" if "id" in rows else "evaluation"].alias("trial"),
        pl.Series("state", data.statuses, pl.String),
        rows["objective"].alias(objective.name),
    ]
    durations = [rows["seconds"]] if "seconds" in state_columns and "seconds" in rows else []
    optional = [x for x in (*progress, *metrics, *data.genes, *durations) if x.count()]
    return pl.DataFrame(rename_collisions([*leading, *optional], (), "_"))
