"""Expansion of a command's placeholders to one trial's arguments, without a shell."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from evoarch import UserError
from evoarch.errors import unknown

CONTEXT_PLACEHOLDERS = ("id", "seed", "folder", "device", "fidelity", "design")
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([\w.\[\]/@+-]+)(?:\?([^{}]*))?\}")
SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|\d?>>?|<|2>&1")


class CommandLine:
    def __init__(
        self, command: str | Sequence[str], paths: Sequence[str], genes: Sequence[str]
    ) -> None:
        """Split `command` into words and validate its placeholders.

        Args:
            command: A string in shell syntax, or a list of words.
            paths: The paths in a design that a placeholder may name.
            genes: The genes that the command must receive, directly or as node of a group.

        Raises:
            UserError: If the command is malformed, needs a shell or would ignore a gene.
        """
        try:
            self.words = (
                shlex.split(command) if isinstance(command, str) else list(map(str, command))
            )
        except ValueError as error:
            raise UserError(f"problem.command cannot be read: {error}.") from None
        if not self.words:
            raise UserError("problem.command is empty.")
        for word in filter(
            SHELL_OPERATOR.fullmatch, self.words if isinstance(command, str) else ()
        ):
            raise UserError(
                f"The command runs without a shell, so it cannot use {word}. Put that in a script."
            )
        self.placeholders = {
            m[1] for word in self.words for m in PLACEHOLDER.finditer(word) if m[1]
        }
        for name in sorted(self.placeholders - {*paths, *CONTEXT_PLACEHOLDERS}):
            raise unknown("placeholder in the command", name, [*paths, *CONTEXT_PLACEHOLDERS])
        self._paths = set(paths)
        for gene in genes if "design" not in self.placeholders else ():
            if not any(_covers_gene(name, gene) for name in self.placeholders):
                raise UserError(f"The command would ignore the gene {gene}: pass it as {{{gene}}}.")

    def build_arguments(self, design: dict[str, Any], context: Mapping[str, Any]) -> list[str]:
        """Fill the placeholders. A word with an inactive gene is omitted with its `--flag`."""
        values = {k: v for k, v in context.items() if k not in self._paths} | _flatten_design(
            design, ""
        )

        def fill_placeholder(match: re.Match[str]) -> str:
            if not match[1]:
                return match[0][0]
            if match[2] is not None:
                return match[2] if values[match[1]] else ""
            value = values[match[1]]
            return value if isinstance(value, str) else json.dumps(value, default=str)

        arguments, follows_flag = list[str](), False
        for word in self.words:
            matches = [match for match in PLACEHOLDER.finditer(word) if match[1]]
            if any(match[1] not in values for match in matches):
                if (
                    follows_flag
                    and not word.startswith("-")
                    and "=" not in word
                    and matches[0][2] is None
                ):
                    arguments.pop()
            elif (
                (text := PLACEHOLDER.sub(fill_placeholder, word))
                or not matches
                or matches[0][2] is None
            ):
                arguments.append(text)
            follows_flag = word.startswith("-") and "=" not in word and not matches
        return arguments


def _covers_gene(name: str, gene: str) -> bool:
    """Return whether placeholder `name` includes `gene`. It may omit the option of a `OneOf`."""
    group, _, last = name.rpartition(".")
    in_option = group and re.fullmatch(rf"{re.escape(group)}\.[^.]+\.{re.escape(last)}", gene)
    is_length = gene.endswith(".length") and name.startswith(gene.removesuffix(".length") + "[")
    return bool(re.match(rf"{re.escape(name)}($|[.\[])", gene) or in_option or is_length)


def _flatten_design(node: Any, path: str) -> dict[str, Any]:
    """Map `path` and every path below it to its value."""
    values = {path: node}
    if isinstance(node, dict):
        prefix = f"{path}." if path else ""
        option = f"{prefix}{node['type']}." if path and "type" in node else prefix
        for name, child in node.items():
            values |= _flatten_design(child, f"{option}{name}") | _flatten_design(
                child, f"{prefix}{name}"
            )
    elif isinstance(node, list | tuple):
        values[f"{path}.length"] = len(node)
        for index, child in enumerate(node):
            values |= _flatten_design(child, f"{path}[{index}]")
    return values
