"""Writes a report's page, and its tables and figures as files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from evoarch.analysis.overview import render_overview_html
from evoarch.analysis.scores import to_single_line
from evoarch.errors import UserError
from evoarch.report.explorer import build_explorer_data, encode_plotly
from evoarch.report.exporter import Exporter
from evoarch.report.panels import Panel, get_data_label
from evoarch.report.sections import Section, Table
from evoarch.report.single_search import InteractiveFigure, InteractiveTable, SingleSearch
from evoarch.report.styles import DisplayNames
from evoarch.support.files import open_atomically

GENERATOR_TAG = '<meta name="generator" content="evoarch">'
EXPORT_LINK = re.compile(r'href="((?:figures|tables)/\w+\.\w+)"')
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("evoarch.report", "."), autoescape=True, trim_blocks=True
)


def write_report(
    directory: Path,
    title: str,
    sections: Sequence[Section],
    panels: Sequence[Panel],
    search: SingleSearch | None,
    warnings: list[str],
    live: bool,
) -> Path:
    """Write the files, remove those that only an earlier report had, and return the page's path.

    A table or figure that cannot be exported is added to `warnings`.
    """
    page = directory / "index.html"
    previous_html = page.read_text("utf-8", "replace") if page.exists() else GENERATOR_TAG
    if GENERATOR_TAG not in previous_html:
        raise UserError(f"{page} is not a report of evoarch's. Name another folder with --output.")
    exporter = Exporter(DisplayNames(panels, panels[0].options.names))
    default_label = get_data_label(panels)
    context: dict[str, Any] = {"title": title, "panels": panels, "warnings": warnings, "live": live}
    context["sections"] = [
        (section, _export_items(section, exporter, default_label, warnings)) for section in sections
    ]
    if search:
        context |= {
            "subtitle": search.result.title,
            "overview": render_overview_html(search.result, search.all_trials, directory),
            "explorer_data": build_explorer_data(search, directory),
            "plotly_source": encode_plotly(),
        }
    html = TEMPLATES.get_template("page.html").render(context)
    for name, content in {**exporter.files, page.name: html.encode(errors="replace")}.items():
        with open_atomically(directory / name, durable=False) as file:
            file.write(content)
    for outdated_name in set(EXPORT_LINK.findall(previous_html)) - exporter.files.keys():
        (directory / outdated_name).unlink(missing_ok=True)
    return page


def _export_items(
    section: Section, exporter: Exporter, default_label: str, warnings: list[str]
) -> list[dict[str, Any]]:
    """Export a section's items, and return the template's variables for each."""
    exported = []
    for item in section.items:
        data_label = to_single_line(item.data or default_label)
        try:
            if isinstance(item, Table):
                variables = exporter.export_table(item, data_label)
            else:
                variables = exporter.export_figure(item, data_label)
        except Exception as error:
            kind = "table" if isinstance(item, Table) else "figure"
            warnings.append(f"The {kind} {item.name} failed: {error!r}")
            continue
        is_interactive = isinstance(item, InteractiveTable | InteractiveFigure)
        exported.append(variables | {"interactive": is_interactive and item.name})
    return exported
