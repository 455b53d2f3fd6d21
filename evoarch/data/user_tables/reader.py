"""Detection of the header, the separator and the rows in a table's file."""

import csv
import io
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evoarch.data.parquet import is_parquet
from evoarch.data.user_tables.cells import LINE_COLUMN, UserTable
from evoarch.errors import UserError, unknown

MAX_FILE_BYTES = 1_000_000_000
MAX_ROW_COUNT = 5_000_000
MAX_TITLE_LINE_COUNT = 50
SEPARATORS = ",;\t|"
TOTAL_LABEL_PATTERN = r"(?i)^((grand |sub)?totals?|sum|average|mean):?$"


def read_user_table(
    path: Path, names: Sequence[str], decimal: str | None = None, whole: bool = False
) -> UserTable:
    """Read a CSV, TSV or Parquet file.

    Args:
        path: The file.
        names: The columns to read. Letter case, spaces and hyphens are ignored in matching them.
        decimal: The decimal separator, `comma` or `point`. By default it is inferred.
        whole: Read every column under the file's name for it. `names` then only locate the header.

    Raises:
        UserError: If the file is too large or malformed, or a column is missing.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than a table may be ({MAX_FILE_BYTES:,} bytes).")
    try:
        header, frame = (
            _read_parquet(path) if (typed := is_parquet(path)) else _read_delimited(path, names)
        )
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise UserError(f"{path} cannot be read: {str(error).splitlines()[0]}.") from None
    if not 0 < len(frame) <= MAX_ROW_COUNT:
        raise UserError(f"{path} must have 1 to {MAX_ROW_COUNT:,} rows under its header.")
    selected = filter(None, header) if whole else names
    indices = {name: _find_column_index(name, header, path) for name in selected}
    columns = [
        _to_scalar_column(frame.to_series(index)).alias(name) for name, index in indices.items()
    ]
    unused = {
        name: frame.to_series(index)
        for index, name in enumerate(header)
        if name and index not in indices.values()
    }
    return UserTable(
        path, pl.DataFrame([*columns, frame[LINE_COLUMN]]), pl.DataFrame(unused), decimal, typed
    )


def _to_scalar_column(column: pl.Series) -> pl.Series:
    """Convert to numbers, booleans or text. A duration becomes seconds, and a list JSON."""
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if column.dtype == pl.Float32:
        return column.cast(pl.String).cast(pl.Float64)  # 0.1, not 0.10000000149
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String):
        return column
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        texts = [None if x is None else json.dumps(x, default=str) for x in column.to_list()]
        return pl.Series(texts, dtype=pl.String)
    return column.cast(pl.String)


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _find_column_index(name: str, header: list[str], path: Path) -> int:
    indices = [index for index, cell in enumerate(header) if cell == name]
    indices = indices or [
        i for i, cell in enumerate(header) if _normalize_name(cell) == _normalize_name(name)
    ]
    if not indices:
        raise UserError(f"{path}: {unknown('column', name, filter(None, header))}")
    if len(indices) > 1:
        raise UserError(f"{path} has {len(indices)} columns named {name!r}.")
    return indices[0]


def _read_parquet(path: Path) -> tuple[list[str], pl.DataFrame]:
    frame = pl.scan_parquet(path, glob=False).head(MAX_ROW_COUNT + 1).collect()
    return frame.columns, frame.with_columns(pl.int_range(1, pl.len() + 1).alias(LINE_COLUMN))


def _read_delimited(path: Path, names: Sequence[str]) -> tuple[list[str], pl.DataFrame]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as Parquet.") from None
    separator, header_line, header = _find_header(text[:1_000_000], names)
    body = "".join(text.split("\n", header_line)[header_line:])
    if not body.strip():
        return header, pl.DataFrame()
    # One column more than the header, to catch a row with too many cells.
    cells = [str(index) for index in range(len(header) + 1)]
    frame = pl.read_csv(
        f"{separator.join(cells)}\n{body}".encode(),
        separator=separator,
        infer_schema=False,
        truncate_ragged_lines=True,
        n_rows=MAX_ROW_COUNT + 1,
    )
    if len(frame) > MAX_ROW_COUNT:
        return header, frame
    frame = frame.select(pl.all().fill_null("").str.strip_chars())
    frame = frame.with_columns(
        pl.int_range(header_line + 1, pl.len() + header_line + 1).alias(LINE_COLUMN)
    )
    filled_count = pl.sum_horizontal(pl.col(cells) != "")
    is_repeated_header = pl.all_horizontal(
        pl.col(cell) == name for cell, name in zip(cells, header, strict=False)
    )
    frame = frame.filter(filled_count > 0, ~is_repeated_header)
    first = pl.col(cells[0])
    is_last_and_sparse = (pl.col(LINE_COLUMN) == pl.col(LINE_COLUMN).max()) & (
        filled_count < filled_count.max()
    )
    for reason, rows in (
        ("has more cells than the header: is there a decimal comma?", pl.col(cells[-1]) != ""),
        ("is a note, not a result: remove it.", (filled_count == 1) & (len(header) > 2)),
        (
            "is a total, not a result: remove it.",
            first.str.contains(TOTAL_LABEL_PATTERN) & first.is_unique() & is_last_and_sparse,
        ),
    ):
        if len(found := frame.filter(rows)):
            raise UserError(f"{path}, row {found[LINE_COLUMN][0]} {reason}")
    return header, frame


def _find_header(text: str, names: Sequence[str]) -> tuple[str, int, list[str]]:
    """Return the separator, line number and cells of the first row with the most `names`."""
    expected, rows = set(map(_normalize_name, names)), []
    for separator in SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for cells in itertools.islice(reader, MAX_TITLE_LINE_COUNT):
            rows.append((separator, reader.line_num, [cell.strip() for cell in cells]))

    def score_row(row: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, line, cells = row
        return len(expected & set(map(_normalize_name, cells))), sum(map(bool, cells)), -line

    return max(rows, key=score_row, default=(",", 0, []))
