"""Conversion of a command's output to a trial's steps and result."""

import json
import re
from pathlib import Path

from evoarch.errors import AbortSearch
from evoarch.support.secrets import redact_secrets
from evoarch_user_problems.output_lines import (
    SIZE_UNITS,
    SPLIT_BANNER,
    SPLIT_HEADER,
    TIME_UNITS,
    LineParser,
    Reading,
)
from evoarch_user_problems.output_series import (
    HEADER_LABELS,
    PATTERN_HINT,
    REPETITION_LABELS,
    SUBSET_LABELS,
    Aggregate,
    MetricSeries,
    OutputLine,
    create_ambiguity_error,
)

MAX_METRIC_COUNT = 50

_ANSI_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x08")
_PROGRESS_BAR = re.compile(r".*\[[\d:]+(?:<[\d:?]+)?, [^\]]*(?:/s|s/)[^\]]*\]")  # tqdm
_LABEL_PATTERNS = (
    # "fold 1", "fold_id=1", "[CV 1/5]"
    rf"""k?(?P<label>{"|".join(REPETITION_LABELS + SUBSET_LABELS)})(?:_?(?:id|idx|index|num))?"""
    r"""["']?[ _#=:\[-]{0,3}(?P<value>\d+)(?![\w-]|\.\w|,\d|/\D)""",
    # "dataset=iris"
    rf"""(?P<label>fold|{"|".join(SUBSET_LABELS)})["']? ?[=:] ?["']?(?P<value>[^\W\d][\w-]*)""",
    r"(?P<label>fold) (?P<value>[a-z])\b",
    r"(?P<value>\d+)(?:st|nd|rd|th) (?P<label>fold|split|run)\b",
    r"(?P<value>\d+)(?:/| of )\d+ (?P<label>fold|split|run|seed)s?\b",
)
_LABELS = [re.compile(rf"(?<![^\W_]){pattern}", re.IGNORECASE) for pattern in _LABEL_PATTERNS]
_PROGRESS = re.compile(
    r"""\b(epoch|step|iter|iteration|round)["']?[ #=:\[]{0,3}(\d{1,18})""", re.IGNORECASE
)


