import json
import math
from pathlib import Path

import pytest

from evoarch import UserError
from evoarch.spaces import read_space


def read_text(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return read_space(Path(name))


def test_scalars_follow_the_yaml_1_2_core_schema():
    """The expected values are those of section 10.3.2 of the specification."""
    text = (
        "a: [.inf, -.Inf, 0x10, 0o14, 010, 1e-3, +12e03, -.5, no, on, TRUE, ~, 2024-01-01, 1:30, =]"
    )
    numbers = [math.inf, -math.inf, 16, 12, 10, 0.001, 12000.0, -0.5]
    others = ["no", "on", True, None, "2024-01-01", "1:30", "="]
    assert read_text("space.yaml", text) == {"a": numbers + others}


@pytest.mark.parametrize("name", ["space.json", "space.yaml"])
@pytest.mark.parametrize(
    "text",
    [
        '{"depth": {"_type": "choice", "_value": [3,6,7, 12, 40]}}',
        '{"a": [0,1, 0,5]}',
        '{\n\t"a"\n\t:\t["\\ud83d\\ude00", "\x7f\x85"]\n}',
        '{"<<": [1, Infinity], "' + "k" * 2000 + '": [2]}',
    ],
    ids=lambda text: text[:12],
)
def test_valid_json_is_read_as_json(name, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert read_text(name, text, encoding) == json.loads(text)


def test_yaml_list_with_uneven_spaces_is_read_unless_ambiguous():
    assert read_text("space.yaml", "a: [3,6,7, 12, 40]") == {"a": [3, 6, 7, 12, 40]}
    with pytest.raises(UserError, match="decimal commas"):
        read_text("space.yaml", "a: [0,5, 1, 2]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n// depth\n"a": [1, 2]}', "line 2"),
        ('{"a": [1], "a": [2]}', "repeats 'a'"),
        ("[" * 100 + "]" * 100, "nested"),
        ("[" * 100_000, "nested"),
    ],
    ids=lambda text: text[:12],
)
def test_invalid_json_file_is_rejected_with_the_cause(text, message):
    with pytest.raises(UserError, match=rf"space\.json.*{message}"):
        read_text("space.json", text)
