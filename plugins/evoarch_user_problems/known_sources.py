"""Readers for `problem.known`: pairs, directories, results, files, frames and Optuna studies."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evoarch import Objective, Result, Space, UserError
from evoarch.spaces import DeclaredSpace
from evoarch_user_problems.exports import (
    DEFAULT_KEY,
    KnownRow,
    ResultTable,
    list_header_names,
    read_table_rows,
)

SUPPORTED_SOURCES = (
    "a directory, a table, a data frame, an Optuna study, (design, result) pairs, or a list of them"
)


def read_known_rows(
    known: Any, space: Space, gene_paths: Sequence[str], objectives: Sequence[Objective]
) -> Iterator[KnownRow]:
    """Yield the rows of every source in `known`. Only a declared space has `gene_paths`.

    Raises:
        UserError: If a source has an unsupported type or cannot be read.
    """
    known = getattr(known, "cv_results_", known)
    is_path = isinstance(known, str | os.PathLike)
    if isinstance(known, Result):
        from evoarch.storage.results import successful

        history = successful(known.results, known.settings)
        yield from _read_history(history, known.objectives[0], known.folder, space, objectives)
    elif is_path and Path(known).expanduser().is_dir():
        yield from _read_directory(Path(known).expanduser(), space, objectives)
    elif isinstance(known, tuple | list) and len(known) == 2 and _is_design(known[0]):
        yield KnownRow(*known)
    elif hasattr(known, "directions") and hasattr(known, "get_trials"):
        yield from read_table_rows(_read_study(known, objectives), gene_paths, objectives)
    elif is_path or isinstance(known, Mapping) or hasattr(known, "columns"):
        if not gene_paths:
            raise UserError(
                "For a space of cells, problem.known must be a directory or (design, result) pairs."
            )
        if is_path:
            names = [*gene_paths, *(objective.name for objective in objectives)]
            table = _read_file(Path(known).expanduser(), names)
        else:
            table = _read_frame(known, "The known frame")
        yield from read_table_rows(table, gene_paths, objectives)
    elif hasattr(known, "__iter__"):
        for source in known:
            yield from read_known_rows(source, space, gene_paths, objectives)
    elif known is not None:
        raise UserError(f"problem.known must be {SUPPORTED_SOURCES}, not {known!r}.")


def _is_design(value: Any) -> bool:
    """Return whether `value` is a mapping other than scikit-learn's `cv_results_`."""
    return isinstance(value, Mapping) and not (
        "params" in value and any(str(name).startswith("mean_test_") for name in value)
    )


def _read_file(path: Path, names: Sequence[str]) -> ResultTable:
    from evoarch.data.user_tables import read_user_table

    if not path.exists():
        raise UserError(f"problem.known: there is no file or directory {path}.")
    table = read_user_table(path, list_header_names(names), whole=True)
    return ResultTable(
        str(path),
        table.columns.columns[:-1],  # the last column holds the line numbers
        lambda name: table.columns[name].to_list(),
        lambda name: table.values(name).to_list(),
        lambda name: table.numbers(name).tolist(),
    )


def _read_frame(frame: Any, title: str) -> ResultTable:
    """Read a pandas or Polars frame, or a mapping of columns."""

    def get_values(name: str) -> list[Any]:
        column = frame[name]
        cells = column.tolist() if hasattr(column, "tolist") else column
        cells = cells.to_list() if hasattr(cells, "to_list") else cells
        return [None if str(cell) in ("nan", "<NA>") else cell for cell in cells]

    def get_numbers(name: str) -> list[float]:
        try:
            return [float("nan" if cell is None else cell) for cell in get_values(name)]
        except (TypeError, ValueError) as error:
            raise UserError(f"{title}: the column {name!r} must hold numbers ({error}).") from None

    names = list(frame if isinstance(frame, Mapping) else frame.columns)
    if isinstance(frame, Mapping) and not all(hasattr(frame[name], "__len__") for name in names):
        raise UserError(f"problem.known must be {SUPPORTED_SOURCES}, not a dict of single values.")
    names = [name for name in names if isinstance(name, str)]
    return ResultTable(title, names, get_values, get_values, get_numbers)


