"""Early stopping and checkpoints for Lightning's `Trainer`."""

import functools
import inspect
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from evoarch import Context
from evoarch.errors import AbortSearch
from evoarch_torch.random_state import capture_random_state, restore_random_state
from evoarch_torch.trainer_progress import TrainerProgress, move_into_trial

try:
    from lightning.pytorch import Callback
except ModuleNotFoundError:
    from pytorch_lightning import Callback

__all__ = ["ReportCallback"]

CHECKPOINT_NAME = "trainer.ckpt"


class ReportCallback(Callback):
    """Reports each validation of `Trainer.fit` to the search, and resumes the trial's training.

    `fit` raises `evoarch.Stopped` after its usual hooks if the search stops the trial. Otherwise,
    unless the function returns a value, the result is the validation that `ModelCheckpoint` kept.

    Args:
        context: The trial's context.
        monitor: The logged metric that is the objective; by default the search's `key`.
    """

    def __init__(self, context: Context, monitor: str | None = None) -> None:
        if not isinstance(context, Context):
            raise AbortSearch(f"ReportCallback takes the trial's context first, not {context!r}.")
        self.context, self.monitor = context, monitor
        self._progress: TrainerProgress | None = None
        self._has_validated = self._has_unreported_validation = self._is_restored = False
        for package in ("lightning.pytorch", "pytorch_lightning"):
            if package in sys.modules:
                _wrap_fit(sys.modules[package].Trainer)

    def _run_fit(self, fit: Callable[..., None], arguments: inspect.BoundArguments) -> None:
        """Run in the caller of `fit`. With `ddp_spawn` and `ddp_fork`, the hooks run elsewhere."""
        trainer = arguments.args[0]
        self._progress = progress = TrainerProgress(self.context, "monitor", self.monitor)
        self._has_validated = self._has_unreported_validation = self._is_restored = False
        if progress.checkpoint:
            arguments.arguments["ckpt_path"] = progress.checkpoint / CHECKPOINT_NAME
            if "weights_only" in arguments.signature.parameters:
                arguments.arguments["weights_only"] = False
        self._redirect_checkpoints(trainer)
        if any(
            x.monitor == progress.metric and x.save_top_k for x in _list_model_checkpoints(trainer)
        ):
            self.context.keep_best()  # the stopping rule then compares best values
        interrupt_handler = signal.getsignal(signal.SIGINT)
        try:
            fit(*arguments.args, **arguments.kwargs)
        except SystemExit as error:
            # Lightning turns an interrupt into an exit, and ignores SIGINT from then on.
            if not isinstance(error.__context__, KeyboardInterrupt):
                raise
            signal.signal(signal.SIGINT, interrupt_handler)
            raise error.__context__ from None
        finally:
            self._progress = None
            vars(trainer.fit_loop).pop("on_advance_end", None)
        self.context.reporter.release_reports()  # raises Stopped

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage != "fit" or _is_tuning(trainer):
            return
        if self._progress is None:
            raise AbortSearch("Pass ReportCallback in Trainer(callbacks=[…]), before calling fit.")
        self._redirect_checkpoints(trainer)  # those from `configure_callbacks`
        # No hook runs after an epoch's checkpoints, early stopping and plateau schedulers.
        loop = trainer.fit_loop
        loop.on_advance_end = functools.partial(self._end_epoch, trainer, loop.on_advance_end)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if self._restore_rank_state(trainer):
            # The checkpoint is of the end of an epoch, so the next starts as it always does.
            epoch_loop = trainer.fit_loop.epoch_loop
            for loop in (trainer.fit_loop, epoch_loop, epoch_loop.val_loop):
                loop.on_iteration_done()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._progress is None or trainer.sanity_checking:
            return
        self._has_validated = True
        if trainer.is_last_batch:
            self._has_unreported_validation = True
        elif self._add_validation(trainer):
            self._report_validation(trainer)

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        if self._progress:
            self._restore_rank_state(trainer)  # if no epoch was left to train
            self._progress.set_result(self._find_kept_step(trainer))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Abort the search if another callback has failed on the same missing metric."""
        progress, logged = self._progress, _get_logged_metrics(trainer)
        if progress and self._has_validated and progress.metric not in logged:
            monitors = [
                getattr(other, "monitor", None) for other in trainer.callbacks if other is not self
            ]
            if progress.metric in monitors and progress.metric in str(exception):
                raise progress.create_missing_error(logged) from None

    def _redirect_checkpoints(self, trainer: Any) -> None:
        callbacks = _list_model_checkpoints(trainer)
        for callback in callbacks:
            callback.dirpath = move_into_trial(callback.dirpath, self.context)
        for callback in callbacks:
            # A repeated epoch must replace its file, and not write `best-v1.ckpt` beside it.
            shares_names = any(
                (other.dirpath, other.filename) == (callback.dirpath, callback.filename)
                for other in callbacks
                if other is not callback
            )
            if not shares_names and (callback.save_top_k in (0, 1) or not callback.filename):
                callback._enable_version_counter = False

    def _end_epoch(self, trainer: Any, end_epoch: Callable[[], None]) -> None:
        end_epoch()
        progress = self._progress
        if progress is None or progress.is_stopped or self not in trainer.callbacks:
            return  # a learning-rate finder removes the callbacks for its own epochs
        is_due = self._has_unreported_validation or not trainer.enable_validation
        has_report = is_due and self._add_validation(trainer)
        self._has_unreported_validation = False
        if progress.needs_checkpoint:
            self._save_checkpoint(trainer)
        if has_report:
            self._report_validation(trainer)

    def _add_validation(self, trainer: Any) -> bool:
        assert self._progress
        logged = trainer.strategy.broadcast(_get_logged_metrics(trainer))
        return self._progress.add_validation(trainer.global_step, logged)

    def _report_validation(self, trainer: Any) -> None:
        assert self._progress
        self._progress.report_validation()
        if self._progress.is_stopped:
            trainer.should_stop = True
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None

    def _save_checkpoint(self, trainer: Any) -> None:
        assert self._progress
        directory = self._progress.create_checkpoint_directory()
        rank_state = {
            "random_state": capture_random_state(),
            "generators": [generator.get_state() for generator in _iterate_generators(trainer)],
            "callback_metrics": dict(trainer.callback_metrics),
            "should_stop": trainer.should_stop,
            "saved_steps": [x._last_global_step_saved for x in _list_model_checkpoints(trainer)],
        }
        torch.save(rank_state, directory / f"rank-{trainer.global_rank}.pt")
        trainer.save_checkpoint(directory / CHECKPOINT_NAME, weights_only=False)  # a barrier
        self._progress.commit_checkpoint({}, trainer.is_global_zero)

    def _restore_rank_state(self, trainer: Any) -> bool:
        """Restore, once, what Lightning's checkpoint lacks. Return whether that was done now."""
        if not (self._progress and self._progress.checkpoint) or self._is_restored:
            return False
        self._is_restored = True
        path = self._progress.checkpoint / f"rank-{trainer.global_rank}.pt"
        if not path.exists():  # there are more ranks than before
            path = path.with_name("rank-0.pt")
        state = torch.load(path, map_location="cpu", weights_only=False)
        restore_random_state(state["random_state"])
        for generator, saved in zip(
            _iterate_generators(trainer), state["generators"], strict=False
        ):
            generator.set_state(saved)
        trainer.callback_metrics.update(state["callback_metrics"])
        trainer.should_stop = state["should_stop"]
        callbacks = _list_model_checkpoints(trainer)
        for callback, step in zip(callbacks, state["saved_steps"], strict=False):
            callback._last_global_step_saved = step
            # A later epoch, which is now repeated, may have deleted a file.
            scores = callback.best_k_models
            callback.best_k_models = {x: score for x, score in scores.items() if Path(x).exists()}
        return True

    def _find_kept_step(self, trainer: Any) -> int | None:
        """Return the global step of the checkpoint that `best_model_path` names."""
        assert self._progress
        callbacks = [x for x in _list_model_checkpoints(trainer) if x.best_model_path]
        if not callbacks:
            return None
        metric = self._progress.metric
        callback = max(callbacks, key=lambda x: (x.monitor == metric, x.monitor is not None))
        if callback.monitor is None:
            return callback._last_global_step_saved
        score = float(callback.best_model_score)
        validations = self._progress.validations
        return next((step for step, x in validations if x.get(callback.monitor) == score), None)


