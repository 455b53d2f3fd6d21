"""Known results from a table: the user's, or an export of Optuna, scikit-learn, Ray Tune, MLflow
or W&B."""

import ast
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evoarch import Objective, UserError
from evoarch.errors import unknown

GENE_PREFIXES = ("params_", "params ", "param_", "param ", "params.", "config/", "config.")
METRIC_PREFIXES = (
    *("values_", "value_", "metrics.", "summary.", "summary/"),
    *("", "user_attrs_", "mean_test_"),
)
"""In order of precedence. A column with the bare name may be the tool's, as `duration` is."""

CONSTRAINTS_PREFIX = "system_attrs_constraints"
DEFAULT_KEY = "score"
STATE_COLUMNS = ("state", "status", "trial_state", "trial_status")
STEP_COLUMNS = ("epoch", "step", "iteration", "training_iteration")
FINISHED_STATES = {"complete", "completed", "finished", "terminated", "trialstate.complete"}
UNFINISHED_STATES = {
    *("pruned", "fail", "failed", "running", "waiting", "crashed", "killed", "scheduled"),
    *("stopped", "error", "preempted", "pending"),
}


class KnownRow(NamedTuple):
    """One result from any source, before it is fitted to the space."""

    design: dict[str, Any]
    returned: Any
    directory: Path | None = None
    from_table: bool = False
    exclusion_reason: str = ""
    """Why the row cannot count as a result, whatever its design."""

    fidelity: Any = None


class ResultTable(NamedTuple):
    """The columns of a file, a data frame or a study."""

    title: str
    names: list[str]
    get_cells: Callable[[str], list[Any]]
    """Returns a column as it is stored, which in a text file is as strings."""

    get_values: Callable[[str], list[Any]]
    get_numbers: Callable[[str], list[float]]


def list_header_names(names: Sequence[str]) -> list[str]:
    """List the column names by which a file's header can be told from its title."""
    prefixed = [prefix + name for name in names for prefix in (*GENE_PREFIXES, *METRIC_PREFIXES)]
    return [*prefixed, "config", "summary"]


def read_table_rows(
    table: ResultTable, gene_paths: Sequence[str], objectives: Sequence[Objective]
) -> Iterator[KnownRow]:
    """Yield a row for each finished run in `table`.

    Raises:
        UserError: If no column matches a gene, or none matches one of the `objectives`.
    """
    if {"summary", "config"} <= set(table.names):
        table = _expand_wandb_columns(table)
    scores = {one.name: _read_objective(table, one, objectives) for one in objectives}
    gene_columns = _match_gene_columns(table, gene_paths)
    if not gene_columns:
        expected = ", ".join(gene_paths[:5])
        raise UserError(f"{table.title} has no column for any gene ({expected}): {table.names}.")
    genes = {path: table.get_values(name) for path, name in gene_columns.items()}
    designs = [dict(zip(genes, row, strict=True)) for row in zip(*genes.values(), strict=True)]

    other_names = [name for name in table.names if name not in gene_columns.values()]
    other_columns = table._replace(names=[name for name in other_names if name not in scores])
    skipped = _find_unfinished_rows(table)
    intermediate, truncated = _find_partial_rows(other_columns, designs)
    infeasible = _find_infeasible_rows(table)
    removed_gene = _find_removed_gene(other_columns)
    fidelity_name = _find_column(other_columns, ("fidelity", "trial_fidelity"))
    fidelities = table.get_values(fidelity_name) if fidelity_name else [None] * len(designs)
    for index, design in enumerate(designs):
        if index in skipped or index in intermediate:
            continue
        reason = f"with a column {removed_gene} that is no gene" if removed_gene else ""
        if index in truncated:
            reason = "cut short"
        if index in infeasible:
            reason = "with a violated constraint"
        returned = {name: column[index] for name, column in scores.items()}
        yield KnownRow(design, returned, None, True, reason, fidelities[index])


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _find_column(table: ResultTable, candidates: Sequence[str]) -> str | None:
    """Return the column for the first of the `candidates` that has one, in any spelling."""
    names = {_normalize_name(name): name for name in table.names}
    for candidate in candidates:
        if name := candidate if candidate in table.names else names.get(_normalize_name(candidate)):
            return name
    return None


