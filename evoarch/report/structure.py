"""Draws a nested design: a row for each entry, with a chain of boxes for a list."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from evoarch.analysis.scores import truncate_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS, BOXES_PER_ROW, MAX_BOX_LINES, MAX_LINE_LENGTH, MAX_NAME_LENGTH = 14, 4, 8, 26, 12
BOX_STYLE = {"boxstyle": "round,pad=0.4", "facecolor": "#e8f1f8", "edgecolor": "#0072b2"}
LINE_INCHES = 0.15


class Row(NamedTuple):
    name: str
    boxes: list[list[str]]
    """The lines of text in each box."""

    is_continuation: bool = False

    @property
    def height(self) -> float:
        """In lines of text."""
        return max(map(len, self.boxes)) + 1.6


def build_rows(genotype: str) -> list[Row]:
    """Lay out a design. There are no rows unless it is JSON that contains a dict or a list."""
    try:
        design = json.loads(genotype)
    except ValueError:
        return []
    if not isinstance(design, dict) or not any(map(_is_nested, design.values())):
        return []
    rows = []
    for name, value in design.items():
        if isinstance(value, dict):
            rows.append(Row(name, [_format_box(value)]))
        elif isinstance(value, list):
            boxes = list(map(_format_box, value)) or [["none"]]
            for start in range(0, len(boxes), BOXES_PER_ROW):
                row_boxes = boxes[start : start + BOXES_PER_ROW]
                rows.append(Row("" if start else name, row_boxes, is_continuation=start > 0))
    if scalars := {name: value for name, value in design.items() if not _is_nested(value)}:
        rows.append(Row("", [_format_box(scalars)]))
    return rows if len(rows) <= MAX_ROWS else [*rows[:MAX_ROWS], Row("", [["…"]])]


def draw_rows(rows: Sequence[Row], figure: "Figure") -> None:
    axes, top = figure.add_subplot(), 0.0
    for row in rows:
        y, top = top + row.height / 2, top + row.height
        name = truncate_text(row.name, MAX_NAME_LENGTH)
        axes.text(0, y, name, va="center", weight="bold", size="small")
        previous_patch = None
        for x, lines in enumerate(row.boxes, 1):
            text = "\n".join(lines)
            box = axes.text(x, y, text, ha="center", va="center", size=7, bbox=BOX_STYLE)
            patch = box.get_bbox_patch()
            if previous_patch or row.is_continuation:
                arrow: dict[str, Any] = {"arrowstyle": "-|>", "color": "#333333"}
                arrow |= {"patchA": previous_patch, "patchB": patch}
                start = x - (1 if previous_patch else 0.7)
                axes.annotate("", (x, y), (start, y), arrowprops=arrow, zorder=4)
            previous_patch = patch
    axes.set(xlim=(0, BOXES_PER_ROW + 0.5), ylim=(top, 0))
    axes.set_axis_off()


def _is_nested(value: Any) -> bool:
    return isinstance(value, dict | list)


def _format_box(value: Any) -> list[str]:
    lines = [truncate_text(line, MAX_LINE_LENGTH) for line in _iterate_lines(value, "")] or ["none"]
    return lines if len(lines) <= MAX_BOX_LINES else [*lines[: MAX_BOX_LINES - 1], "…"]


def _iterate_lines(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, child in value.items():
            child_path = f"{path}.{key}" if path else key
            yield from _iterate_lines(child, path if key == "type" else child_path)
    elif isinstance(value, list) and any(map(_is_nested, value)):
        for index, child in enumerate(value):
            yield from _iterate_lines(child, f"{path}[{index}]")
    else:
        scalars = value if isinstance(value, list) else [value]
        text = ", ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in scalars)
        yield f"{path}: {text}" if path else text
