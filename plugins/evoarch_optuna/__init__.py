"""Optuna's samplers as `algorithm=optuna`, and evoarch's search as an Optuna `Sampler`."""

from typing import TYPE_CHECKING, Any

import evoarch
from evoarch_optuna.algorithm import Optuna

if TYPE_CHECKING:
    from evoarch_optuna.sampler import Sampler

__all__ = ["Optuna", "Sampler"]


def __getattr__(name: str) -> Any:
    """Import `Sampler` lazily, because Optuna is optional and slow to import."""
    if name != "Sampler":
        raise AttributeError(name)
    from evoarch_optuna.sampler import Sampler

    return Sampler


@evoarch.hookimpl
def evoarch_register_algorithms() -> dict[str, type]:
    return {"optuna": Optuna}
