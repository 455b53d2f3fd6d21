"""The validations and checkpoints of a training with Lightning or Transformers."""

import json
import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from evoarch import Context, Stopped
from evoarch.errors import AbortSearch, TrialError, unknown
from evoarch.support.files import open_atomically

logger = logging.getLogger("evoarch.torch")

MANIFEST_NAME = "progress.json"


class Validation(NamedTuple):
    global_step: int
    metrics: dict[str, float]


class TrainerProgress:
    """One training of a trial: what it has reported, and the checkpoint that it resumes from.

    A checkpoint counts once the manifest names it. It is saved before its validation is reported,
    and holds all validations so far, so no interruption separates the two. Every rank makes the
    same calls.

    Attributes:
        validations: Those that had the monitored metric, from the start of the training.
        checkpoint: The directory to resume from, or None.
        trainer_state: JSON data that was stored with that checkpoint.
        is_stopped: Whether the search has stopped or paused the trial.
    """

    def __init__(self, context: Context, option: str, metric: str | None, prefix: str = "") -> None:
        """Load the manifest, and continue the trial's step count from it.

        Args:
            context: The trial.
            option: The callback's parameter that names the metric, for messages.
            metric: The monitored metric, or None for the search's `key`.
            prefix: What the trainer puts before the name of each metric.

        Raises:
            Stopped: The search has stopped the trial at a report that had been lost.
        """
        if context.start_step:
            raise AbortSearch(
                "ReportCallback cannot continue another trial's checkpoint with new settings, "
                "which this algorithm needs. Use evoarch_torch.iterate_epochs."
            )
        self._context, self._option, self._prefix = context, option, prefix
        self.metric = metric or context.reporter.required[0]
        # A function may train several times, as in cross-validation.
        self._directory = context.checkpoint_directory / f"trainer-{context.reporter.step}"
        self._logged_names: set[str] | None = None
        self.validations: list[Validation] = []
        self.checkpoint: Path | None = None
        self.trainer_state: dict[str, Any] = {}
        self.is_stopped = False
        self._load_manifest()
        self._saved_count = len(self.validations)
        context.reporter.append_steps([validation.metrics for validation in self.validations])

    @property
    def needs_checkpoint(self) -> bool:
        return len(self.validations) > self._saved_count

    def add_validation(self, global_step: int, logged: Mapping[str, float]) -> bool:
        """Record a validation's `logged` metrics. Return false if they lack the monitored one."""
        if (source := self.find_logged_name(self.metric, logged)) is None:
            is_first = self._logged_names is None and not self.validations
            self._logged_names = {*(self._logged_names or ()), *logged}
            if is_first:
                logger.warning("A validation is not reported. %s", self.create_missing_error())
            return False
        required = self._context.reporter.required
        sources = {name: self.find_logged_name(name, logged) for name in required}
        if source not in sources.values():
            if sources[required[0]]:
                raise AbortSearch(
                    f"ReportCallback has {self._option}={self.metric!r}, but the search's key is "
                    f"{required[0]!r}, which is logged too. Name the same metric in both."
                )
            sources[required[0]] = source
        metrics = {name: logged[source] for name, source in sources.items() if source}
        self.validations.append(Validation(global_step, {**metrics, **logged}))
        return True

    def find_logged_name(self, name: str, logged: Mapping[str, float]) -> str | None:
        return next((x for x in (name, self._prefix + name) if x in logged), None)

    def report_validation(self) -> None:
        """Report the last validation. The search may pause the trial if a checkpoint holds it."""
        try:
            metrics = self.validations[-1].metrics
            self._context.reporter.send_report(metrics, can_pause=not self.needs_checkpoint)
        except Stopped:
            self.is_stopped = True

    def create_checkpoint_directory(self) -> Path:
        (directory := self._directory / f"step-{len(self.validations)}").mkdir(
            parents=True, exist_ok=True
        )
        return directory

    def commit_checkpoint(self, trainer_state: dict[str, Any], is_rank_zero: bool) -> None:
        """Resume from the new directory, which all ranks have filled, and delete earlier ones."""
        self._saved_count, directory = len(self.validations), self.create_checkpoint_directory()
        if not is_rank_zero:
            return
        manifest = {"checkpoint": directory.name, "sizes": _get_file_sizes(directory)}
        with open_atomically(self._directory / MANIFEST_NAME) as file:
            fields = {"validations": self.validations, "trainer_state": trainer_state}
            file.write(json.dumps(manifest | fields).encode())
        for other_directory in set(self._directory.glob("step-*")) - {directory}:
            shutil.rmtree(other_directory, ignore_errors=True)

    def set_result(self, kept_step: int | None) -> None:
        """Make the validation at the global step `kept_step`, or else the last, the trial's result.

        Raises:
            AbortSearch: No validation has logged the monitored metric.
            TrialError: There was no validation.
        """
        if self.is_stopped:
            return
        if not self.validations and self._logged_names is not None:
            raise self.create_missing_error()
        if not self.validations:
            raise TrialError(
                f"The training ended before its first validation, so {self.metric!r} has no "
                "value. Validate more often."
            )
        kept = (x.metrics for x in self.validations if x.global_step == kept_step)
        metrics = next(kept, self.validations[-1].metrics)
        self._context.reporter.set_result(metrics)

    def create_missing_error(self, logged: Mapping[str, float] | None = None) -> AbortSearch:
        names = {*(self._logged_names or ()), *(logged or ())}
        return AbortSearch(
            f"ReportCallback({self._option}=…) must name a metric that the trainer logs. "
            f"{unknown('metric', self.metric, names)}"
        )

    def _load_manifest(self) -> None:
        with suppress(FileNotFoundError):
            manifest = json.loads((self._directory / MANIFEST_NAME).read_bytes())
            checkpoint = self._directory / manifest["checkpoint"]
            if not manifest["sizes"].items() <= _get_file_sizes(checkpoint).items():
                logger.warning("%s is incomplete, so its training starts again.", checkpoint)
                return
            self.checkpoint, self.trainer_state = checkpoint, manifest["trainer_state"]
            self.validations = [Validation(*fields) for fields in manifest["validations"]]


def move_into_trial(directory: str | Path | None, context: Context) -> str:
    """Return `directory` if it is in the trial's directory, or else one of its name in there."""
    trial_directory = context.folder.resolve()
    if directory and Path(directory).resolve().is_relative_to(trial_directory):
        return str(Path(directory).resolve())
    return str(
        trial_directory / (Path(directory or "").resolve().name if directory else "checkpoints")
    )


def _get_file_sizes(directory: Path) -> dict[str, int]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.stat().st_size for path in files}
