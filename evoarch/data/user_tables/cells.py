"""Parsing of a table's cells as numbers, durations and categories."""

import math
import re
from pathlib import Path

import polars as pl

from evoarch.arrays import Floats
from evoarch.errors import UserError

MISSING_VALUES = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "–", "—"]
MALFORMED_NUMBER = r"^#|^\S*\D\s[\d.,]+$|^[\d.,]+\s\D+$"
LINE_COLUMN = "\0line"

SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "ms": 0.001, "m": 60, "s": 1}
_DURATION_TERM = r"(\d++(?:[.,]\d++)?) ?(d|h|ms|m|s)(?:ays?|ours?|rs?|inutes?|ins?|econds?|ecs?)?"

# A separator is certainly the decimal one unless it could also group thousands.
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(\{0}\d{{3}})+"
_DECIMAL = r"^[-+]?(\d[\d\{1}]*)?\{0}\d+(?i:e[-+]?\d+)?$"


class UserTable:
    """The result of `read_user_table`.

    Attributes:
        path: The file.
        columns: The requested columns, under the requested names.
        unused: The file's other columns.
    """

    def __init__(
        self,
        path: Path,
        columns: pl.DataFrame,
        unused: pl.DataFrame,
        decimal: str | None,
        typed: bool,
    ):
        self.path, self.columns, self.unused, self._typed = path, columns, unused, typed
        self._decimal = {"point": ".", "comma": ",", None: None}[decimal]

    def error(self, name: str, row: int, fault: str) -> UserError:
        """Create an error that quotes the cell at `name` and `row`, followed by `fault`."""
        line, value = self.columns[LINE_COLUMN][int(row)], self.columns[name][int(row)]
        return UserError(
            f"{self.path}, row {line}: {value or ''!r} in the column {name!r} {fault}."
        )

    def numbers(self, name: str) -> Floats:
        """Parse a column as numbers, with NaN for missing values.

        Raises:
            UserError: If a cell is not a number, or its decimal separator is ambiguous.
        """
        numbers, is_invalid = self._parse_numbers(name)
        if is_invalid.any():
            raise self.error(name, is_invalid.arg_true()[0], "is not a number")
        return numbers.to_numpy(writable=True)

    def seconds(self, name: str) -> Floats:
        """Parse a column of seconds or durations: `0 days 00:01:30.5`, `1.5min`, `1h 2m`."""
        column = self.columns[name]
        if column.dtype != pl.String or not column.str.contains(r"\d:\d|\d ?[dhms]").any():
            return self.numbers(name)
        durations = {text: _parse_duration(text) for text in column.drop_nulls().unique()}
        for text in (text for text, seconds in durations.items() if seconds is None):
            raise self.error(name, (column == text).arg_true()[0], "is not a duration")
        return column.replace_strict(durations, return_dtype=pl.Float64).to_numpy(writable=True)

    def values(self, name: str) -> pl.Series:
        """Parse a column as integers, floats or booleans if all cells are, or else as text."""
        column = self.columns[name]
        if column.dtype == pl.Boolean or column.dtype.is_integer():
            return column
        numbers, is_invalid = self._parse_numbers(name)
        if not is_invalid.any() and numbers.count():
            if column.dtype == pl.String and self._has_numeric_codes(name, numbers):
                return column.replace("", None)
            is_integral = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
            return numbers.cast(pl.Int64) if is_integral else numbers
        column = column.cast(pl.String).str.normalize("NFC").replace("", None)
        is_malformed = is_invalid & column.str.contains(MALFORMED_NUMBER)
        if numbers.count() > is_invalid.sum() and is_malformed.any():
            raise self.error(name, is_malformed.arg_true()[0], "is not a number, unlike most there")
        normalized = column.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".\0")
        if normalized.is_in(["true", "false"]).all() and normalized.count():
            return normalized == "true"
        if normalized.n_unique() < column.n_unique():
            first = column.is_first_distinct() & ~normalized.is_first_distinct()
            row = first.arg_true()[0]
            raise self.error(
                name, row, f"is also written {column.filter(normalized == normalized[row])[0]!r}"
            )
        return column

    def _has_numeric_codes(self, name: str, numbers: pl.Series) -> bool:
        """Return whether parsing as numbers would merge distinct cells, such as bit strings."""
        column = self.columns[name]
        digits = column.str.contains(r"^\d+$").fill_null(False)
        if (digits & (numbers >= 2**53)).any():
            return True
        if self._typed:
            return column.filter(numbers.is_not_null()).n_unique() > numbers.drop_nulls().n_unique()
        spellings = column.filter(digits).unique(maintain_order=True)
        if len(
            duplicates := spellings.filter(spellings.str.strip_chars_start("0").is_duplicated())
        ):
            reason = "is also written with other leading zeros: if these are codes, add a letter"
            raise self.error(name, (column == duplicates[0]).arg_true()[0], reason)
        return False

    def _parse_numbers(self, name: str) -> tuple[pl.Series, pl.Series]:
        """Return the numbers in a column, and a mask of the cells that are not numbers."""
        column = self.columns[name]
        if column.dtype != pl.String:
            numbers = column.cast(pl.Float64, strict=False)
            return numbers.fill_nan(None), numbers.is_null() & column.is_not_null()
        text = _normalize_number_text(column)
        separator = self._decimal or self._infer_decimal_separator(name, text)
        group = "," if separator == "." else "."
        grouped = text.str.contains(_GROUPED.format(group) + rf"(\{separator}\d*)?$")
        ungrouped = text.zip_with(
            ~grouped.fill_null(False), text.str.replace_all(group, "", literal=True)
        )
        if separator == ",":
            ungrouped = ungrouped.str.replace_many({",": ".", ".": ","})
        numbers = ungrouped.cast(pl.Float64, strict=False)
        missing = text.str.to_lowercase().is_in(MISSING_VALUES).fill_null(True)
        percent = column.str.ends_with("%")
        if (percent & numbers.is_not_null()).any() and (lacks_percent := ~percent & ~missing).any():
            raise self.error(
                name, lacks_percent.arg_true()[0], "has no % sign, unlike others there"
            )
        return numbers.fill_nan(None), numbers.is_null() & ~missing

    def _infer_decimal_separator(self, name: str, text: pl.Series) -> str:
        """Infer the separator from this column's numbers, or else from all columns."""
        if not text.str.contains(r"^[-+]?[\d.,]*[.,]\d").any():
            return "."
        separators = _find_decimal_separators(text)
        if not separators:
            others = (*self.columns, *self.unused)
            separators = set().union(
                *(
                    _find_decimal_separators(_normalize_number_text(c))
                    for c in others
                    if c.dtype == pl.String
                )
            )
        if len(separators) == 1:
            return separators.pop()
        commas = text.str.contains(r"^[-+]?[\d.]*,[\d.,]+$")
        if not commas.any():
            return "."
        reason = (
            "may have a decimal comma or group thousands: set problem.decimal to comma or point"
        )
        if _find_decimal_separators(text):
            reason = "has a decimal comma, but others there have a decimal point"
        raise self.error(name, commas.arg_true()[0], reason)


