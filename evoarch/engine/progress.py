"""Shows the progress of a running job, and checks for termination signals between its steps."""

import itertools
import json
import time

from evoarch.config.job import Job
from evoarch.engine.tracker import Tracker
from evoarch.engine.trial_loop import TrialLoop
from evoarch.storage.trials import TrialRecord, TrialState
from evoarch.support import signals
from evoarch.support.progress import BAR_SECONDS, Progress

CHECK_INTERVAL_SECONDS = 0.1
MAX_FINISHED_ROWS, MAX_PENDING_ROWS = 5, 8


class ProgressView:
    def __init__(self, job: Job, bar: Progress, run_count: int, finished_count: int) -> None:
        self._job, self._bar = job, bar
        self._run_count, self._finished_count = run_count, finished_count
        self._objective_name = job.problem.objectives[0].name
        self._next_check_time, self._shown_trial_id = 0.0, 0

    def show_tracker(self, tracker: Tracker, step_count: int, force: bool = False) -> None:
        if (now := time.monotonic()) < self._next_check_time and not force:
            return
        self._next_check_time = now + CHECK_INTERVAL_SECONDS
        signals.check()
        if self._bar.due:
            count = tracker.run_count
            spent = tracker.compute_spent_fraction(tracker.evaluations[:count].mean(), step_count)
            fraction = max(1 - tracker.is_active[:count].mean(), spent)
            detail = f"{tracker.evaluations[0]:,} evaluations"
            if tracker.has_best[0]:
                detail += f", best {tracker.best_values[self._objective_name][0]:.6g}"
            self._update_bar(count * fraction, detail)

    def show_trials(self, loop: TrialLoop) -> None:
        """On a terminal, also list the trials. A slow trial is listed as soon as it starts,
        because the next update may be hours away."""
        scheduler, force = loop.scheduler, False
        if self._bar.terminal:
            previous = loop.record.trials.get(self._shown_trial_id)
            is_slow = not previous or (previous.seconds or BAR_SECONDS) >= BAR_SECONDS
            force = is_slow and scheduler.last_trial_id != self._shown_trial_id
            self._shown_trial_id = scheduler.last_trial_id
            if force := force or self._bar.due:
                self._bar.show(self._format_trials(loop), force)
        self.show_tracker(scheduler.tracker, scheduler.finished_steps, force)

    def add_finished_runs(self, count: int) -> None:
        self._finished_count += count
        self._update_bar(0, "")

    def _update_bar(self, partial_runs: float, detail: str) -> None:
        if self._run_count > 1 or not detail:
            detail = f"{self._finished_count}/{self._run_count} runs"
        self._bar.update((self._finished_count + partial_runs) / self._run_count, detail)

    def _format_trials(self, loop: TrialLoop) -> list[str]:
        """Format the latest finished trials, the pending ones and the best design as a table."""
        name, trials, tracker = self._objective_name, loop.record.trials, loop.scheduler.tracker
        finished = (trial for trial in reversed(trials.values()) if trial.state.is_finished)
        shown = [*itertools.islice(finished, MAX_FINISHED_ROWS)][::-1]
        shown += [trials[id] for id in itertools.islice(loop.scheduler.pending, MAX_PENDING_ROWS)]
        rows = [("trial", "state", "step", name[:11], "design")]
        rows += [_format_trial(trial, name) for trial in shown]
        if tracker.has_best[0]:
            design = _shorten_design(self._job.problem.space.text(tracker.best_genotypes[:1])[0])
            rows.append(("best", "", "", f"{tracker.best_values[name][0]:.5g}", design))
        return ["{:>6}  {:<8} {:>5} {:>11}  {}".format(*row) for row in rows]


def _format_trial(trial: TrialRecord, objective_name: str) -> tuple[str, str, str, str, str]:
    outcome = trial.outcome if trial.state.is_finished else trial.to_partial_outcome()
    value = (outcome.metrics | trial.descriptors).get(objective_name) if outcome else None
    is_low_fidelity = trial.state is TrialState.COMPLETE and trial.is_partial
    return (
        str(trial.id),
        "partial" if is_low_fidelity else trial.state.value,
        str(len(trial.reports) or ""),
        f"{value:.5g}" if isinstance(value, int | float) else "",
        _shorten_design(trial.design),
    )


def _shorten_design(text: str) -> str:
    if not text.startswith("{"):
        return text
    design = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.3g}"))
    return " ".join(f"{name}={json.dumps(x, ensure_ascii=False)}" for name, x in design.items())
