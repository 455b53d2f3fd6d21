"""Chooses the directory for a job's results."""

import functools
import logging
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import filelock

from evoarch.config.inputs import Inputs
from evoarch.config.job import Job
from evoarch.errors import UserError
from evoarch.identity.hashing import digest
from evoarch.storage.layout import LOCK, MANIFEST, has_results
from evoarch.storage.reader import StoredJob
from evoarch.storage.resume_check import (
    find_fingerprint_differences,
    find_input_changes,
    find_setting_differences,
    reject_changes,
)
from evoarch.support.secrets import redact_secrets

logger = logging.getLogger(__name__)

OUTPUTS = Path("outputs")
MAX_LABEL_LENGTH = 100


def create_dated_directory(label: str) -> Path:
    """Return a new path in `OUTPUTS`. The directory itself is made when it is locked."""
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{_to_file_name(label)}_{secrets.token_hex(2)}"
    return OUTPUTS / name


def resolve_output_directory(job: Job) -> Path:
    """Return the `output`, or else a new path: a search resumes only where the user says so."""
    if job.general.output is not None:
        return Path(job.general.output).expanduser()
    if job.problem.requires_training and (path := _find_unfinished_search(job)):
        logger.info(
            "Starting anew. To continue a search like this one instead, add output=%s", path
        )
    return create_dated_directory(job.parts["problem"].name)


def _find_unfinished_search(job: Job) -> Path | None:
    get_inputs = functools.cache(lambda: Inputs(job))
    for manifest in sorted(OUTPUTS.glob(f"*/{MANIFEST}"), reverse=True):
        with suppress(UserError, OSError):  # a lock that is held raises an OSError
            stored = StoredJob(manifest.parent)
            if (
                not stored.manifest["finished"]
                and has_results(stored.path)
                and stored.manifest["identity"]["problem"] == job.identity["problem"]
            ):
                reject_changes(stored, job, find_input_changes(stored, job, get_inputs()))
                with filelock.FileLock(stored.path / LOCK, blocking=False):
                    return stored.path
    return None


def resolve_sweep_directory(job: Job, sweep: Path, swept: Sequence[str]) -> Path:
    """Return the directory with this job's settings, or else one that is labelled `swept`.

    The same label with other settings means that a setting was changed, not swept. That directory
    is returned too, to be resumed if the budget was raised and rejected otherwise.
    """
    label = _to_file_name(",".join(swept)) or "job"
    # Raising the budget and editing source files keep the hash, and so the directory.
    settings = {key: value for key, value in job.identity.items() if not key.startswith("budget.")}
    data_hashes = {k: v for k, v in job.fingerprints.items() if not k.startswith("source")}
    short_hash = digest(settings | data_hashes)[:8]
    # Format 2 hashed the values of secrets and the class paths of spaces.
    pattern = "*" if job.expressions or "space" in data_hashes else f"*-{short_hash}"
    for path in sorted(sweep.glob(f"{pattern}/{MANIFEST}")):
        if _is_same_search(StoredJob(path.parent), job):
            return path.parent
    labelled = [path for path in sweep.glob(f"{label}-{'?' * 8}") if has_results(path)]
    return labelled[0] if labelled else sweep / f"{label}-{short_hash}"


def _is_same_search(stored: StoredJob, job: Job) -> bool:
    keys = find_fingerprint_differences(stored, job, job.fingerprints)
    has_same_data = all(key.startswith("source") for key in keys)
    return has_same_data and not find_setting_differences(stored.manifest["identity"], job.identity)


def _to_file_name(text: str) -> str:
    """If the conversion loses anything, a hash keeps the name apart from others."""
    text = redact_secrets(text)
    name = re.sub(r"[^\w=,.+-]", "_", text, flags=re.ASCII).lstrip(".-")[:MAX_LABEL_LENGTH]
    return name if name == text else f"{name}~{digest(text)[:4]}"
