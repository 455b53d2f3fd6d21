"""Follows a job's inputs from its start to its end, for one output directory."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from evoarch.config.inputs import Inputs
from evoarch.config.job import Job
from evoarch.identity.mutations import Mutations
from evoarch.identity.named_paths import PathFinder
from evoarch.identity.volatile import get_process_id
from evoarch.storage.dependency_table import DependencyTable
from evoarch.storage.layout import JOURNALS
from evoarch.storage.reader import StoredJob
from evoarch.storage.resume_check import find_input_changes, get_old_run_settings, reject_changes


class InputTracker:
    """Compares the inputs with stored ones, and tells what the job's trials change themselves."""

    def __init__(self, directory: Path, job: Job) -> None:
        self._directory, self._job = directory, job
        self._inputs, self._finder = Inputs(job), PathFinder(str(directory.absolute()))
        self._mutations, self._table = Mutations(), DependencyTable()
        self._needs_scan = self._is_first_trial = True
        self._initial_environment = dict(os.environ)

    def resume_from(self, stored: StoredJob) -> None:
        """Take over a stored job's records. Nothing is written.

        Raises:
            UserError: If an input has changed that `ignore_edits` does not accept.
        """
        changes = find_input_changes(stored, self._job, self._inputs)
        table = DependencyTable.load(self._directory)
        table.merge_records(self._directory, self._read_records())
        trial_count = sum(len(record.ended) for record in stored.journals.values())
        if self._job.problem.requires_training and not table.has_observed_trial and not trial_count:
            table.named_files.clear()  # it was killed before its outputs could be told apart
            table.scanned.clear()
            table.start_ns = 0
        old_settings = get_old_run_settings(stored, self._job)
        changes += table.find_changes(self._inputs.references, self._finder, old_settings)
        reject_changes(stored, self._job, changes)
        self._mutations, self._table = stored.mutations, table
        self._needs_scan = bool(changes) or not table.start_ns
        self._is_first_trial = self._needs_scan or not table.has_observed_trial

    def start_search(self) -> None:
        references = self._inputs.references
        if self._job.problem.requires_training or references.source_files or references.strings:
            self._table.start_search(references, self._finder, self._needs_scan)
            self._table.save(self._directory)

    def record_side_effects(self) -> bool:
        """Record what trials have read and changed. Return whether the manifest is outdated."""
        if self._table.start_ns:
            revision = self._table.get_revision()
            self._table.merge_records(self._directory, self._read_records())
            self._table.scan_files(self._table.files, self._finder, self._initial_environment)
            self._table.detect_outputs(self._finder, self._is_first_trial)
            if self._is_first_trial or self._table.get_revision() != revision:
                self._table.save(self._directory)
            self._is_first_trial = False
        return self._inputs.record_mutations(self._mutations)

    def get_manifest_entries(self) -> dict[str, Any]:
        return {
            "inputs": self._inputs.hashes,
            "mirrors": self._inputs.mirrors,
            "own_changes": vars(self._mutations),
            "process": get_process_id(),
        }

    def _read_records(self) -> dict[str, list[dict[str, Any]]]:
        """Return the dependency records of each run, without parsing its other events."""
        records: dict[str, list[dict[str, Any]]] = {}
        for path in sorted(self._directory.glob(f"{JOURNALS}/run-*.jsonl")):
            run_records = records[path.stem.removeprefix("run-")] = []
            for line in path.read_bytes().split(b"\n"):
                if b'"dependencies"' in line:
                    with suppress(ValueError, KeyError):  # a line that a crash truncated
                        run_records.append(json.loads(line.partition(b"\0")[0])["dependencies"])
        return records
