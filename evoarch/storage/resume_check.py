"""Checks that a job may resume stored results, so that another search's never count as its own."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from evoarch.config.inputs import CONTENT_PREFIX, RUN_SETTINGS, VOLATILE_PREFIX, Inputs
from evoarch.config.job import Job
from evoarch.errors import UserError
from evoarch.identity.hashing import flatten_settings
from evoarch.identity.mutations import INDIRECT_PREFIX, Mutations, list_owner_keys
from evoarch.identity.snapshot import ITEMS_SUFFIX
from evoarch.identity.sources import is_evoarch_module
from evoarch.identity.volatile import get_process_id
from evoarch.storage.dependency_table import Change
from evoarch.storage.reader import StoredJob
from evoarch.storage.released_formats import compute_format1_identity, compute_format2_inputs
from evoarch.support.secrets import align_concealed_settings, redact_secrets

MAX_LISTED_CHANGES = 8
RESTART_ADVICE = "To start afresh, name another output or move that directory away."

_INTERNAL_PATH = re.compile(r"evoarch[\w.]*(?=[(:])")


def find_input_changes(stored: StoredJob, job: Job, inputs: Inputs) -> list[Change]:
    """Return the changes of code and in-memory inputs, which `ignore_edits` may accept.

    Raises:
        UserError: If the settings, apart from the budget, or the space or the data differ.
    """
    manifest, is_training = stored.manifest, job.problem.requires_training
    is_format1 = manifest["format"] == 1
    identity, fingerprints = (
        compute_format1_identity(job) if is_format1 else (job.identity, job.fingerprints)
    )
    conflicts = [
        f"{key}: was {_format_setting(old)}, is now {_format_setting(new)}"
        for key, (old, new) in find_setting_differences(manifest["identity"], identity).items()
        if not _is_allowed_budget_change(job, key, old, new)
    ]
    hash_keys = find_fingerprint_differences(stored, job, fingerprints)
    names = [] if is_format1 else _list_changed_inputs(stored, job, inputs)
    if genes := [name for name in names if name.startswith("gene ")]:
        # The mutation rate follows from the number of genes.
        conflicts = [line for line in conflicts if not line.startswith("mutation.rate")]
        conflicts = [f"{name} has changed" for name in genes] + conflicts
    data_keys = [key for key in hash_keys if not key.startswith("source")]
    if conflicts := conflicts or [f"the {key} has changed" for key in data_keys]:
        raise UserError(
            f"{stored.path} holds results of another job:{_format_list(conflicts)}\n"
            f"{RESTART_ADVICE}"
        )
    # A training's result stays valid when a new revision of the algorithm chooses differently.
    names += [
        f"the {k}" for k in hash_keys if not (is_training and k.startswith("source revision"))
    ]
    return [Change(re.sub(r"^the (code|source) of ", "", name), name) for name in names]


def reject_changes(stored: StoredJob, job: Job, changes: Sequence[Change]) -> None:
    """Raise a `UserError` that names the changes, unless `ignore_edits` accepts them all."""
    rejected = [change for change in dict.fromkeys(changes) if not _is_ignored(change.name, job)]
    if not rejected:
        return
    names = sorted({change.name for change in rejected})
    are_simple = all(re.fullmatch(r"[\w./-]+", name) for name in names)
    is_listed = are_simple and len(names) <= MAX_LISTED_CHANGES
    value = f"[{','.join(names)}] (in Python, {names})" if is_listed else "true"
    descriptions = _format_list([change.description for change in rejected])
    raise UserError(
        f"{stored.path} holds results that were made before this changed:{descriptions}\n"
        f"{RESTART_ADVICE} If the change does not affect them, resume with ignore_edits={value}."
    )


def get_budget_change(stored: StoredJob, job: Job) -> Literal["none", "lowered", "raised"]:
    """The budget counts as raised if any of its limits is."""
    differences = _find_differences(stored.manifest["identity"], job.identity)
    are_raised = [
        _is_raised(job, key, *pair)
        for key, pair in differences.items()
        if key.startswith("budget.")
    ]
    return "raised" if any(are_raised) else "lowered" if are_raised else "none"


def get_old_run_settings(stored: StoredJob, job: Job) -> dict[float, float]:
    """Map the new values of numeric settings that may change, such as the budget, to the old."""
    old, new = flatten_settings(stored.manifest["settings"]), flatten_settings(job.settings)
    return {
        pair[1]: pair[0]
        for key, pair in _find_differences(old, new).items()
        if RUN_SETTINGS.fullmatch(key) and all(isinstance(value, int | float) for value in pair)
    }


def find_setting_differences(
    stored: Mapping[str, Any], current: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    """Return the old and new value of each setting that differs by more than an internal name."""
    differences = _find_differences(align_concealed_settings(stored, current), current)
    return {key: pair for key, pair in differences.items() if not _is_moved_object(*pair)}


def find_fingerprint_differences(
    stored: StoredJob, job: Job, fingerprints: Mapping[str, str]
) -> list[str]:
    """Return the keys at which the job's `fingerprints` differ from the stored ones."""
    old, new = (
        {redact_secrets(key): value for key, value in side.items()}
        for side in (stored.manifest["fingerprints"], fingerprints)
    )
    keys = _find_differences(old, new)
    return [key for key in keys if not _is_outdated_fingerprint(key, stored.manifest, job)]


