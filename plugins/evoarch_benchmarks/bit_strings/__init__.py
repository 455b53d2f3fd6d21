"""The bit-string functions of runtime analysis."""

import evoarch
from evoarch.report import SectionMaker
from evoarch_benchmarks.bit_strings.problems import Jump, LeadingOnes, OneMax
from evoarch_benchmarks.bit_strings.section import build_runtime_section


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"onemax": OneMax, "leading_ones": LeadingOnes, "jump": Jump}


@evoarch.hookimpl
def evoarch_register_report_sections() -> dict[str, SectionMaker]:
    return {"bit_string_runtime": build_runtime_section}
