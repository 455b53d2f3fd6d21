"""Deletes the checkpoints of trials that can no longer be resumed, cloned or returned."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from evoarch.storage.layout import get_trial_directory_name
from evoarch.storage.trials import RunRecord, TrialRecord
from evoarch.training.cloning import CHECKPOINT_DIRECTORY


class CheckpointCleaner:
    """Deletes only each trial's `CHECKPOINT_DIRECTORY`, never the files beside it."""

    def __init__(
        self,
        record: RunRecord,
        output_directory: Path,
        run_index: int,
        get_needed_ids: Callable[[], set[int]],
    ) -> None:
        self._output_directory, self._run_index = output_directory, run_index
        self._get_needed_ids = get_needed_ids
        self._stored_ids = {
            trial_id
            for trial_id, trial in record.trials.items()
            if trial.declarations.get("has_checkpoints")
        }
        self._delete_checkpoints()  # a search may have been killed before it could

    def handle_finished_trial(self, trial: TrialRecord) -> None:
        if trial.id and trial.declarations.get("has_checkpoints"):
            self._stored_ids.add(trial.id)
            self._delete_checkpoints()

    def _delete_checkpoints(self) -> None:
        for trial_id in self._stored_ids - self._get_needed_ids():
            self._stored_ids.remove(trial_id)
            directory = self._output_directory / get_trial_directory_name(self._run_index, trial_id)
            shutil.rmtree(directory / CHECKPOINT_DIRECTORY, ignore_errors=True)
            with suppress(OSError):  # it holds the user's files
                directory.rmdir()
