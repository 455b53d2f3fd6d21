"""Translation of the spaces of NNI, W&B, ConfigSpace and Hydra into evoarch's forms."""

from collections.abc import Mapping
from typing import Any

from evoarch_user_problems.foreign import config_space, hydra_sweeps, nni, wandb


def translate_foreign_space(space: Any) -> Any:
    """Translate another tool's space, and return any other `space` unchanged.

    Raises:
        UserError: If a parameter is malformed or has no equivalent. The message names it.
    """
    if hasattr(space, "to_serialized_dict"):
        space = space.to_serialized_dict()
    if not isinstance(space, Mapping):
        return space
    if isinstance(space.get("hyperparameters"), list) and "conditions" in space:
        return config_space.translate_space(space)
    if isinstance(hydra := space.get("hydra"), Mapping) and "sweeper" in hydra:
        return hydra_sweeps.translate_sweeper_config(hydra["sweeper"])
    if _has_entry_with_key(parameters := space.get("searchSpace", space), {"_type"}):
        return nni.translate_space(parameters)
    if _has_entry_with_key(space.get("parameters"), wandb.IDENTIFYING_KEYS):
        return wandb.translate_space(space["parameters"])
    return space


def _has_entry_with_key(entries: Any, keys: set[str]) -> bool:
    return isinstance(entries, Mapping) and any(
        isinstance(entry, Mapping) and keys & entry.keys() for entry in entries.values()
    )