@functools.cache
def _wrap_fit(trainer_class: Any) -> None:
    """Let a `ReportCallback` choose the checkpoint to load, which no hook is early enough to do."""
    fit = trainer_class.fit

    @functools.wraps(fit)
    def fit_trial(trainer: Any, *arguments: Any, **keywords: Any) -> None:
        callback = next((x for x in trainer.callbacks if isinstance(x, ReportCallback)), None)
        if callback is None or _is_tuning(trainer):
            return fit(trainer, *arguments, **keywords)
        return callback._run_fit(fit, inspect.signature(fit).bind(trainer, *arguments, **keywords))

    trainer_class.fit = fit_trial


def _is_tuning(trainer: Any) -> bool:
    """Return whether a `Tuner` has called `fit`, only to run its own callback."""
    return any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)


def _list_model_checkpoints(trainer: Any) -> list[Any]:
    return [x for x in trainer.checkpoint_callbacks if hasattr(x, "best_k_models")]


def _get_logged_metrics(trainer: Any) -> dict[str, float]:
    metrics = trainer.callback_metrics.items()
    return {name: float(x) for name, x in metrics if torch.is_tensor(x) and x.numel() == 1}


def _iterate_generators(trainer: Any) -> Iterator[torch.Generator]:
    """Yield the random generators that the user has given to the training loaders."""
    for loader in getattr(trainer.fit_loop._combined_loader, "flattened", ()):
        batch_sampler = getattr(loader, "batch_sampler", None)
        samplers = (getattr(owner, "sampler", None) for owner in (loader, batch_sampler))
        for owner in (loader, *samplers):
            if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                yield generator