class OutputParser:
    """Reads the output of one trial line by line."""

    def __init__(
        self, line_parser: LineParser, aggregate: Aggregate | None, units_path: Path
    ) -> None:
        """Create a parser. `units_path` is a file that all trials of the search share."""
        self._line_parser, self._aggregate, self._units_path = line_parser, aggregate, units_path
        self._keys = line_parser.keys
        self._series: dict[str, MetricSeries] = {}
        self._units: dict[str, str] = {}
        self._labels: dict[str, str] = {}
        self._progress: dict[str, int] = {}
        self._restart_count = 0
        self._section: tuple[str, int] | None = None
        self._banner: re.Match[str] | None = None
        self._has_progress_bar = self._ignores_progress_bars = False
        self._accepts_bare_values = self._keys == ["score"]
        self._unparsed: dict[str, AbortSearch] = {}
        """For each key, the error to raise unless a valid value follows."""

    def parse_line(self, text: str) -> dict[str, float] | None:
        """Record the metrics in one line.

        Returns:
            The line's metrics if it is a step of the learning curve, or else None.

        Raises:
            AbortSearch: If the line makes the value of a key ambiguous.
        """
        text = self._select_visible_text(text)
        readings = self._line_parser.parse_keys(self._prepend_section(text))
        line = self._track_position(text, bool(readings))
        if readings:
            self._accepts_bare_values = False
        elif self._accepts_bare_values and (bare := self._line_parser.parse_bare_value(text)):
            readings = {"score": [bare]} if re.search(r"(?i)\d|nan|inf", text) else {}
        for key in self._keys:
            if key not in readings and key not in self._series:
                self._detect_other_format(key, text)
        for name, reading in self._line_parser.parse_other_metrics(text).items():
            if name in self._series or len(self._series) + len(readings) < MAX_METRIC_COUNT:
                readings[name] = [reading]

        metrics = {}
        for name, found in readings.items():
            if unparsed := [reading.text for reading in found if reading.value is None]:
                self._reject_value(name, unparsed[0], text)
                continue
            self._unparsed.pop(name, None)
            if name not in self._series:
                self._series[name] = MetricSeries(name, self._aggregate, name in self._keys)
            found = [self._convert_unit(name, reading) for reading in found]
            self._series[name].add_line(line, found)
            metrics[name] = found[-1].value or 0.0
        is_step = self._keys[0] in metrics and self._series[self._keys[0]].is_curve
        return metrics if is_step else None

    def compute_metrics(self) -> dict[str, float]:
        """Return the result for each metric, after the last line.

        Raises:
            AbortSearch: If the value of a key is ambiguous or has an unsupported format.
        """
        for error in self._unparsed.values():
            raise error
        return {name: series.compute_result() for name, series in self._series.items()}

    def _select_visible_text(self, text: str) -> str:
        """Reduce a redrawn line to its last state with a key, and prefer text to progress bars."""
        segments = _ANSI_ESCAPE.sub("", text).rstrip().split("\r")
        has_key = self._line_parser.parse_keys
        text = segments[-1]
        if len(segments) > 1:
            text = next(filter(has_key, reversed(segments)), text)
        self._has_progress_bar |= any(map(_PROGRESS_BAR.match, segments))
        bar = _PROGRESS_BAR.match(text)
        printed = text[bar.end() :] if bar else text
        if self._has_progress_bar and has_key(printed):
            self._ignores_progress_bars = True
        return printed if self._ignores_progress_bars else text

    def _prepend_section(self, text: str) -> str:
        """Label the lines that belong to a data split.

        Those are the lines that are indented below a header such as `"val": {`, and a line with a
        key directly below a banner such as `== Validation ==`.
        """
        indentation = len(text) - len(text.lstrip())
        previous_banner, self._banner = self._banner, SPLIT_BANNER.fullmatch(text[:200])
        if header := SPLIT_HEADER.fullmatch(text[:200]):
            self._section = (header[1], indentation)
        elif self._section and indentation > self._section[1]:
            return f"[{self._section[0]}] {text}"
        else:
            self._section = None
        if previous_banner and text.lstrip().startswith(tuple(k.split()[-1] for k in self._keys)):
            return f"[{previous_banner[1]}] {text}"
        return text

    def _track_position(self, text: str, has_key: bool) -> OutputLine:
        matches = [match for pattern in _LABELS for match in pattern.finditer(text)]
        labels = {match["label"].lower(): match["value"] for match in matches}
        labels = {name: x for name, x in labels.items() if has_key or name in HEADER_LABELS}
        self._labels |= labels
        progress = {word.lower(): int(number) for word, number in _PROGRESS.findall(text)}
        if progress.get("epoch", 2) < min(self._progress.get("epoch", 0), 2):
            self._restart_count += 1
        self._progress |= progress
        return OutputLine(
            redact_secrets(text)[:300],
            tuple(self._labels.items()),
            bool(labels),
            tuple(self._progress.values()),
            self._restart_count,
        )

    def _detect_other_format(self, key: str, text: str) -> None:
        """Remember a line such as `Loss 0.25`, to explain why the key `loss` was never found."""
        name = "[ _/.-]".join(map(re.escape, re.split("[ _/.-]", key)))
        pattern = rf"(?<![^\W_]){name}(?: is| of)?[\s\"'=:|>-]+[-+]?\d*[.,]\d"
        if re.search(pattern, text, re.IGNORECASE):
            self._unparsed[key] = create_ambiguity_error(
                f"has no {key}=VALUE or {key}: VALUE, but has this line",
                [text],
                f"Set problem.key to the name as it is printed, or {PATTERN_HINT}.",
            )

    def _reject_value(self, name: str, value: str, text: str) -> None:
        if name not in self._keys:
            return
        reason = f"gives {name!r} as {value!r}, which is not one unambiguous number"
        if re.fullmatch(r"[-+]?\d{1,3}(,\d{3}|( \d{3})+([.,]\d+)?)", value):
            fix = (
                f"Set problem.decimal to the decimal separator, comma or point, or {PATTERN_HINT}."
            )
            raise create_ambiguity_error(reason, [text], fix)
        fix = f"Print one number, or set {PATTERN_HINT}."
        self._unparsed[name] = create_ambiguity_error(reason, [text], fix)

    def _convert_unit(self, name: str, reading: Reading) -> Reading:
        """Convert to the unit in which the search first saw the metric: 1.2s follows 900ms."""
        if not reading.unit or reading.value is None:
            return reading
        if name not in self._units:
            # Appending is atomic, so parallel trials agree on the first entry.
            with self._units_path.open("a+", encoding="utf-8") as file:
                file.seek(0)
                if name not in dict(map(json.loads, file)):
                    file.write(json.dumps([name, reading.unit]) + "\n")
                file.seek(0)
                self._units |= dict(map(json.loads, reversed(file.readlines())))
        for scales in (TIME_UNITS, SIZE_UNITS):
            if reading.unit in scales and self._units[name] in scales:
                factor = scales[reading.unit] / scales[self._units[name]]
                return reading._replace(value=reading.value * factor)
        return reading
