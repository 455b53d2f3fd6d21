"""Decides which stored jobs are runs of the same search."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import Any, NamedTuple, TypeAlias

import polars as pl

from evoarch.identity.hashing import digest
from evoarch.storage.reader import StoredJob
from evoarch.storage.resume_check import find_irrelevant_inputs
from evoarch.support.files import format_path

GroupKey: TypeAlias = dict[str, Any]
"""The settings and hashes that must be equal for runs to be merged."""

HASH_LENGTH = 6


class JobRuns(NamedTuple):
    job: StoredJob
    runs: pl.DataFrame

    @property
    def identity(self) -> dict[str, Any]:
        return self.job.manifest["identity"]


def partition_jobs(members: Sequence[JobRuns]) -> list[tuple[GroupKey, list[JobRuns]]]:
    """Partition jobs by their key.

    Jobs whose rows differ for the same key and seed depend on an input that was not recorded. They
    stay separate, and their keys include their directories.
    """
    ignored_inputs = find_irrelevant_inputs([member.job for member in members])
    keys: dict[str, GroupKey] = {}
    partitions_by_key: dict[str, list[list[JobRuns]]] = defaultdict(list)
    for member in members:
        key = _build_group_key(member.job, ignored_inputs)
        keys.setdefault(key_hash := digest(key), key)
        for partition in partitions_by_key[key_hash]:
            if not any(_has_conflicting_rows(member, other) for other in partition):
                partition.append(member)
                break
        else:
            partitions_by_key[key_hash].append([member])
    groups = []
    for key_hash, partitions in partitions_by_key.items():
        for partition in partitions:
            directory = {"folder": format_path(partition[0].job.path)}
            groups.append((keys[key_hash] | (directory if len(partitions) > 1 else {}), partition))
    return groups


def _build_group_key(job: StoredJob, ignored_inputs: Set[str]) -> GroupKey:
    manifest = job.manifest
    settings = {key: x for key, x in manifest["identity"].items() if key not in ("seed", "history")}
    inputs = {key: x for key, x in manifest.get("inputs", {}).items() if key not in ignored_inputs}
    hashes = inputs | manifest["fingerprints"] | {"protocol": digest(manifest["about"]["protocol"])}
    return settings | {key: value[:HASH_LENGTH] for key, value in hashes.items()}


def _has_conflicting_rows(first: JobRuns, second: JobRuns) -> bool:
    if first.identity["seed"] != second.identity["seed"]:
        return False
    common_runs = first.runs["run"].filter(first.runs["run"].is_in(second.runs["run"].implode()))
    if not _has_equal_rows(first.runs, second.runs, common_runs):
        return True
    if first.identity["history"] != second.identity["history"]:
        return False
    return not _has_equal_rows(first.job.read("history"), second.job.read("history"), common_runs)


def _has_equal_rows(first: pl.DataFrame, second: pl.DataFrame, runs: pl.Series) -> bool:
    columns = [name for name in first.columns if name in second.columns]
    first, second = (
        pl.DataFrame([frame[name] for name in columns]).filter(pl.col("run").is_in(runs.implode()))
        for frame in (first, second)
    )
    return first.equals(second)