def find_irrelevant_inputs(jobs: Sequence[StoredJob]) -> set[str]:
    """Return the keys of inputs that tell no jobs apart: mutated, mirroring or volatile ones."""
    mutations = Mutations(state=list({key for job in jobs for key in job.mutations.state}))
    is_mirror: dict[str, bool] = {}
    for job in jobs:
        for key in job.manifest.get("inputs", {}):
            labels = (x for k in list_owner_keys(key) for x in job.manifest["mirrors"].get(k, ()))
            has_label = any(not label.startswith(CONTENT_PREFIX) for label in labels)
            is_mirror[key] = is_mirror.get(key, True) and has_label
    return {
        key
        for key in is_mirror
        if is_mirror[key] or mutations.is_state(key) or key.startswith(INDIRECT_PREFIX)
    }


def _list_changed_inputs(stored: StoredJob, job: Job, inputs: Inputs) -> list[str]:
    manifest, mutations = stored.manifest, stored.mutations
    old_hashes, hashes, names = manifest["inputs"], inputs.hashes, inputs.names
    initial_keys = set[str]()
    if manifest["format"] == 2:
        hashes, names = compute_format2_inputs(job, old_hashes)
    elif manifest["process"] != get_process_id():
        initial_keys = mutations.became.keys() - inputs.generator_keys
    keys = mutations.find_changed_keys(old_hashes, hashes, initial_keys)
    keys = [key for key in keys if not _has_same_label(key, manifest, inputs)]
    keys.sort(key=lambda key: not key.endswith(ITEMS_SUFFIX))  # a list before its items
    changed_names: list[str] = []
    for key in sorted(keys, key=lambda key: key not in names or key not in old_hashes):
        name = _format_input_name(names.get(key, key.partition(":")[2]))
        if not any(_is_member(name, owner) for owner in changed_names):
            changed_names.append(name)
    return changed_names


def _has_same_label(key: str, manifest: Mapping[str, Any], inputs: Inputs) -> bool:
    for owner in list_owner_keys(key):
        for label in inputs.mirrors.get(owner, ()):
            is_unrecorded = manifest["format"] == 2 and label.startswith(VOLATILE_PREFIX)
            if is_unrecorded or label in manifest["mirrors"].get(owner, ()):
                return True
    return False


def _format_input_name(name: str) -> str:
    wrapping = r"^objective\.|\.func(?=[. ])|\.__(func|class|wrapped)__|\(\).*|\[[#:].*| \(items\)"
    name = re.sub(r"^(gene .*)\.declared.*", r"\1", re.sub(wrapping, "", name))
    return re.sub(r"(.*) \(code\)$", r"the code of \1", name)


def _is_outdated_fingerprint(key: str, manifest: Mapping[str, Any], job: Job) -> bool:
    """Return whether a released format computed this hash differently from the same data."""
    if key == "set of known results":
        return manifest["format"] == 1  # it hashed them in the order of their rows
    if key != "space" or manifest["format"] > 2:
        return False
    old, new = (side["problem"].get("space") for side in (manifest["settings"], job.settings))
    is_same_name = manifest["about"]["space"] == job.problem.about.space
    is_same_space = _is_moved_object(old, new) or (old == new and _INTERNAL_PATH.match(str(old)))
    return is_same_name and bool(is_same_space)  # those formats hashed the path of its class


def _is_moved_object(old: Any, new: Any) -> bool:
    """Return whether two settings are one of evoarch's objects, whose module may be renamed."""
    old_path, new_path = _INTERNAL_PATH.match(str(old)), _INTERNAL_PATH.match(str(new))
    if not old_path or not new_path:
        return False
    return is_evoarch_module(new_path[0]) and old[old_path.end() :] == new[new_path.end() :]


def _is_member(name: str, owner: str) -> bool:
    return re.match(rf"{re.escape(owner)}($|[.\[/])", name) is not None


def _is_ignored(name: str, job: Job) -> bool:
    """A file is also ignored by its base name, or by the name of a directory that holds it."""
    if isinstance(ignored := job.general.ignore_edits, bool):
        return ignored
    forms = (name, name.rpartition("/")[2])
    return any(_is_member(form, entry.rstrip("/")) for entry in ignored for form in forms)


def _find_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {key: (old.get(key), new.get(key)) for key in {**old, **new}}
    return {key: pair for key, pair in pairs.items() if json.dumps(pair[0]) != json.dumps(pair[1])}


def _is_allowed_budget_change(job: Job, key: str, old: Any, new: Any) -> bool:
    return key.startswith("budget.") and (
        job.problem.requires_training or key == "budget.seconds" or _is_raised(job, key, old, new)
    )


def _is_raised(job: Job, key: str, old: Any, new: Any) -> bool:
    if old is None or new is None:
        return new is None
    sign = job.problem.objectives[0].sign if key == "budget.target" else 1
    return (new - old) * sign > 0


def _format_setting(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)[:200]


def _format_list(lines: Sequence[str]) -> str:
    omitted_count = len(lines) - MAX_LISTED_CHANGES
    summary = [f"and {omitted_count} more"] if omitted_count > 0 else []
    return redact_secrets(
        "".join(f"\n  {line}" for line in [*lines[:MAX_LISTED_CHANGES], *summary])
    )
