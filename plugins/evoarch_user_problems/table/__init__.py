"""A file of results as a benchmark."""

import evoarch
from evoarch_user_problems.table.problem import TableProblem


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"table": TableProblem}
