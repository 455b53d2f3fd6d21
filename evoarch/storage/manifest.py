"""Builds and writes `job.json`."""

import dataclasses
import functools
import importlib.metadata
import json
import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

from evoarch.config.job import Job
from evoarch.storage.layout import MANIFEST
from evoarch.storage.reader import FORMAT
from evoarch.support.files import open_atomically
from evoarch.support.secrets import redact_secrets

LIBRARIES = ("evoarch", "numpy", "scipy", "deap", "xgboost", "polars", "hydra-core")


def build_manifest(job: Job, repeats: int) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "settings": job.settings | {"repeats": repeats},
        "identity": job.identity,
        "fingerprints": {redact_secrets(key): value for key, value in job.fingerprints.items()},
        "about": redact_secrets(dataclasses.asdict(job.problem.about)),
        "objectives": [objective._asdict() for objective in job.problem.objectives],
        "versions": _get_versions(),
    }


def write_manifest(directory: Path, manifest: dict[str, Any]) -> None:
    with open_atomically(directory / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=1).encode())


@functools.cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    plugins = (entry_point.dist for entry_point in importlib.metadata.entry_points(group="evoarch"))
    for name in (*LIBRARIES, *{plugin.name for plugin in plugins if plugin}):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
