"""UNIFORM, after Lv, Qian and Sun, "A First Step Towards Runtime Analysis of Evolutionary Neural
Architecture Search" (arXiv 2401.11712)."""

import evoarch
from evoarch.report import SectionMaker
from evoarch_uniform.bounds import Bounds, proven_bounds
from evoarch_uniform.chain import Exact, expected_runtime
from evoarch_uniform.mutation import Global, Local, Moves
from evoarch_uniform.network import Network, compute_task_labels
from evoarch_uniform.problem import Uniform
from evoarch_uniform.section import build_runtime_section

__all__ = [
    "Bounds",
    "Exact",
    "Global",
    "Local",
    "Moves",
    "Network",
    "Uniform",
    "compute_task_labels",
    "expected_runtime",
    "proven_bounds",
]


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"uniform": Uniform}


@evoarch.hookimpl
def evoarch_register_operators() -> dict[str, type]:
    return {"local": Local, "global": Global}


@evoarch.hookimpl
def evoarch_register_report_sections() -> dict[str, SectionMaker]:
    return {"uniform_runtime": build_runtime_section}
