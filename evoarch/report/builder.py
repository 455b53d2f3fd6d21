"""Builds a report from its sections."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from evoarch.analysis.scores import to_single_line
from evoarch.config.registry import get_registry
from evoarch.errors import UserError, unknown
from evoarch.report import (
    best_designs,
    best_so_far,
    budgets,
    final_scores,
    fronts,
    learning_curves,
    ranks,
    regrets,
    scaling,
    significance,
    targets,
)
from evoarch.report.formats import format_text_table
from evoarch.report.groups import load_groups
from evoarch.report.options import ReportOptions
from evoarch.report.page import write_report
from evoarch.report.panels import Panel, build_panels
from evoarch.report.sections import Group, Section, Table
from evoarch.report.single_search import SingleSearch
from evoarch.report.styles import list_renamable_labels

logger = logging.getLogger(__name__)

COMPARISON_SECTIONS: tuple[Callable[[Sequence[Panel]], Section | None], ...] = (
    ranks.build_section,
    scaling.build_section,
    regrets.build_section,
    best_so_far.build_section,
    budgets.build_section,
    learning_curves.build_section,
    targets.build_section,
    fronts.build_section,
    significance.build_section,
    best_designs.build_section,
)
"""They follow the final scores and the plugins' sections."""


def build_report(
    directories: Sequence[Path],
    output: Path | None = None,
    options: ReportOptions | None = None,
    plugins: Sequence[str] = (),
    live: bool = False,
) -> Path:
    """Print the main tables and write the report.

    Args:
        directories: Output directories of jobs, or directories that contain them.
        output: The directory to write to. By default it is `report` in the first directory.
        options: The baseline, target, axis and display names.
        plugins: Local plugin files that add sections.
        live: Whether the page reloads itself.

    Returns:
        The path of the page.

    Raises:
        UserError: If no run has finished.
    """
    groups, warnings = load_groups(directories, plugins)
    if not groups:
        message = "No run has finished yet, so there is nothing to report."
        raise UserError("\n".join([message, *warnings]))
    panels = build_panels(groups, options or ReportOptions())
    _warn_about_unknown_labels(panels)
    plugin_sections = list(_build_plugin_sections(groups, plugins, warnings))
    if search := SingleSearch.from_panels(panels):
        print(f"{search.result}\n")
        candidates = [*plugin_sections, *search.build_sections()]
    else:
        candidates = [final_scores.build_section(panels), *plugin_sections]
        candidates += [build_section(panels) for build_section in COMPARISON_SECTIONS]
    sections = [section for section in candidates if section]
    for item in (item for section in sections for item in section.items):
        if isinstance(item, Table) and item.printed:
            print(f"{to_single_line(item.caption)}\n{format_text_table(item.frame)}\n")
    if not search:
        for line in dict.fromkeys(line for group in groups for line in _list_source_lines(group)):
            print(line)
    title = ", ".join(directory.resolve().name for directory in directories)
    output = output or directories[0] / "report"
    page = write_report(output, title, sections, panels, search, warnings, live)
    for warning in warnings:
        logger.warning(f"Partial: {warning}")
    print(f"Report: {page}")
    return page


def _warn_about_unknown_labels(panels: Sequence[Panel]) -> None:
    options, labels = panels[0].options, {label for panel in panels for label in panel.groups}
    if options.baseline not in (None, *labels):
        error = unknown("baseline", options.baseline, labels)
        logger.warning(f"{error} The worst group is used instead.")
    for name in options.names.keys() - list_renamable_labels(panels):
        logger.warning(f"{unknown('label', name, labels)} Its name is not used.")


def _build_plugin_sections(
    groups: Sequence[Group], plugins: Sequence[str], warnings: list[str]
) -> Iterator[Section | None]:
    """Yield each plugin's section. A section that raises is added to `warnings` instead."""
    for name, (build_section, package) in get_registry(plugins).entries["report section"].items():
        try:
            yield build_section(groups)
        except Exception as error:
            warnings.append(f"The section {name} of {package} failed: {error!r}")


def _list_source_lines(group: Group) -> list[str]:
    fields = {"Protocol": group.about.protocol, "Data": group.about.source}
    return [*(f"{name}: {text}" for name, text in fields.items() if text), *group.about.notes]
