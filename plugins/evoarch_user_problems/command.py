"""The `command` problem: any program that prints its metrics."""

import functools
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evoarch import About, Space, UserError, option
from evoarch.identity import files_hash, syntax_hash, with_imports
from evoarch.identity.scripts import scan_file, scan_shell_code
from evoarch.options import REQUIRED
from evoarch.spaces import DeclaredSpace, Fitter
from evoarch_user_problems.base import UserProblem
from evoarch_user_problems.command_line import PLACEHOLDER, CommandLine
from evoarch_user_problems.command_task import CommandTask
from evoarch_user_problems.output_lines import LineParser

SCRIPT_SUFFIXES = {".py", ".sh", ".r", ".jl", ".js", ".lua", ".rb", ".pl", ".m"}


@dataclass
class CommandProblem(UserProblem):
    """Any program that takes a design as arguments and prints its metrics, one line per epoch."""

    command: Any = option(REQUIRED, "with a placeholder for each gene, as in train --lr {rate}")
    pattern: str | None = option(
        None, "a regular expression with a group around the key's value in the output"
    )
    aggregate: Literal["last", "mean", "min", "max"] | None = option(
        None, "how to combine the key's values; by default the last, or the mean over folds"
    )
    decimal: Literal["comma", "point"] | None = option(
        None, "the output's decimal separator, for a value such as 1,250"
    )

    def setup(self, spaces: Mapping[str, Callable[[], Space]]) -> None:
        if os.name == "nt":  # select() cannot poll pipes on Windows
            raise UserError("problem=command does not run on Windows. Use WSL, or a function.")
        super().setup(spaces)
        space = self.space
        if isinstance(space, DeclaredSpace):
            paths = Fitter(space).paths
            genes = [gene.name for gene in space.genes if gene.size != 1]
        else:
            paths, genes = [gene.name for gene in space.genes], []
        command_line = CommandLine(self.command, paths, genes)
        if self.fidelities and "fidelity" not in command_line.placeholders:
            raise UserError("With problem.fidelities, problem.command must contain {fidelity}.")
        program = command_line.words[0]
        if not PLACEHOLDER.search(program) and not shutil.which(program):
            raise UserError(f"The command's program {program!r} is missing, or not executable.")
        line_parser = LineParser(self.measured, self.pattern, self.decimal)
        self._task = CommandTask(command_line, line_parser, self.aggregate, Path.cwd())
        for file in self._script_paths:
            if not file.exists() and file.name == Path(command_line.words[1]).name:
                raise UserError(f"The command's script {file} is missing.")

    @property
    def task(self) -> CommandTask:
        return self._task

    @property
    def about(self) -> About:
        name = next(
            (file.name for file in self._script_paths), Path(self._task.command_line.words[0]).name
        )
        return self._build_about(name, "each evaluation runs the command once")

    @functools.cached_property
    def _script_paths(self) -> list[Path]:
        """The files that the command runs. Other files that it names may be its output."""
        program, *words = self._task.command_line.words
        paths = [Path(word) for word in words if re.fullmatch(r"[^-{=][^{=]{0,250}", word)]
        local_program = (
            [Path(program)] if os.sep in program and not Path(program).is_absolute() else []
        )
        return [*(file for file in paths if file.suffix.lower() in SCRIPT_SUFFIXES), *local_program]

    @functools.cached_property
    def _source_files(self) -> set[Path]:
        files = [file.resolve() for file in self._script_paths if file.is_file()]
        return {*files, *with_imports(files, beside=True)}

    @functools.cached_property
    def _source_hashes(self) -> dict[str, str]:
        return {
            f"source of {os.path.relpath(file)}": syntax_hash(file)
            if file.suffix == ".py"
            else files_hash([file])
            for file in self._source_files
        }

    def fingerprints(self) -> dict[str, str]:
        return super().fingerprints() | self._source_hashes

    def list_referenced_strings(self) -> list[str]:
        """Return the command's words and the strings in its Python scripts."""
        words = self._task.command_line.words
        strings = [*words, *(word.partition("=")[2] for word in words)]
        for word in words:  # as in `sh -c SCRIPT`
            strings += scan_shell_code(word).strings if " " in word or word == "make" else ()
        for file in self._source_files:
            strings += scan_file(str(file)).strings if file.suffix == ".py" else [str(file)]
        return strings