def _parse_literal(cell: Any) -> Any:
    """Return the value of a cell that holds JSON or a Python literal, or else the cell."""
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return ast.literal_eval(re.sub(r"(?<=: )(nan|-?inf)\b", "None", cell))
    return cell


def _to_number(value: Any) -> float:
    return value if isinstance(value, int | float) else math.nan


def _expand_wandb_columns(table: ResultTable) -> ResultTable:
    """Add a column for each entry of the dicts that W&B's API gives as config and summary."""
    columns: dict[str, list[Any]] = {}
    for name in ("config", "summary"):
        rows = [_parse_literal(cell) or {} for cell in table.get_cells(name)]
        if not all(isinstance(row, Mapping) for row in rows):
            return table
        for key in dict.fromkeys(key for row in rows for key in row):
            columns[f"{name}.{key}"] = [row.get(key) for row in rows]

    def get_numbers(name: str) -> list[float]:
        return list(map(_to_number, columns[name])) if name in columns else table.get_numbers(name)

    return ResultTable(
        table.title,
        [*table.names, *columns],
        lambda name: columns[name] if name in columns else table.get_cells(name),
        lambda name: columns[name] if name in columns else table.get_values(name),
        get_numbers,
    )


def _match_gene_columns(table: ResultTable, gene_paths: Sequence[str]) -> dict[str, str]:
    """Map gene paths to columns. A prefixed column wins, as the bare name may be the tool's."""
    prefixed = {
        name: name[len(prefix) :]
        for name in table.names
        for prefix in GENE_PREFIXES
        if name.lower().startswith(prefix)
    }
    bare = {
        name: name
        for name in table.names
        if name not in prefixed and not (prefixed and name == "params")
    }
    pipeline_parameters = {name: text.rpartition("__")[2] for name, text in prefixed.items()}
    columns = {}
    for path in gene_paths:
        for candidates in (prefixed, bare, pipeline_parameters):
            matches = [name for name, text in candidates.items() if text == path] or [
                name
                for name, text in candidates.items()
                if _normalize_name(text) == _normalize_name(path) and text not in gene_paths
            ]
            if len(matches) > 1:
                raise UserError(
                    f"{table.title} has several columns for the gene {path!r}: {matches}."
                )
            if matches:
                columns[path] = matches[0]
                break
    return columns


def _read_objective(
    table: ResultTable, objective: Objective, objectives: Sequence[Objective]
) -> list[float]:
    name = _match_objective_column(table, objective, objectives)
    cells = table.get_cells(name)
    if any(isinstance(cell, Mapping) or str(cell).startswith("{") for cell in cells):
        return [_select_summary(table, _parse_literal(cell), objective) for cell in cells]
    numbers = table.get_numbers(name)
    is_sklearn_score = name.startswith("mean_test_") and any(
        other.startswith("param_") for other in table.names
    )
    if not is_sklearn_score or objective.direction == "maximize":
        return numbers
    if any(number > 0 for number in numbers):
        raise UserError(f"{table.title}: larger is better in {name}, but this search minimises.")
    return [-number for number in numbers]  # scikit-learn negates losses


def _match_objective_column(
    table: ResultTable, objective: Objective, objectives: Sequence[Objective]
) -> str:
    candidates = [prefix + objective.name for prefix in METRIC_PREFIXES]
    candidates += [
        f"{name}.{summary}" for summary in _list_summaries(objective) for name in candidates
    ]
    if any(name.lower().startswith(("params_", "params ")) for name in table.names):  # Optuna
        if len(objectives) == 1:
            candidates.append("value")
            if objective.name == DEFAULT_KEY:
                candidates += [name for name in table.names if name.startswith("value_")]
        elif f"values_{len(objectives)}" not in table.names:
            candidates.append(f"values_{objectives.index(objective)}")
    if len(objectives) == 1:
        candidates.append("mean_test_score")
    if (name := _find_column(table, candidates)) is None:
        error = unknown("column", objective.name, table.names)
        raise UserError(f"{table.title}: {error} problem.key must name the metric's column.")
    return name


