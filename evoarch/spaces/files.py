"""The reader of space files in JSON or YAML."""

import itertools
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ruamel import yaml
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor

from evoarch.errors import UserError

MAX_FILE_BYTES = 1_000_000
MAX_VALUE_COUNT = 200_000
MAX_DEPTH = 30

_MISTYPED_LIST_ITEM = re.compile(r"[-+\d.]*\d[,;][-+\d.,; ]+|.*; .*")


class _CoreSchemaConstructor(SafeConstructor):
    """Reads dates and `=` as strings, as the core schema of YAML 1.2 does."""


for _tag in ("timestamp", "value"):
    _CoreSchemaConstructor.add_constructor(
        f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str
    )


def read_space(path: Path) -> Any:
    """Read the declaration of a space from a file.

    Args:
        path: The file. It is read as JSON if its content is valid JSON or its suffix is `.json`,
            and as YAML 1.2 otherwise.

    Returns:
        The declaration, as nested dicts and lists.

    Raises:
        UserError: If the file is malformed, ambiguous or too large.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than a space may be ({MAX_FILE_BYTES:,} bytes).")
    try:
        try:
            return _read_json(path)
        except ValueError:
            if path.suffix.lower() == ".json":
                raise
        return _read_yaml(path)
    except RecursionError:
        raise UserError(f"{path} cannot be read: it is nested too deeply.") from None
    except (yaml.YAMLError, UserError, ValueError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def _read_json(path: Path) -> Any:
    document = json.loads(path.read_bytes(), object_pairs_hook=_build_json_object)
    _check_size(document, _get_json_children)
    return document


def _build_json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise UserError(f"an object repeats {key!r}")
        entries[key] = value
    return entries


def _get_json_children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def _read_yaml(path: Path) -> Any:
    reader = yaml.YAML(typ="safe", pure=True)
    reader.Constructor = _CoreSchemaConstructor
    with path.open("rb") as file:
        document = reader.compose(file)
    if document is None:
        raise UserError("it is empty")
    _check_size(document, _get_checked_yaml_children)
    try:
        return reader.constructor.construct_document(document)
    except DuplicateKeyError as error:
        line_number, key = error.problem_mark.line + 1, error.problem.split('"')[1]
        raise UserError(f"line {line_number} repeats {key!r}") from None


def _get_checked_yaml_children(node: yaml.Node) -> Iterable[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [value for _, value in node.value]
    if isinstance(node, yaml.SequenceNode):
        _check_list_separators(node)
        return node.value
    return ()


def _check_size(root: Any, get_children: Callable[[Any], Iterable[Any]]) -> None:
    """Limit the depth and the number of values, counting a YAML alias once for each use."""
    nodes, value_count = [root], 0
    for _ in range(MAX_DEPTH):
        children: list[Any] = []
        for node in nodes:
            children.extend(get_children(node))
            if value_count + len(children) > MAX_VALUE_COUNT:
                raise UserError(f"it has more than {MAX_VALUE_COUNT:,} values")
        nodes, value_count = children, value_count + len(children)
    if nodes:
        raise UserError(f"it is nested more than {MAX_DEPTH} deep")


def _check_list_separators(node: yaml.SequenceNode) -> None:
    """Reject `[0,1, 0,5]` and `[1; 2]`, which are valid YAML with an unintended meaning."""
    location = f"line {node.start_mark.line + 1}"
    unquoted = [item for item in node.value if isinstance(item, yaml.ScalarNode) and not item.style]
    for item in unquoted:
        if _MISTYPED_LIST_ITEM.fullmatch(item.value):
            raise UserError(
                f"{location}: {item.value!r} is one value. Use decimal points, and commas between "
                "values"
            )
    if node.flow_style and all(item.value.lstrip("-").isdigit() for item in unquoted):
        lacks_space = [
            right.start_mark.index - left.end_mark.index == 1
            for left, right in itertools.pairwise(unquoted)
        ]
        # A number has at most one decimal comma, so those in `1,2,4` are separators.
        has_separators_only = any(map(all, itertools.pairwise(lacks_space)))
        if any(lacks_space) and not all(lacks_space) and not has_separators_only:
            raise UserError(
                f"{location} may have decimal commas. Use points, or a space after every comma"
            )
