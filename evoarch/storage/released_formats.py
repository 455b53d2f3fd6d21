"""Reads formats 1 and 2, and hashes a job as they did, to compare it with their directories."""

from typing import Any

import numpy as np

from evoarch.config.inputs import collect_roots, get_user_package
from evoarch.config.job import Job
from evoarch.config.registry import get_built_in_packages, get_registry
from evoarch.identity.buffers import hash_array, hash_chunks
from evoarch.identity.bytecode import CodeSummary
from evoarch.identity.content import ContentHasher
from evoarch.identity.hashing import flatten_settings, hash_source, to_json_value
from evoarch.identity.mutations import list_owner_keys
from evoarch.identity.snapshot import Snapshot
from evoarch.identity.sources import LOCAL_PLUGIN, syntax_hash
from evoarch.storage.trials import RunRecord

MERGED_PACKAGES = [
    f"evoarch_{name}"
    for name in (
        *("function", "table", "bits", "nasbench_graph", "bayesian", "published", "baselines"),
        *("strategies", "nsga2", "operators", "stopping", "xgboost", "surrogate_study"),
    )
]


def migrate_format1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Drop the source hashes of built-in components, which state a revision instead."""
    for package in (*get_built_in_packages(), *MERGED_PACKAGES):
        manifest["fingerprints"].pop(f"source of {package}", None)
    return manifest


def compute_format1_identity(job: Job) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a job's identity and fingerprints as format 1 stored them."""
    if job.problem.requires_training:
        hashes = job.training_problem.format1_fingerprints()
    else:
        hashes = job.problem.fingerprints()
    packages = {type(component).__module__.partition(".")[0] for _, component in job.parts.values()}
    for package in packages - get_built_in_packages():
        hashes[f"source of {package}"] = hash_source(package)
    hashes |= {k: v for k, v in job.fingerprints.items() if k.startswith("source revision")}
    settings = job.serialize_settings(to_json_value, changeable=False)
    settings.pop("stopping", None)  # no trial of that format has reported anything
    return flatten_settings(settings), hashes


def add_descriptors(record: RunRecord, manifest: dict[str, Any]) -> None:
    """Compute the descriptors that journals of format 1 lack. Only a named space had any."""
    trials = [trial for trial in record.trials.values() if not trial.descriptors]
    if trials and (create_space := get_registry().spaces.get(manifest["about"]["space"])):
        space = create_space()
        columns = space.descriptors(np.array([trial.genotype for trial in trials], space.dtype))
        for row, trial in enumerate(trials):
            trial.descriptors = {name: column[row].item() for name, column in columns.items()}


class _Format2Snapshot(Snapshot):
    def is_reflective(self, summary: CodeSummary) -> bool:
        """Format 2 also counted attributes of these names, such as `model.eval`."""
        return bool(summary.words & {"globals", "eval", "exec", "modules"})


class _Format2ContentHasher(ContentHasher):
    def is_user_module(self, module: str | None) -> bool:
        name = module or ""
        is_skipped = name.startswith("evoarch") and not name.startswith(LOCAL_PLUGIN)
        return not is_skipped and super().is_user_module(module)

    def get_type_name(self, definition: Any) -> str:
        return ".".join(str(getattr(definition, key, "")) for key in ("__module__", "__qualname__"))

    def hash_numeric_array(self, array: np.ndarray) -> str:
        return hash_array(array, self._cache)


def compute_format2_inputs(
    job: Job, stored_hashes: dict[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the hashes and names of a job's inputs as format 2 stored them.

    A hash that depends on evoarch's internal names is taken from `stored_hashes`.
    """
    hashes, names, internal_keys = dict[str, str](), dict[str, str](), {"problem:space"}
    for role, roots in collect_roots(job).items():
        content = _Format2ContentHasher(user_package=get_user_package(roots))
        snapshot = _Format2Snapshot(roots, content)
        for file in sorted(snapshot.find_source_files()):
            name = "/".join(file.parts[-2:]) if file.stem == "__init__" else file.name
            key = f"source of {name}"
            snapshot.hashes[key] = hash_chunks(snapshot.hashes.get(key, ""), syntax_hash(file))
            snapshot.names[key] = f"the {key}"
        hashes |= {f"{role}:{key}": value for key, value in snapshot.hashes.items()}
        names |= {f"{role}:{key}": name for key, name in snapshot.names.items()}
        internal_keys |= {f"{role}:{key}" for key in snapshot.evoarch_keys}
    for key in hashes.keys() | stored_hashes.keys():
        is_shared = key in hashes and key in stored_hashes
        is_renamed = not is_shared and not internal_keys.isdisjoint(list_owner_keys(key))
        is_wrapper = not is_shared and key.startswith("method:") and ".class." in key
        if key in internal_keys or is_renamed or is_wrapper:
            hashes.pop(key, None)
            hashes |= {key: stored_hashes[key]} if key in stored_hashes else {}
    return hashes, names
