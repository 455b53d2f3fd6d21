"""Loads the user's config files."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from evoarch.cli.hydra_adapter import DirectorySource
from evoarch.cli.overrides import GLOBAL_GROUPS, GROUPS
from evoarch.config.registry import KINDS
from evoarch.errors import UserError, unknown

ROOT_CONFIG = "config"
_PACKAGE_HEADER = re.compile(r"^\s*#\s*@package\s+(\S+)", re.MULTILINE)


class UserConfigSource(DirectorySource):
    """Finds `# @package` on any line of a file, whereas Hydra reads it only at the top."""

    def update_config(self, result: ConfigResult, config_path: str) -> None:
        file = Path(self.path, f"{config_path.removesuffix('.yaml')}.yaml")
        if header := _PACKAGE_HEADER.search(file.read_text("utf-8-sig")):
            result.header["package"] = header[1]
        elif config_path.partition("/")[0] in GLOBAL_GROUPS:
            result.header["package"] = "_global_"
        if result.header["package"] == "_global_" and isinstance(result.config, DictConfig):
            result.config = OmegaConf.create(_expand_component_names(result.config))


def _expand_component_names(config: DictConfig) -> dict[str, Any]:
    """Turn `problem: NAME` into `problem: {name: NAME}`, which a later option is merged into."""
    settings: Any = OmegaConf.to_container(config)
    return {
        key: {"name": value} if key in KINDS and isinstance(value, str) else value
        for key, value in settings.items()
    }


def register_primary_config(
    name: str | None, directories: list[Path], override_keys: Collection[str]
) -> str:
    """Store the file that `--config-name` selects as an extension of evoarch's root config.

    Returns:
        The name of the config to compose.
    """
    if name is None:
        return ROOT_CONFIG
    file_name = f"{name.removesuffix('.yaml')}.yaml"
    candidates = (directory / file_name for directory in [*directories, Path()])
    if (file := next(filter(Path.is_file, candidates), None)) is None:
        if name == ROOT_CONFIG:
            return ROOT_CONFIG
        names = {path.stem for directory in directories for path in directory.glob("*.yaml")}
        raise UserError(f"{unknown('config', name, names)} Set --config-dir to its directory.")
    if not isinstance(config := OmegaConf.load(file), DictConfig):
        raise UserError(f"{file} must hold a mapping of settings, not a list.")
    settings = _expand_component_names(config)
    for kind in KINDS.keys() & override_keys & settings.keys():  # the command line has priority
        settings[kind] = {k: value for k, value in (settings[kind] or {}).items() if k != "name"}
    defaults = [_to_override(item) for item in settings.get("defaults", []) if item != ROOT_CONFIG]
    if "_self_" not in defaults:
        defaults.append("_self_")
    defaults.sort(key=lambda entry: isinstance(entry, dict) and "override " in str(entry))
    stored_name = f"user_{file.stem}"
    ConfigStore.instance().store(stored_name, settings | {"defaults": [ROOT_CONFIG, *defaults]})
    return stored_name


def _to_override(entry: Any) -> Any:
    """Add `override` to a defaults entry of a group in which the root config selects a choice."""
    if not isinstance(entry, dict):
        return entry
    return {
        f"override {group}" if group.lstrip("/") in GROUPS else group: choice
        for group, choice in entry.items()
    }
