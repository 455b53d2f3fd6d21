"""NAS-Bench-201 (Dong and Yang, 2020): its space, its tables and its published results."""

import evoarch
from evoarch.report import SectionMaker
from evoarch_nasbench201.problem import NasBench201
from evoarch_nasbench201.published import build_published_section
from evoarch_nasbench201.source import Source
from evoarch_nasbench201.space import CellSpace


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"nasbench201": NasBench201}


@evoarch.hookimpl
def evoarch_register_spaces() -> dict[str, type]:
    return {"nasbench201": CellSpace}


@evoarch.hookimpl
def evoarch_register_data_sources() -> dict[str, type]:
    return {"nasbench201": Source}


@evoarch.hookimpl
def evoarch_register_report_sections() -> dict[str, SectionMaker]:
    return {"nasbench201_published": build_published_section}


@evoarch.hookimpl
def evoarch_register_defaults() -> dict[str, str]:
    return {"problem": "nasbench201"}
