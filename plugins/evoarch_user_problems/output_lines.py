"""Parsing of the metrics in one line of a command's output."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from evoarch import UserError

DecimalSeparator: TypeAlias = Literal["comma", "point"]

TIME_UNITS = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "sec": 1,
    "min": 60,
    "h": 3600,
}
SIZE_UNITS = {"kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}

_VALUE = (
    r"(?P<number>(?i:[-+−]?(?:nan|inf(?:inity)?|null|none|n/?a)\b"
    r"|[-+−]?(?:\d{1,3}(?: \d{3}(?![\w/%]))+(?:[.,]\d+)?"
    r"|\.?\d+(?:[.,'_\xa0\u202f]\d+)*\.?(?:[ed][-+]?\d+)?)))"
    rf"(?: ?(?P<unit>(?i:{'|'.join(TIME_UNITS | SIZE_UNITS)}))(?![\w=:])|(?P<multiplier>[kKMG]))?"
    r"(?P<suffix>(?:\w|[:/]\d| ?[x×*] ?10(?=[\^*⁻]))*)"
)
_ASSIGNMENT = (
    r"""["']?[ \t]*[=:][ \t]*(?:(?:np\.\w+|(?:tf\.)?[Tt]ensor|[Aa]rray)\()?(?P<list>\[)?["']?"""
    + _VALUE
)
_NAME_START = r"(?<![\w./@-])"
_PAIR = re.compile(rf"{_NAME_START}(?P<name>[^\W\d][\w./@-]{{0,60}}){_ASSIGNMENT}")
_BARE_VALUE = re.compile(rf"\s*{_VALUE}%?\s*")

_SPLIT_WORD = r"train(?:ing)?|val(?:id(?:ation|ating)?)?|dev|eval(?:uation|uating)?|test(?:ing)?"
_SPLIT = re.compile(rf"{_NAME_START}({_SPLIT_WORD})(?![\w/@-]|\.\w)", re.IGNORECASE)
_SPLIT_FIELD = re.compile(
    rf"(?:\b(?:split|phase|mode|stage)\W+|\()({_SPLIT_WORD})\b", re.IGNORECASE
)
SPLIT_HEADER = re.compile(rf"""\W*({_SPLIT_WORD})(?: [a-z]+)?["']?: *\{{?""", re.IGNORECASE)
SPLIT_BANNER = re.compile(
    rf"[\s=*#\[-]*({_SPLIT_WORD})(?: results| set| phase| metrics)?[\s=*#\]:.-]*", re.IGNORECASE
)
_SECOND_VALUE = re.compile(r"(?:,? +| ?(?:-+>|→|/) ?)[-+]?\d*\.\d+(?:e[-+]?\d+)?(?= *(?:$|[,;|]))")
_SPLIT_IN_KEY = re.compile(rf"(?<![a-z])({_SPLIT_WORD})(?![a-z])", re.IGNORECASE)
_QUALIFIER = re.compile(r"""(?:^|(?<![=:])\s|[(\[,|"])([^\W\d]+)(?: |["']: *\{["'])$""")
_RECORD = re.compile(r"\b(best|min|max|lowest|highest|prev|previous|std)\b[\w ]*$", re.IGNORECASE)
_CONTEXT_LENGTH = 200


class Reading(NamedTuple):
    """One occurrence of a metric in a line."""

    value: float | None
    """None if `text` is not one unambiguous number."""

    text: str
    unit: str = ""
    prefix: str = ""
    """The text between the metric's previous occurrence, or the line's start, and this one."""

    split: str = ""
    """The word that names the data split, such as `train` or `val`, in lower case."""

    @property
    def qualifier(self) -> str:
        """The word directly before the metric's name, such as `generator` in `generator loss`."""
        match = _QUALIFIER.search(self.prefix)
        return match[1] if match else ""


def parse_number(text: str, decimal: DecimalSeparator | None = None) -> float | None:
    """Parse a number with either decimal separator and optional thousands separators.

    Returns:
        NaN for a missing value such as `null`. None if `text` is malformed, or is ambiguous like
        `1,250` while `decimal` is None.
    """
    text = text.lower().replace("−", "-")
    if text.lstrip("+-") in ("null", "none", "na", "n/a"):
        return math.nan
    if " " in text and decimal is None:  # "12 345" may be two numbers
        return None
    text = re.sub(r"['_\s]", "", text).replace("d", "e").removesuffix(".")
    has_comma_groups = re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text)
    has_point_groups = re.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", text)
    if text.count(",") + text.count(".") > 1:
        decimal = "point" if has_comma_groups else "comma" if has_point_groups else None
    elif has_comma_groups and decimal is None:
        return None
    if decimal == "point":
        text = text.replace(",", "") if has_comma_groups else text
    else:
        text = text.replace(".", "") if has_point_groups and decimal else text
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return None