def _list_summaries(objective: Objective) -> list[str]:
    """List the summaries of W&B's `define_metric` that can serve as the result, best first."""
    return ["min" if objective.direction == "minimize" else "max", "best", "last", "mean"]


def _select_summary(table: ResultTable, cell: Any, objective: Objective) -> float:
    if not isinstance(cell, Mapping):
        return _to_number(cell)
    summaries = [name for name in _list_summaries(objective) if name in cell]
    if not summaries:
        raise UserError(
            f"{table.title} has {cell} as {objective.name!r}, but direction="
            f"{objective.direction} needs one of the summaries {_list_summaries(objective)}."
        )
    return _to_number(next((cell[name] for name in summaries if cell[name] is not None), None))


def _find_removed_gene(table: ResultTable) -> str | None:
    """Return a parameter column whose values vary, from columns that match no gene."""
    for name in table.names:
        is_parameter = name.lower().startswith(GENE_PREFIXES)
        if is_parameter and len(set(map(str, table.get_values(name))) - {"None"}) > 1:
            return name
    return None


def _find_unfinished_rows(table: ResultTable) -> set[int]:
    """Find the runs that a state column marks as unfinished. They may still have a value."""
    for name in table.names:
        if _normalize_name(name) in STATE_COLUMNS:
            states = [str(state).lower() for state in table.get_values(name)]
            if set(states) & (FINISHED_STATES | UNFINISHED_STATES):
                return {index for index, state in enumerate(states) if state not in FINISHED_STATES}
    return set()


def _find_infeasible_rows(table: ResultTable) -> set[int]:
    """Find the Optuna trials with a constraint above 0. A cell holds one value or a list."""
    rows = set()
    for name in table.names:
        if _normalize_name(name).startswith(CONSTRAINTS_PREFIX):
            is_list = _normalize_name(name) == CONSTRAINTS_PREFIX
            for index, cell in enumerate((table.get_cells if is_list else table.get_numbers)(name)):
                # Such a list may have been written as "(np.float64(0.5),)".
                values = re.findall(r"(?<![\w.])-?(?:inf|\d[\d.]*(?:e[-+]?\d+)?)", str(cell))
                if any(float(value) > 0 for value in values):
                    rows.add(index)
    return rows


def _find_partial_rows(
    table: ResultTable, designs: Sequence[dict[str, Any]]
) -> tuple[set[int], set[int]]:
    """Find the rows before the last step of a learning curve, and those of shorter trainings."""
    intermediate, steps = set(), []
    if name := _find_column(table, STEP_COLUMNS):
        with suppress(UserError):  # a column of text is not a step number
            steps = table.get_numbers(name)
        steps_by_design = defaultdict(set)
        for design, step in zip(designs, steps, strict=False):
            steps_by_design[str(design)].update([step] if math.isfinite(step) else [])
        curve_count = sum(len(design_steps) > 1 for design_steps in steps_by_design.values())
        if 2 * curve_count > len(steps_by_design):
            last_steps = {text: max(found, default=0) for text, found in steps_by_design.items()}
            intermediate = {i for i, step in enumerate(steps) if step < last_steps[str(designs[i])]}
    # Ray Tune and scikit-learn's successive halving do not mark the runs that they stopped.
    if name := _find_column(table, ("training_iteration", "n_resources")):
        steps = table.get_numbers(name)
    elif not intermediate:
        return set(), set()
    max_step = max(filter(math.isfinite, steps), default=0)
    return intermediate, {index for index, step in enumerate(steps) if step < max_step}
