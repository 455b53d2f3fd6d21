"""Each group's display name, color and line style."""

import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from evoarch.analysis.plots.style import COLORS, DASHES, line_style
from evoarch.report.panels import Panel

METRIC_NAMES = {
    "valid_acc": "validation accuracy",
    "test_acc": "test accuracy",
    "params": "parameters",
}
GROUP_AXIS_ID = "groups"
"""The `gid` of axes whose y ticks are group labels, which are replaced with display names."""

LineStyles = dict[str, dict[str, Any]]
"""Keyword arguments for Matplotlib's `plot`, by group label."""


class DisplayNames:
    """The names on the page, in figures, Markdown and LaTeX. The terminal and CSV use labels."""

    def __init__(self, panels: Sequence[Panel], overrides: Mapping[str, Any]) -> None:
        groups = [item for panel in panels for item in panel.groups.items()]
        candidates = defaultdict(set)
        for label, group in groups:
            algorithm, separator, suffix = label.partition(", ")
            if algorithm == group.settings.get("algorithm"):
                title = overrides.get(algorithm) or getattr(group.part("algorithm"), "title", "")
                candidates[label].add(f"{title or algorithm}{separator}{suffix}")
        self._group_names = {label: x.pop() for label, x in candidates.items() if len(x) == 1}
        self._group_names |= {label: str(name) for label, name in overrides.items()}
        for label, _ in groups:
            value = label.partition("=")[2]  # Hydra's keys cannot contain `=`
            if label not in overrides and value in overrides:
                self._group_names[label] = str(overrides[value])
        self._word_names = METRIC_NAMES | self._group_names

    def rename_group(self, label: str) -> str:
        return self._group_names.get(label, label)

    def rename_words(self, text: str) -> str:
        """Replace the whole text if it is a label, or else each word that has a display name."""
        if text in self._group_names:
            return self._group_names[text]
        return re.sub(r"\S+", lambda word: self._word_names.get(word[0], word[0]), text)


def list_renamable_labels(panels: Sequence[Panel]) -> set[str]:
    """List the keys that the `names` option accepts."""
    keys = set[str]()
    for label, group in (item for panel in panels for item in panel.groups.items()):
        keys |= {label, label.partition("=")[2], label.partition(", ")[0], *group.runs.columns}
        keys |= {objective.name for objective in group.objectives}
    return keys - {""}


def assign_line_styles(panels: Sequence[Panel]) -> LineStyles:
    """Assign styles that are the same in every report, as far as the colors stay distinct.

    An algorithm's first group gets that algorithm's line. Any other group gets the line that the
    hash of its label selects, or the next one with an unused color.
    """
    groups = {label: panel.groups[label] for panel in panels for label in panel.plotted_labels}
    indices: dict[str, int] = {}
    for label in sorted(groups, key=len):
        index = getattr(groups[label].part("algorithm"), "line", None)
        if index is not None and index not in indices.values():
            indices[label] = index
    for label in sorted(groups.keys() - indices.keys()):
        start = zlib.crc32(label.encode(errors="replace")) % (len(COLORS) * len(DASHES))
        used_colors = {index % len(COLORS) for index in indices.values()}
        candidates = range(start, start + len(COLORS))
        indices[label] = next((x for x in candidates if x % len(COLORS) not in used_colors), start)
    return {label: line_style(indices[label]) for label in groups}