class LineParser:
    """Finds `name=0.25`, `name: 0.25` and `"name": 0.25`, or the groups of a user's pattern."""

    def __init__(
        self, keys: Sequence[str], pattern: str | None, decimal: DecimalSeparator | None
    ) -> None:
        """Compile the patterns for `keys`.

        Raises:
            UserError: If `pattern` is not a regular expression with a group for a metric.
        """
        self.keys, self._decimal = list(keys), decimal
        self._pattern = None if pattern is None else _compile_user_pattern(pattern)
        self._groups: dict[str, int] = {}
        if self._pattern:
            self._groups = dict(self._pattern.groupindex) or {self.keys[0]: 1}

    def parse_keys(self, line: str) -> dict[str, list[Reading]]:
        """Return the occurrences in `line` of each optimized metric and each pattern group."""
        readings = {key: self._find_key(key, line) for key in self.keys if key not in self._groups}
        for match in self._pattern.finditer(line) if self._pattern else ():
            for name, group in self._groups.items():
                if match[group] is not None:
                    reading = self.parse_bare_value(match[group]) or Reading(None, match[group])
                    readings.setdefault(name, []).append(reading)
        return {name: found for name, found in readings.items() if found}

    def parse_other_metrics(self, line: str) -> dict[str, Reading]:
        """Return the other metrics. One that occurs twice is named with its qualifiers."""
        matches_by_name: dict[str, list[re.Match[str]]] = {}
        for match in _PAIR.finditer(line):
            if match["name"] not in self.keys and match["name"] not in self._groups:
                matches_by_name.setdefault(match["name"], []).append(match)
        metrics: dict[str, Reading] = {}
        for name, matches in matches_by_name.items():
            readings = _drop_records(self._create_readings(matches, line))
            for reading in readings:
                qualifier = (reading.split or reading.qualifier) if len(readings) > 1 else ""
                if reading.value is not None and not math.isnan(reading.value):
                    metrics.setdefault(f"{qualifier} {name}".strip(), reading)
        return {name: reading for name, reading in metrics.items() if name not in self.keys}

    def parse_bare_value(self, text: str) -> Reading | None:
        """Return the reading for a `text` that consists of one value, or else None."""
        match = _BARE_VALUE.fullmatch(text)
        return self._create_reading(match) if match and not match["suffix"] else None

    def _find_key(self, key: str, line: str) -> list[Reading]:
        longer_keys = tuple(other for other in self.keys if other.endswith(f" {key}"))
        matches = [
            match
            for match in _find_assignments(key, line)
            if not line.endswith(longer_keys, 0, match.start() + len(key))
        ]
        readings = self._create_readings(matches, line)
        split, _, name = key.partition(" ")
        if not readings and name and _SPLIT.fullmatch(split):  # "val loss" in "[val] loss=0.25"
            candidates = self._create_readings(_find_assignments(name, line), line)
            readings = [reading for reading in candidates if reading.split == split.lower()]
        if _SPLIT_IN_KEY.search(key):
            readings = [reading._replace(split="") for reading in readings]
        return _drop_records(readings)

    def _create_readings(self, matches: Sequence[re.Match[str]], line: str) -> list[Reading]:
        readings, previous_end = [], 0
        for match in matches:
            prefix = line[max(previous_end, match.start() - _CONTEXT_LENGTH) : match.start()]
            suffix = line[match.end() : match.end() + _CONTEXT_LENGTH]
            splits = _SPLIT.findall(prefix)[-1:] or _SPLIT_FIELD.findall(suffix) or [""]
            reading = self._create_reading(match)._replace(prefix=prefix, split=splits[0].lower())
            is_list = match["list"] and ("," in reading.text or not suffix.startswith("]"))
            if second_value := _SECOND_VALUE.match(suffix):
                reading = reading._replace(value=None, text=reading.text + second_value[0])
            readings.append(reading._replace(value=None) if is_list else reading)
            previous_end = match.end()
        return readings

    def _create_reading(self, match: re.Match[str]) -> Reading:
        value = None if match["suffix"] else parse_number(match["number"], self._decimal)
        if value is not None and match["multiplier"]:
            value *= MULTIPLIERS[match["multiplier"]]
        text = match.string[match.start("number") : match.end("suffix")]
        return Reading(value, text, (match["unit"] or "").lower())


def _find_assignments(name: str, line: str) -> list[re.Match[str]]:
    if name not in line:
        return []
    return list(re.finditer(f"{_NAME_START}{re.escape(name)}{_ASSIGNMENT}", line))


def _drop_records(readings: list[Reading]) -> list[Reading]:
    """Drop the best-so-far value in `loss=0.3 (best loss=0.2)`."""
    return [reading for reading in readings if not _RECORD.search(reading.prefix)] or readings


def _compile_user_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UserError(
            f"problem.pattern={pattern!r} is not a valid regular expression: {error}."
        ) from None
    if compiled.groups != 1 and not compiled.groupindex:
        raise UserError(
            f"problem.pattern={pattern!r} has {compiled.groups} groups. Put one group around the "
            r"value, as in 'loss (\S+)', or name a group for each metric: 'loss (?P<loss>\S+)'."
        )
    return compiled
