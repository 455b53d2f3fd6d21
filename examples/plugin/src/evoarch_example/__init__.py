"""A plugin with one component of each kind. Every command imports it, so keep its imports fast."""

from pathlib import Path

import evoarch
from evoarch_example.annealing import Annealing
from evoarch_example.landscape import Landscape
from evoarch_example.ridge import Ridge
from evoarch_example.segment import Segment


@evoarch.hookimpl
def evoarch_register_problems() -> dict[str, type]:
    return {"nk_landscape": Landscape}


@evoarch.hookimpl
def evoarch_register_operators() -> dict[str, type]:
    return {"segment": Segment}


@evoarch.hookimpl
def evoarch_register_surrogates() -> dict[str, type]:
    return {"ridge": Ridge}


@evoarch.hookimpl
def evoarch_register_algorithms() -> dict[str, type]:
    return {"annealing": Annealing}


@evoarch.hookimpl
def evoarch_register_experiments() -> list[Path]:
    return [Path(__file__).parent / "conf"]
