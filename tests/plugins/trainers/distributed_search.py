"""A search whose trials train on two ranks: `distributed_search.py TRAINING [SETTINGS_JSON]`.

Trial 1 completes. The search stops trial 2 at step 2. In trial 3 rank 1 raises `Stopped`, and in
trial 4 an error. Trial 5 is paused once, and completes.
"""

import json
import os
import sys
from pathlib import Path

import evoarch

STEP_COUNT = 3


class Rule(evoarch.Stopping):
    finished_count = 0

    def should_stop(self, curve):
        return self.finished_count == 1 and len(curve.values) == 2

    def should_pause(self, curve):
        return self.finished_count == 4 and len(curve.values) == 2

    def select_paused(self, curves):
        return curves[0]

    def learn(self, curve):
        self.finished_count += 1


def start_step(trial_id, step):
    """Log that this rank trains `step`, or raise."""
    rank = int(os.environ["LOCAL_RANK"])
    if (rank, step) == (1, 2) and trial_id in (3, 4):
        raise evoarch.Stopped("diverged") if trial_id == 3 else ValueError("a bad batch")
    with Path(f"steps-{rank}.txt").open("a") as file:
        print(trial_id, step, file=file)


class StepLogger:
    def __init__(self, trial_id):
        self.trial_id = trial_id

    def __call__(self, trainer, _):
        start_step(self.trial_id, trainer.current_epoch + 1)


def train_with_lightning(design, context):
    from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
    from lightning_model import fit_model

    from evoarch_torch.lightning import ReportCallback

    callbacks = [
        LambdaCallback(on_train_epoch_start=StepLogger(context.id)),
        ModelCheckpoint(monitor="val_loss", filename="best"),
        ReportCallback(context, monitor="val_loss"),
    ]
    fit_model(0.3, 1, callbacks, max_epochs=STEP_COUNT, devices=2, strategy=sys.argv[1])


def train_with_transformers(design, context):
    from transformers import TrainerCallback
    from transformers_model import create_trainer

    from evoarch_torch.transformers import ReportCallback

    class Logger(TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            start_step(context.id, round(state.epoch) + 1)

    callbacks = [Logger(), ReportCallback(context, metric="loss")]
    options = {"save_strategy": "epoch", "load_best_model_at_end": True, "ddp_backend": "gloo"}
    create_trainer(0.3, 1, callbacks, num_train_epochs=STEP_COUNT, **options).train()


def train_with_pytorch(design, context):
    """Only rank 0 reports, so rank 1 waits in a collective when the trial is stopped."""
    import torch

    for step in range(1, STEP_COUNT + 1):
        start_step(context.id, step)
        torch.distributed.all_reduce(value := torch.tensor(1 / step))
        if torch.distributed.get_rank() == 0:
            context.report(value)
        torch.distributed.barrier()


if __name__ == "__main__":
    trainings = {"transformers": train_with_transformers, "pytorch": train_with_pytorch}
    if sys.argv[1] == "pytorch":
        import torch

        torch.distributed.init_process_group("gloo")
    settings = {"budget": {"evaluations": 5}, "output": "search"}
    result = evoarch.search(
        trainings.get(sys.argv[1], train_with_lightning),
        {"rate": evoarch.Float(0, 1)},
        direction="minimize",
        algorithm="random_search",
        stopping=Rule,
        **settings | json.loads(sys.argv[2] if sys.argv[2:] else "{}"),
    )
    with Path("results.txt").open("a") as file:
        print(result.objective, file=file)
