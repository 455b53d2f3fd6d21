"""Reduction of the values that a command prints for one metric to the trial's result."""

import math
import re
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from evoarch.errors import AbortSearch
from evoarch.support.secrets import redact_secrets
from evoarch_user_problems.output_lines import Reading

Aggregate: TypeAlias = Literal["last", "mean", "min", "max"]

REPETITION_LABELS = ("fold", "cv", "split", "seed", "repeat", "repetition", "run", "trial", "rank")
"""Values with different numbers after one of these words are averaged."""

SUBSET_LABELS = ("dataset", "task", "class", "subject", "client", "model")
"""Values with different names after one of these words need `problem.aggregate`."""

HEADER_LABELS = ("fold", "cv", "split", "seed", "repeat", "repetition", "run", "dataset", "subject")
"""These labels also count in a line without a key. The others are too common in log messages."""

PATTERN_HINT = "problem.pattern to a regular expression with a group around the value"

_SUMMARY = re.compile(
    r"(?<![a-z])(mean|average|avg|median|overall|total|final|best|last|cv|oof|summary|result)",
    re.IGNORECASE,
)
_SPREAD = re.compile(r"\b(std|stddev|stdev|deviation|variance|sem)\b[\w. ]*$", re.IGNORECASE)
_EXTREME = re.compile(r"\b(best|worst|min|max|lowest|highest)\b[\w ]*$", re.IGNORECASE)
_OTHER_QUANTITY = re.compile(
    r"\b(baseline|reference|initial|target|teacher|random|previous|delta|aux\w*|reg\w*|patience)"
    r"\b[\w ]*$",
    re.IGNORECASE,
)
_WORD = re.compile(r"\b[^\W\d]+")


class OutputLine(NamedTuple):
    """A line of output, with the state that it and earlier lines have set."""

    text: str
    labels: tuple[tuple[str, str], ...]
    """The latest value of each label, such as `(("fold", "2"),)`."""

    has_label: bool
    progress: tuple[int, ...]
    """The latest epoch or step numbers."""

    restart_count: int
    """How often the epoch number has decreased."""


class _Entry(NamedTuple):
    value: float
    line: OutputLine
    reading: Reading

    @property
    def template(self) -> tuple[str, ...]:
        """The words before the value, which are equal for lines from one print statement."""
        return tuple(_WORD.findall(self.reading.prefix))


def create_ambiguity_error(reason: str, lines: Sequence[str], fix: str) -> AbortSearch:
    """Create the error that ends the search, quotes `lines` and says what to set."""
    quoted = "".join(f"\n  {redact_secrets(line).strip()[:300]}" for line in dict.fromkeys(lines))
    return AbortSearch(f"The command's output {reason}:{quoted}\n{fix}")


