"""The types with which a plugin adds a section to reports."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from evoarch.config.registry import KINDS, get_registry
from evoarch.config.settings import build_component, resolve_job
from evoarch.errors import UserError
from evoarch.problem import About, Objective
from evoarch.spaces.space import Space

if TYPE_CHECKING:
    import matplotlib.figure
    import polars as pl


@dataclass
class Group:
    """All runs with the same settings and data, regardless of their seed or directory.

    Attributes:
        label: The settings that distinguish it from the other groups.
        settings: By dotted key. `problem` holds the problem's name, and `problem.n` an option.
        inputs: Hashes of its data, space and protocol.
        runs: One row for each run.
        history: Reads the history, which is empty if none was stored.
        curves: Reads the learning curves.
        times: Reads the states and times of trainings.
        plugins: The local plugin files that the report was given.
        directories: The output directories that its runs come from.
    """

    label: str
    settings: dict[str, Any]
    inputs: dict[str, str]
    about: About
    objectives: tuple[Objective, ...]
    runs: "pl.DataFrame"
    history: "Callable[[], pl.DataFrame]"
    curves: "Callable[[], pl.DataFrame]"
    times: "Callable[[], pl.DataFrame]"
    plugins: Sequence[str] = ()
    directories: Sequence[Path] = ()

    def space(self) -> Space | None:
        """Create the group's space, or return None if no plugin registers it by name."""
        create_space = get_registry(self.plugins).spaces.get(self.about.space)
        return create_space() if create_space else None

    def part(self, kind: str) -> Any:
        """Build a component from the group's settings.

        Args:
            kind: The kind of component, such as `problem` or `mutation`.

        Returns:
            The component, or None if no loaded plugin provides it.
        """
        try:
            return build_component(kind, self.settings, self.plugins)
        except UserError:
            return None

    def method_settings(self) -> dict[str, Any]:
        """Return the settings for a comparison across problem sizes.

        They exclude the problem and the budget, and give the mutation rate per n genes.
        """
        settings = {
            key: value
            for key, value in self.settings.items()
            if key.partition(".")[0] not in ("problem", "budget", "history")
        }
        if "mutation.rate" in settings and (problem := self.part("problem")):
            with suppress(UserError, AttributeError):
                expected_mutations = settings["mutation.rate"] * len(problem.space.genes)
                settings["mutation.rate"] = f"{expected_mutations:.4g}/n"
        return settings

    def has_presets(self, *keys: str) -> bool:
        """Return whether all settings other than `keys` have the problem's preset values."""
        overrides = {key: self.settings.get(key) for key in ("problem", "history", *keys)}
        entries = get_registry(self.plugins).entries
        if any(overrides[kind] not in (None, *entries[kind]) for kind in overrides.keys() & KINDS):
            return False  # a stored name that is not registered must not be imported
        try:
            presets = resolve_job(overrides | {"plugins": list(self.plugins)}).identity
        except UserError:
            return False
        return {key: value for key, value in presets.items() if key != "seed"} == self.settings


def data_label(groups: Iterable[Group]) -> str:
    """Build the line that names the data in an exported table or figure.

    Args:
        groups: The groups that the table or figure shows.

    Returns:
        Each data source, preceded by the common part of its problems' titles.
    """
    titles_by_source = defaultdict(list)
    for group in groups:
        titles_by_source[group.about.source].append(group.about.title or group.settings["problem"])
    entries = []
    for source, titles in titles_by_source.items():
        if len(set(titles)) > 1:
            titles = [re.split(r" \(|, ", title)[0] for title in titles]
        title = ", ".join(dict.fromkeys(titles))
        entries.append(title if source in ("", title) else f"{title}: {source}")
    return "; ".join(entries)


@dataclass
class Table:
    """A table, which is shown on the page and exported as CSV, Markdown and LaTeX.

    Attributes:
        name: The stem of its file names.
        frame: The cells as they are displayed.
        printed: Whether it is also printed on the terminal.
        numbers: The same data with unformatted numbers, for the CSV file.
        bold: The row index and column name of each cell to set in bold.
        data: The `data_label` in its files. By default that is the whole report's.
    """

    name: str
    caption: str
    frame: "pl.DataFrame"
    printed: bool = False
    numbers: "pl.DataFrame | None" = None
    bold: Collection[tuple[int, str]] = ()
    data: str = ""


@dataclass
class Figure:
    """A figure, which is shown on the page and exported as PDF and PNG.

    Attributes:
        name: The stem of its file names.
        draw: Draws on an empty Matplotlib figure that has the report's style.
        size: The width and height in inches.
        data: The `data_label` in its files. By default that is the whole report's.
    """

    name: str
    caption: str
    draw: "Callable[[matplotlib.figure.Figure], None]"
    size: tuple[float, float] = (6.5, 3.6)
    data: str = ""


@dataclass
class Section:
    """A titled part of a report, with a paragraph of text and its tables and figures."""

    title: str
    text: str = ""
    items: list[Table | Figure] = field(default_factory=list)


SectionMaker: TypeAlias = Callable[[Sequence[Group]], Section | None]
"""Receives all groups of a report, and returns None if the section does not apply to them."""
