"""One training, as the search hands it out and as the training function sees it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from evoarch.arrays import Genotypes
from evoarch.errors import UserError
from evoarch.training.cloning import CHECKPOINT_DIRECTORY, FROM_SCRATCH, Origin
from evoarch.training.reporting import Report, Reporter, StepRanking


@dataclass(frozen=True)
class Context:
    """Describes the running trial to a training function that has a `context` parameter.

    Attributes:
        id: The trial's number, counted from 1.
        seed: A seed that is the same whenever this trial is started, and differs between trials.
        device: `cpu`, `cuda` for the GPU assigned to this worker, or an entry of `devices`.
        fidelity: One of `fidelities`, or None if none are set.
        start_step: In population-based training, the steps that the checkpoint in `parent_folder`
            has trained, after which this trial continues. Otherwise 0.
    """

    id: int
    seed: int
    device: str
    fidelity: Any
    _directory: Path = field(repr=False)
    _reporter: Reporter | None = field(repr=False, compare=False)
    _parent_directory: Path | None = field(default=None, repr=False)
    start_step: int = 0

    @property
    def folder(self) -> Path:
        """This trial's directory, created on first use. It survives an interruption."""
        self._directory.mkdir(parents=True, exist_ok=True)
        return self._directory

    @property
    def parent_folder(self) -> Path | None:
        """The directory of the trial whose weights this one starts from, or None.

        Do not write to it. A search gives its trials parents once a trial that has read this
        property is complete.
        """
        if self._reporter:
            self.reporter.declarations["inherits"] = True
        return self._parent_directory

    @property
    def checkpoint_directory(self) -> Path:
        """A directory in `folder` for checkpoints, created on first use.

        The search deletes it once this trial can no longer be resumed, be a parent or be among the
        best results. A parent's has the same name in `parent_folder`.
        """
        if self._reporter:
            self.reporter.declarations["has_checkpoints"] = True
        (directory := self._directory / CHECKPOINT_DIRECTORY).mkdir(parents=True, exist_ok=True)
        return directory

    @property
    def reporter(self) -> Reporter:
        """The step counter behind `report` and `resume`, for integrations with a trainer.

        In a child process or on another rank it is a `RemoteReporter`.
        """
        if (reporter := self._reporter) is None:
            raise UserError("Only the process that runs the training function can report.")
        is_forked = isinstance(reporter, Reporter) and reporter.process_id != os.getpid()
        return (is_forked and reporter.forked_reporter) or reporter

    @property
    def is_best_step(self) -> bool:
        """Whether, after `keep_best`, the last report is this trial's best so far."""
        return self.reporter.is_best_step

    def keep_best(self) -> None:
        """Make this trial's best report its result, instead of the last one.

        A step within the `limits` ranks above one outside them. Save the weights whenever
        `is_best_step` is true.
        """
        self.reporter.keep_best()

    def discard_parent(self) -> None:
        """Declare that this trial starts from scratch, so that the history shows no parent."""
        self.reporter.declarations["discards_parent"] = True

    def report(self, metrics: Any) -> None:
        """Report the next step of the learning curve.

        A child process may report too. In a data-parallel training only rank 0's values count: on
        another rank the call waits for rank 0's, and raises when that one does.

        Args:
            metrics: The objective's value, or a dict of metrics.

        Raises:
            Stopped: The search has stopped this trial. Let the exception propagate.
        """
        self.reporter.send_report(metrics)

    def resume(self, steps: int) -> None:
        """Declare that the training continues from a checkpoint. Call it before any report.

        Args:
            steps: The number of steps that the checkpoint has trained, or 0 if there is none.
        """
        self.reporter.skip_steps(steps)

    def __getstate__(self) -> dict[str, Any]:
        reporter: Any = self._reporter and self.reporter
        if isinstance(reporter, Reporter):
            reporter = reporter.create_remote and reporter.create_remote()
        return vars(self) | {"_reporter": reporter}


@dataclass(frozen=True)
class Trial:
    """A design to train, as returned by `Optimizer.ask`.

    Attributes:
        id: The trial's number, counted from 1.
        design: The value of each gene.
        seed: A seed that is the same whenever this trial is started, and differs between trials.
        fidelity: One of `fidelities`, or None if none are set.
    """

    id: int
    design: dict[str, Any]
    seed: int
    fidelity: Any
    _genotype: Genotypes = field(repr=False, compare=False)
    _output_directory: Path = field(repr=False)
    _directory_name: str = field(repr=False)
    _is_stored: bool = field(repr=False)
    _token: str = field(repr=False)
    _reports: tuple[Report, ...] = field(repr=False, compare=False)
    _lost_attempts: int = field(default=0, repr=False, compare=False)
    _origin: Origin = field(default=FROM_SCRATCH, repr=False, compare=False)
    _parent_directory_name: str | None = field(default=None, repr=False, compare=False)
    _ancestor_reports: tuple[Report, ...] = field(default=(), repr=False, compare=False)
    _ranking: StepRanking | None = field(default=None, repr=False, compare=False)

    def with_design(self, decode: Callable[[Genotypes], dict[str, Any]]) -> Self:
        """Return a copy with the decoded design. A worker decodes with its own copy of a class."""
        fields: dict[str, Any] = vars(self) | {"design": decode(self._genotype)}
        return type(self)(**fields)  # faster than `dataclasses.replace`

    def create_reporter(self, send: Callable[[Report], bool], required: Sequence[str]) -> Reporter:
        """Create the `Reporter` for a training of this trial. `send` returns whether to exit."""
        reports = [report._replace(seconds=0.0) for report in self._ancestor_reports]
        reports += self._reports
        numbered = [report._replace(step=step) for step, report in enumerate(reports, 1)]
        return Reporter(send, required, numbered, self._origin, self._ranking)

    def create_context(self, device: str, reporter: Reporter | None = None) -> Context:
        """Create the `Context` for a training of this trial on `device`."""
        directory = self._output_directory / self._directory_name
        parent_name = self._parent_directory_name
        parent_directory = self._output_directory / parent_name if parent_name else None
        return Context(
            self.id,
            self.seed,
            device,
            self.fidelity,
            directory,
            reporter,
            parent_directory,
            self._origin.start_step,
        )
