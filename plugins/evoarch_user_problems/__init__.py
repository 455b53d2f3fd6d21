"""The problems `function` and `command`, which run a user-defined training."""

import evoarch
from evoarch_user_problems.command import CommandProblem
from evoarch_user_problems.function_problem import FunctionProblem


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"function": FunctionProblem, "command": CommandProblem}


@evoarch.hookimpl
def evoarch_register_defaults() -> dict[str, str]:
    return {"own problem": "function"}