def _read_study(study: Any, objectives: Sequence[Objective]) -> ResultTable:
    """Read the columns that `trials_dataframe` would have, without needing pandas."""
    trials = study.get_trials(deepcopy=False)
    columns = {"state": [trial.state.name for trial in trials]}
    for attribute in ("params", "system_attrs"):
        rows = [getattr(trial, attribute) for trial in trials]
        for name in dict.fromkeys(name for row in rows for name in row):
            columns[f"{attribute}_{name}"] = [row.get(name) for row in rows]
    for objective in objectives:
        index = _match_study_objective(study, objective, objectives)
        if index is not None:
            values = [trial.values and trial.values[index] for trial in trials]
        elif any(objective.name in trial.user_attrs for trial in trials):
            values = [trial.user_attrs.get(objective.name) for trial in trials]
        else:
            raise UserError(
                f"The known study has the metrics {study.metric_names}, but not "
                f"{objective.name!r}. Use those names in problem.key, or change them with "
                "study.set_metric_names."
            )
        columns[f"values_{objective.name}"] = values
    return _read_frame(columns, "The known study")


def _match_study_objective(
    study: Any, objective: Objective, objectives: Sequence[Objective]
) -> int | None:
    """Return the index of the study's value: by metric name, or without names by position."""
    directions = [direction.name.lower() for direction in study.directions]
    names = [name.lower() for name in study.metric_names or ()]
    if objective.name.lower() in names:
        index = names.index(objective.name.lower())
        is_compatible = directions[index] == objective.direction
    elif not names or (len(names) == 1 and [one.name for one in objectives] == [DEFAULT_KEY]):
        index = objectives.index(objective)
        is_compatible = directions == [one.direction for one in objectives]
    else:
        return None
    if not is_compatible:
        expected = {one.name: one.direction for one in objectives}
        raise UserError(
            f"The known study's directions are {directions}, but this search has {expected}."
        )
    return index


def _read_directory(
    path: Path, space: Space, objectives: Sequence[Objective]
) -> Iterator[KnownRow]:
    """Yield the searches' results, and once each the known results that they started from."""
    from evoarch.storage.results import stored_results

    evaluated, inherited = (
        [
            row
            for directory, objective, history in stored_results(path, is_inherited)
            for row in _read_history(history, objective, directory, space, objectives)
        ]
        for is_inherited in (False, True)
    )
    yield from evaluated
    designs = {str(row.design) for row in evaluated}
    unique = {str((row.design, row.returned)): row for row in inherited}
    yield from (row for row in unique.values() if str(row.design) not in designs)


def _read_history(
    history: Any,
    stored_objective: Objective,
    directory: Path | None,
    space: Space,
    objectives: Sequence[Objective],
) -> Iterator[KnownRow]:
    from evoarch.storage.results import metric_in

    if stored_objective.name != objectives[0].name:
        raise UserError(
            f"{directory or 'A result'} optimised {stored_objective.name!r}, "
            f"not {objectives[0].name!r}."
        )
    columns = {
        name: column for column in history.columns if (name := metric_in(column)) is not None
    }
    columns[stored_objective.name] = "objective"
    is_declared = isinstance(space, DeclaredSpace)
    for row in history.to_dicts():
        try:
            text = row["genotype"]
            design = json.loads(text) if is_declared else space.design(space.parse([text])[0])
        except (UserError, ValueError) as error:
            raise UserError(f"A known design of {directory} is not in the space: {error}") from None
        yield KnownRow(
            design,
            {name: row[column] for name, column in columns.items() if name not in space.free},
            (directory / row["folder"]).resolve() if directory and row.get("folder") else None,
            fidelity=json.loads(row["trial_fidelity"]),
        )
