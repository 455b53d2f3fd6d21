"""The nested structure of a design, as a tree whose leaves are the columns of a genotype."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from evoarch.errors import UserError, unknown

ColumnValues: TypeAlias = Sequence[Any]
"""A value for each column, or `ABSENT` where the gene is inactive."""

ABSENT: Any = object()


@dataclass
class Node(ABC):
    """One value in a design, at `path`, such as `layers[0].width`."""

    path: str

    @abstractmethod
    def build_value(self, column_values: ColumnValues) -> Any:
        """Return this node's value in the design, or `ABSENT` if it is inactive."""

    @abstractmethod
    def extract_columns(self, value: Any, column_values: dict[int, Any]) -> None:
        """Store the leaves of `value` in `column_values`. It is the inverse of `build_value`."""

    def _create_error(self, value: Any, expected: str) -> UserError:
        return UserError(f"{self.path or 'A design'} must be {expected}, not {value!r}.")


@dataclass
class Leaf(Node):
    """A gene."""

    column: int

    def build_value(self, column_values: ColumnValues) -> Any:
        return column_values[self.column]

    def extract_columns(self, value: Any, column_values: dict[int, Any]) -> None:
        column_values[self.column] = value


@dataclass
class Constant(Node):
    """A fixed item in a list of genes."""

    value: Any

    def build_value(self, column_values: ColumnValues) -> Any:
        return self.value

    def extract_columns(self, value: Any, column_values: dict[int, Any]) -> None:
        if value != self.value:
            raise self._create_error(value, repr(self.value))


@dataclass
class DictNode(Node):
    """A group of genes. If `is_optional`, it is omitted when none of them is active."""

    members: dict[str, Node] = field(default_factory=dict)
    is_optional: bool = False

    def build_value(self, column_values: ColumnValues) -> Any:
        entries = {
            name: value
            for name, node in self.members.items()
            if (value := node.build_value(column_values)) is not ABSENT
        }
        return ABSENT if self.is_optional and not entries else entries

    def extract_columns(self, value: Any, column_values: dict[int, Any]) -> None:
        if not isinstance(value, Mapping):
            raise self._create_error(value, "a dict")
        for name, member_value in value.items():
            if name not in self.members:
                raise unknown(f"gene of {self.path}" if self.path else "gene", name, self.members)
            self.members[name].extract_columns(member_value, column_values)


@dataclass
class ListNode(Node):
    """A list of genes. For a `Repeat`, `length` is the gene that counts the active items."""

    items: list[Node]
    container_type: type = list
    length: Leaf | None = None

    def build_value(self, column_values: ColumnValues) -> Any:
        item_count = column_values[self.length.column] if self.length else len(self.items)
        if item_count is ABSENT:
            return ABSENT
        values = (node.build_value(column_values) for node in self.items[:item_count])
        active_values = [value for value in values if value is not ABSENT]
        return self.container_type(active_values) if active_values or self.length else ABSENT

    def extract_columns(self, value: Any, column_values: dict[int, Any]) -> None:
        if not isinstance(value, list | tuple) or len(value) > len(self.items):
            raise self._create_error(value, f"a list of at most {len(self.items)}")
        if self.length:
            self.length.extract_columns(len(value), column_values)
        for node, item in zip(self.items, value, strict=False):
            node.extract_columns(item, column_values)


@dataclass
class OneOfNode(Node):
    """A `OneOf`: the gene `type` selects one of the `options`."""

    type: Leaf
    options: dict[str, DictNode]

    def build_value(self, column_values: ColumnValues) -> Any:
        name = column_values[self.type.column]
        if name is ABSENT:
            return ABSENT
        return {"type": name, **self.options[name].build_value(column_values)}

    def extract_columns(self, value: Any, column_values: dict[int, Any]) -> None:
        if not isinstance(value, Mapping) or value.get("type") not in list(self.options):
            raise self._create_error(
                value, f"a dict whose type is one of {', '.join(self.options)}"
            )
        members = dict(value)
        name = members.pop("type")
        self.type.extract_columns(name, column_values)
        self.options[name].extract_columns(members, column_values)