def _parse_duration(text: str) -> float | None:
    if (text := text.lower()) in MISSING_VALUES or text == "nat":
        return math.nan
    text = re.sub(r"(\d+):(\d\d):(\d\d(?:[.,]\d+)?)", r"\1h \2m \3s", text)
    if not re.fullmatch(f"(?:{_DURATION_TERM},? ?)+", text):
        return None
    return sum(
        float(x.replace(",", ".")) * SECONDS_PER_UNIT[unit]
        for x, unit in re.findall(_DURATION_TERM, text)
    )


def _normalize_number_text(column: pl.Series) -> pl.Series:
    """Normalize the minus sign, and remove `%` and spaces or apostrophes between thousands."""
    text = (
        column.str.normalize("NFKC")
        .str.strip_suffix("%")
        .str.strip_chars()
        .str.replace("−", "-", literal=True)
    )
    has_spaces = text.str.contains(r"^[-+]?\d{1,3}([\s'’]\d{3})+([.,]\d*)?$").fill_null(False)
    return (
        text.zip_with(~has_spaces, text.str.replace_all(r"[\s'’]", ""))
        if has_spaces.any()
        else text
    )


def _find_decimal_separators(text: pl.Series) -> set[str]:
    separators = set()
    for separator, other in (".,", ",."):
        could_group = text.str.contains(_GROUPED.format(separator) + "$")
        twice_grouped = text.str.contains(_GROUPED.format(other) + rf"\{other}\d{{3}}$")
        if (
            (text.str.contains(_DECIMAL.format(separator, other)) & ~could_group) | twice_grouped
        ).any():
            separators.add(separator)
    return separators