class MetricSeries:
    """The values of one metric in one trial: a learning curve, or one curve per fold."""

    def __init__(self, name: str, aggregate: Aggregate | None, is_key: bool) -> None:
        """Create an empty series. Ambiguous output is an error only if the metric `is_key`."""
        self._name, self._is_key = name, is_key
        self._aggregate = aggregate if is_key else None
        self._entries: list[_Entry] = []
        self._changed_labels: set[str] = set()
        self._qualifier_runs: list[_Entry] = []

    @property
    def is_curve(self) -> bool:
        """Whether the values so far are the steps of one training."""
        is_sample = self._aggregate == "mean" and len(self._entries) > 1
        return not self._changed_labels and not is_sample

    def add_line(self, line: OutputLine, readings: Sequence[Reading]) -> None:
        """Append the `readings` of one line, all of which have a value.

        Raises:
            AbortSearch: If the key names several quantities, such as training and validation loss.
        """
        entries = [_Entry(r.value, line, r) for r in readings if r.value is not None]
        if not self._aggregate and len({reading.text for reading in readings}) > 1:
            raise self._create_duplicate_error(entries)
        for entry in entries:
            if self._entries:
                previous = self._entries[-1]
                if self._is_key and self._aggregate != "last":
                    self._validate_split(previous, entry)
                self._changed_labels |= _find_changed_labels(previous.line, line)
                if not self._is_key and previous.line.labels == line.labels:
                    self._entries.pop()
            if self._is_key and not self._aggregate:
                self._validate_qualifier(entry)
            self._entries.append(entry)

    def compute_result(self) -> float:
        """Return the last value, the mean over folds, or the requested aggregate.

        Raises:
            AbortSearch: If there are several final values and no evident way to combine them.
        """
        if self._aggregate == "last":
            return self._entries[-1].value
        while len(self._entries) > 1 and self._ends_with_other_statistic():
            self._entries.pop()
        last = self._entries[-1]
        groups = self._group_entries()
        if len(groups) > 1 and self._ends_with_summary(groups):
            return last.value
        if self._aggregate:
            entries = self._get_final_entries(groups) if len(groups) > 1 else self._entries
            return _aggregate_values([entry.value for entry in entries], self._aggregate)
        if self._changed_labels.intersection(REPETITION_LABELS):
            return _aggregate_values([e.value for e in self._get_final_entries(groups)], "mean")
        if self._is_key and (self._changed_labels or len(groups) > 2):
            raise self._create_aggregate_error([group[-1] for group in groups])
        if self._is_key and self._ends_with_other_quantity():
            raise self._create_duplicate_error(self._entries[-2:])
        is_one_value_each = len(self._qualifier_runs) == len(self._entries) > 1
        if is_one_value_each and all(entry.reading.qualifier for entry in self._entries):
            raise self._create_duplicate_error(self._entries)
        return last.value

    def _group_entries(self) -> list[list[_Entry]]:
        """Group by fold, or without labels by restarts of the epoch number. The latest is last."""
        groups: dict[object, list[_Entry]] = {}
        for entry in self._entries:
            labels = tuple(pair for pair in entry.line.labels if pair[0] in self._changed_labels)
            group_id = labels if self._changed_labels else entry.line.restart_count
            groups[group_id] = groups.pop(group_id, [])
            groups[group_id].append(entry)
        if self._changed_labels:
            groups.pop((), None)  # printed before the first fold
        return list(groups.values())

    def _ends_with_other_statistic(self) -> bool:
        """Return whether the last value is a standard deviation, or that of the best fold."""
        last = self._entries[-1]
        if _SPREAD.search(last.reading.prefix):
            return True
        is_extreme = self._changed_labels and _EXTREME.search(last.reading.prefix)
        return bool(is_extreme) and all(e.template != last.template for e in self._entries[:-1])

    def _ends_with_other_quantity(self) -> bool:
        """Return whether the last value has a name of its own, as `baseline loss` has."""
        *earlier, last = self._entries
        if not earlier or any(entry.template == last.template for entry in earlier):
            return False
        return bool(_OTHER_QUANTITY.search(last.reading.prefix))

    def _ends_with_summary(self, groups: list[list[_Entry]]) -> bool:
        last = self._entries[-1]
        if last.line.has_label or any(entry.template == last.template for entry in groups[0]):
            return False
        return groups[0][-1].line.has_label or bool(_SUMMARY.search(last.reading.prefix))

    def _get_final_entries(self, groups: list[list[_Entry]]) -> list[_Entry]:
        """Return each group's last value from a print statement that all groups share."""
        by_template = [{entry.template: entry for entry in group} for group in groups]
        for entry in reversed(groups[-1]):
            if all(entry.template in entries for entries in by_template):
                return [entries[entry.template] for entries in by_template]
        final_entries = [group[-1] for group in groups]
        if (
            self._is_key
            and not self._aggregate
            and not all(e.line.has_label for e in final_entries)
        ):
            raise self._create_aggregate_error(final_entries)
        return final_entries

    def _validate_split(self, previous: _Entry, entry: _Entry) -> None:
        if _get_split(previous.reading) == _get_split(entry.reading):
            return
        readings = (previous.reading, entry.reading)
        is_training_remark = all(  # "Training has finished, loss=0.25"
            _get_split(r) in ("", "train") and not (r.split and r.qualifier.lower() == r.split)
            for r in readings
        )
        if not is_training_remark:
            raise self._create_duplicate_error([previous, entry])

    def _validate_qualifier(self, entry: _Entry) -> None:
        """Reject alternating lines, such as `generator loss` and `critic loss`."""
        qualifier, runs = entry.reading.qualifier, self._qualifier_runs
        if _SUMMARY.search(entry.reading.prefix) or (
            runs and runs[-1].reading.qualifier == qualifier
        ):
            return
        runs.append(entry)
        qualifiers = [run.reading.qualifier for run in runs[-4:]]
        if qualifiers[:2] == qualifiers[2:] and not self._changed_labels:
            raise self._create_duplicate_error(runs[-2:])

    def _create_duplicate_error(self, entries: Sequence[_Entry]) -> AbortSearch:
        readings = sorted(
            (entry.reading for entry in entries), key=lambda r: _get_split(r) != "val"
        )
        qualifiers = dict.fromkeys(reading.split or reading.qualifier for reading in readings)
        keys = " or ".join(f"'{word} {self._name}'" for word in qualifiers if word)
        fix = f"Set problem.key to {keys}, or " if keys and len(qualifiers) > 1 else "Set "
        return create_ambiguity_error(
            f"has more than one {self._name!r}",
            [entry.line.text for entry in entries[:3]],
            f"{fix}{PATTERN_HINT}. If the last value is the result, set problem.aggregate=last.",
        )

    def _create_aggregate_error(self, entries: Sequence[_Entry]) -> AbortSearch:
        return create_ambiguity_error(
            f"has {len(entries)} final values of {self._name!r} and no summary",
            [entry.line.text for entry in entries[-3:]],
            "Set problem.aggregate to mean, min, max or last, or print the result on a last line.",
        )


def _find_changed_labels(previous: OutputLine, line: OutputLine) -> set[str]:
    old_labels = dict(previous.labels)
    changed = {name for name, value in line.labels if old_labels.get(name, value) != value}
    if line.progress > previous.progress:  # one training may print a new seed for each epoch
        return changed & {"fold", "cv"}
    return changed


def _get_split(reading: Reading) -> str:
    """Normalize the split word to `train`, `val`, `test` or the empty string."""
    if reading.split.startswith(("train", "test")):
        return reading.split.removesuffix("ing")
    return reading.split and "val"


def _aggregate_values(values: Sequence[float], aggregate: Aggregate) -> float:
    if aggregate == "mean":
        return statistics.fmean(values) if all(map(math.isfinite, values)) else sum(values)
    numbers = [value for value in values if not math.isnan(value)]
    return (min if aggregate == "min" else max)(numbers, default=math.nan)
