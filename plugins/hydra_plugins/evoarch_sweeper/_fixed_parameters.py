"""Compares the fixed values in `hydra.sweeper.params` when a search resumes.

They are in neither the space nor the application's config, which the optimizer compares itself.
"""

import json
from pathlib import Path
from typing import Any

from evoarch import UserError
from evoarch.support.files import open_atomically
from evoarch.support.secrets import conceal_setting
from hydra_plugins.evoarch_sweeper._parameters import SweepParameters

FILE_NAME = "fixed_params.json"


def hash_fixed_parameters(config: Any, parameters: SweepParameters) -> dict[str, str]:
    """Hash the resolved value of each entry of `params` that is not swept or overridden."""
    params = config.hydra.sweeper.params or {}
    return {
        key: conceal_setting(key, str(params[key]))
        for key in params
        if key in parameters.fixed_params
    }


def update_fixed_parameters(directory: Path, hashes: dict[str, str], *, compare: bool) -> None:
    """Store the hashes. With `compare`, first raise `UserError` if the stored ones differ."""
    path = directory / FILE_NAME
    stored = json.loads(path.read_bytes()) if compare and path.exists() else hashes
    if changed_keys := sorted({key for key, _ in stored.items() ^ hashes.items()}):
        raise UserError(
            f"{directory} holds results for another value of {', '.join(changed_keys)} in "
            "hydra.sweeper.params. Restore the value, or name another hydra.sweeper.output."
        )
    with open_atomically(path) as file:
        file.write(json.dumps(hashes).encode())
