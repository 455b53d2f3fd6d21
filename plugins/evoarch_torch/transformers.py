"""Early stopping and checkpoints for the `Trainer` of Hugging Face Transformers."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from transformers import Trainer, TrainerCallback
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import SaveStrategy

from evoarch import Context
from evoarch.errors import AbortSearch
from evoarch_torch.trainer_progress import TrainerProgress, move_into_trial

__all__ = ["ReportCallback"]

TIMING_SUFFIXES = ("_runtime", "_per_second", "_model_preparation_time", "_jit_compilation_time")
"""These metrics differ between two runs of one trial, so they are reported only by request."""


class ReportCallback(TrainerCallback):
    """Reports each evaluation of `Trainer.train` to the search, and resumes the trial's training.

    `train` raises `evoarch.Stopped` after its usual hooks if the search stops the trial. Otherwise,
    unless the function returns a value, the result is the evaluation of the checkpoint that is
    kept: the best one with `load_best_model_at_end`, or else the last.

    Args:
        context: The trial's context.
        metric: The metric that is the objective, with or without `eval_`; by default the search's
            `key`.
    """

    def __init__(self, context: Context, metric: str | None = None) -> None:
        if not isinstance(context, Context):
            raise AbortSearch(f"ReportCallback takes the trial's context first, not {context!r}.")
        self.context, self.metric = context, metric
        self._logged: dict[str, float] = {}
        _wrap_train()

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.output_dir = move_into_trial(args.output_dir, self.context)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        """Collect the metrics. With several evaluation sets, this is called for each."""
        requested = {self.metric, *self.context.reporter.required}
        for name, value in metrics.items():
            is_requested = not requested.isdisjoint({name, name.removeprefix("eval_")})
            is_noise = name == "epoch" or name.endswith(TIMING_SUFFIXES)
            if isinstance(value, int | float) and (is_requested or not is_noise):
                self._logged[name] = value

    def _run_train(self, trainer: Any, train: Callable[[Any], Any], user_checkpoint: Any) -> Any:
        args = trainer.args
        if args.eval_strategy == "no":
            raise AbortSearch(
                "ReportCallback has nothing to report with eval_strategy='no'. Set it to 'epoch' "
                "or 'steps' in the TrainingArguments."
            )
        args.output_dir = move_into_trial(args.output_dir, self.context)
        progress = TrainerProgress(self.context, "metric", self.metric, prefix="eval_")
        best_name = (args.metric_for_best_model or "").removeprefix("eval_")
        if _keeps_best_checkpoint(args) and best_name == progress.metric.removeprefix("eval_"):
            self.context.keep_best()  # the stopping rule then compares best values
        # No hook runs after both an evaluation and the checkpoint that follows it.
        handle_step = functools.partial(
            self._handle_step, trainer, progress, trainer._maybe_log_save_evaluate
        )
        methods: dict[str, Any] = {"_maybe_log_save_evaluate": handle_step}
        checkpoint = None if user_checkpoint is True else user_checkpoint
        if progress.checkpoint:
            checkpoint = str(progress.checkpoint / progress.trainer_state["directory"])
            states = progress.trainer_state["callbacks"]
            for callback, attributes in zip(
                _list_stateful_callbacks(trainer), states, strict=False
            ):
                vars(callback).update(attributes)
            if progress.trainer_state["is_finished"]:  # or it would train one more step
                methods["_run_epoch"] = lambda *_, **__: None
        with (
            _override_attributes(trainer, **methods),
            _override_attributes(
                args, eval_on_start=args.eval_on_start and not progress.checkpoint
            ),
        ):
            output = train(checkpoint)
        progress.set_result(_find_kept_step(trainer))
        self.context.reporter.release_reports()  # raises Stopped
        return output

    def _handle_step(
        self,
        trainer: Any,
        progress: TrainerProgress,
        log_save_evaluate: Callable[..., None],
        *arguments: Any,
        **keywords: Any,
    ) -> None:
        is_evaluation, self._logged = trainer.control.should_evaluate, {}
        try:
            log_save_evaluate(*arguments, **keywords)
        except KeyError as error:  # `metric_for_best_model` may be the same missing metric
            is_missing = not progress.find_logged_name(progress.metric, self._logged)
            if is_missing and self._logged and progress.metric in str(error):
                raise progress.create_missing_error(self._logged) from None
            raise
        if is_evaluation and progress.add_validation(trainer.state.global_step, self._logged):
            _save_checkpoint(trainer, progress)
            progress.report_validation()
            trainer.control.should_training_stop |= progress.is_stopped


@functools.cache
def _wrap_train() -> None:
    """Let a `ReportCallback` choose the checkpoint to load, which no hook is early enough to do."""
    train = Trainer.train

    @functools.wraps(train)
    def train_trial(
        trainer: Any, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any
    ) -> Any:
        def train_from(checkpoint: Any) -> Any:
            return train(trainer, checkpoint, *arguments, **keywords)

        for callback in trainer.callback_handler.callbacks:
            if isinstance(callback, ReportCallback):
                return callback._run_train(trainer, train_from, resume_from_checkpoint)
        return train_from(resume_from_checkpoint)

    Trainer.train = train_trial


def _save_checkpoint(trainer: Any, progress: TrainerProgress) -> None:
    """Save a full checkpoint apart from the user's, which rotation may delete."""
    name = f"checkpoint-{trainer.state.global_step}"
    directory, args = progress.create_checkpoint_directory(), trainer.args
    with _override_attributes(
        args,
        output_dir=str(directory),
        save_strategy=SaveStrategy.NO,  # keeps `best_model_checkpoint` as it is
        save_only_model=False,
        save_total_limit=None,
        push_to_hub=False,
    ):
        trainer._save_checkpoint(trainer.model_wrapped, None)
    trainer.accelerator.wait_for_everyone()
    state = {
        "directory": name,
        "is_finished": trainer.control.should_training_stop,
        "callbacks": [x.state().get("attributes", {}) for x in _list_stateful_callbacks(trainer)],
    }
    progress.commit_checkpoint(state, trainer.is_world_process_zero())


def _list_stateful_callbacks(trainer: Any) -> list[Any]:
    return [x for x in trainer.callback_handler.callbacks if isinstance(x, ExportableState)]


def _keeps_best_checkpoint(args: Any) -> bool:
    """Return whether the best checkpoint is loaded at the end, or is the last one that remains."""
    is_last = args.save_strategy == SaveStrategy.BEST or args.save_total_limit == 1
    return args.load_best_model_at_end or is_last


def _find_kept_step(trainer: Any) -> int | None:
    """Return the global step of the best checkpoint, if that is the one that is kept."""
    best_checkpoint = trainer.state.best_model_checkpoint
    if best_checkpoint and _keeps_best_checkpoint(trainer.args):
        return int(best_checkpoint.rpartition("-")[2])
    return None


@contextmanager
def _override_attributes(target: Any, **values: Any) -> Iterator[None]:
    previous = {name: vars(target)[name] for name in values if name in vars(target)}
    vars(target).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(target)[name]
        vars(target).update(previous)
