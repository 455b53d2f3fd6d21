"""Labels for groups of runs, built from the settings in which the groups differ."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from evoarch.config.registry import KINDS, TOOLBOX_KINDS

Settings = Mapping[str, Any]


def labels(settings: Sequence[Settings]) -> list[str]:
    """Build a short label for each group. Two labels are equal only if their settings are.

    A key is omitted if other keys already determine it, as an algorithm does for its options. A
    value that most groups have is omitted too, so that an ablation is named by what it changes.

    Args:
        settings: Each group's settings, by dotted key.

    Returns:
        One label for each group, in the same order.
    """
    keys = list(dict.fromkeys(key for group in settings for key in group))
    formatted = [{key: _format_value(value) for key, value in group.items()} for group in settings]
    selected = _select_distinguishing_values(formatted, keys)
    for key in keys:
        if key in TOOLBOX_KINDS or (key not in KINDS and not key.startswith("problem.")):
            values = [group.get(key, "none") for group in formatted if key in group or key in KINDS]
            majority_value, count = Counter(values).most_common(1)[0]
            if count > max(len(values) / 2, 1):
                for group in selected:
                    if group.get(key) == majority_value:
                        del group[key]
    return [
        ", ".join(_format_setting(key, values[key], keys) for key in keys if key in values)
        or group.get("algorithm", group.get("study", ""))
        for group, values in zip(settings, selected, strict=True)
    ]


def _select_distinguishing_values(
    groups: Sequence[Mapping[str, str]], keys: Sequence[str]
) -> list[dict[str, str]]:
    """Select a key for those groups that it separates and that no earlier key has separated."""
    selected: list[dict[str, str]] = [{} for _ in groups]
    for key in sorted(keys, key=lambda key: (key not in KINDS, key.startswith("budget."))):
        partitions = defaultdict(list)
        for index, values in enumerate(selected):
            partitions[tuple(values.items())].append(index)
        for indices in partitions.values():
            if len({groups[index].get(key) for index in indices}) > 1:
                for index in indices:
                    selected[index][key] = groups[index].get(key, "none")
    return selected


def _format_value(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_setting(key: str, value: str, keys: Sequence[str]) -> str:
    if key in ("algorithm", "problem", "study"):
        return value
    if key.startswith(("problem:", "method:")):  # a hash of an input of the user's code
        return f"{key.partition(':')[2].removeprefix('objective.')}={value}"
    short_key = key.rpartition(".")[2]
    is_unique = sum(other.rpartition(".")[2] == short_key for other in keys) == 1
    use_short_key = is_unique and not key.startswith(("budget.", "limits."))
    return f"{short_key if use_short_key else key}={value}"
