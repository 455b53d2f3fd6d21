"""NAS-Bench-101 (Ying et al., 2019): its space and its table, without TensorFlow."""

import evoarch
from evoarch.report import SectionMaker
from evoarch_nasbench101.problem import NasBench101
from evoarch_nasbench101.published import build_published_section
from evoarch_nasbench101.source import Source
from evoarch_nasbench101.space import CellSpace


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"nasbench101": NasBench101}


@evoarch.hookimpl
def evoarch_register_spaces() -> dict[str, type]:
    return {"nasbench101": CellSpace}


@evoarch.hookimpl
def evoarch_register_data_sources() -> dict[str, type]:
    return {"nasbench101": Source}


@evoarch.hookimpl
def evoarch_register_report_sections() -> dict[str, SectionMaker]:
    return {"nasbench101_published": build_published_section}
