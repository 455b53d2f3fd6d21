"""Formats a table as text, CSV or Markdown, so that no cell is interpreted as markup or code."""

import re
from typing import NamedTuple

import polars as pl

from evoarch.analysis.scores import to_single_line

FORMULA_PREFIX = r"^\s*[=@+\-\t\r]"
NUMERIC_CELL = r"^[-+]?[\d.,]+(e[-+]?\d+)?(( ± | to )[-+]?[\d.,]+(e[-+]?\d+)?)?$"
MARKDOWN_BACKSLASH_ESCAPES = re.compile(r"[\\`*_\[\]]")
MARKDOWN_ENTITY_ESCAPES = re.compile(r"[<>&|~${@]|:(?=\S)|(?<=www)\.", re.IGNORECASE)
"""Not every Markdown dialect accepts a backslash before these. They start HTML, a cell,
strikethrough, mathematics, a template, an emoji or an automatic link."""

NAMED_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


class FormattedTable(NamedTuple):
    """A table whose cells are single lines of text."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    bold: set[tuple[int, int]]
    data_label: str


def format_cells(frame: pl.DataFrame) -> list[list[str]]:
    """Return the header and the rows, with each cell as a single line."""
    return [list(map(to_single_line, row)) for row in (frame.columns, *frame.rows())]


def format_text_table(frame: pl.DataFrame) -> str:
    rows = format_cells(frame)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_csv(frame: pl.DataFrame) -> str:
    """Format as CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    columns = []
    for column in frame:
        name = re.sub(FORMULA_PREFIX, r"'\g<0>", column.name)
        if column.dtype in (pl.String, pl.Categorical, pl.Enum):
            texts = column.alias("").cast(pl.String)
            is_formula = texts.str.contains(FORMULA_PREFIX) & ~texts.str.contains(NUMERIC_CELL)
            column = ("'" + texts).zip_with(is_formula, texts)
        columns.append(column.alias(name))
    return pl.DataFrame(columns).write_csv()


def format_markdown(table: FormattedTable) -> str:
    rows = [list(map(_escape_markdown, row)) for row in (table.header, *table.rows)]
    for row, column in table.bold:
        rows[row + 1][column] = f"**{rows[row + 1][column]}**"
    rows.insert(1, ["---"] * len(table.header))
    caption = _escape_markdown(f"{table.caption} Data: {table.data_label}.".lstrip())
    caption = re.sub(r"^[-+#=:!\d]", _to_entity, caption)  # it would start a list or a heading
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", caption, ""])


def _escape_markdown(text: str) -> str:
    return MARKDOWN_ENTITY_ESCAPES.sub(_to_entity, MARKDOWN_BACKSLASH_ESCAPES.sub(r"\\\g<0>", text))


def _to_entity(match: re.Match[str]) -> str:
    return NAMED_ENTITIES.get(match[0], f"&#{ord(match[0])};")
