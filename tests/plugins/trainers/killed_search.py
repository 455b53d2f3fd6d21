"""Kills a search at random until it finishes: `killed_search.py LIBRARY SEED`.

Each attempt is a fork, so that the slow imports happen once. It is killed at a random file
operation in the output directory, which includes those in the middle of a checkpoint.
"""

import gc
import itertools
import os
import random
import signal
import sys
import traceback

import evoarch

if sys.argv[1] == "lightning":
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning_model import fit_model

    from evoarch_torch.lightning import ReportCallback
else:
    from transformers_model import create_trainer

    from evoarch_torch.transformers import ReportCallback

MAX_EVENTS = {"lightning": 130, "transformers": 300}[sys.argv[1]]
"""More than it takes to resume and save one more checkpoint."""


def train_with_lightning(design, context):
    checkpoint = ModelCheckpoint(monitor="val_loss", filename="best", save_last=True)
    fit_model(design["rate"], context.seed, [checkpoint, ReportCallback(context, "val_loss")])


def train_with_transformers(design, context):
    options = {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 3, "save_total_limit": 1}
    options |= {"max_steps": 14, "load_best_model_at_end": True}
    callbacks = [ReportCallback(context, "loss")]
    create_trainer(design["rate"], context.seed, callbacks, **options).train()


def run_search(output):
    evoarch.search(
        globals()[f"train_with_{sys.argv[1]}"],
        {"rate": evoarch.Float(0.01, 0.5, log=True)},
        direction="minimize",
        algorithm="random_search",
        stopping="halving",
        budget={"evaluations": 6},
        output=output,
        quiet=True,
    )


def run_attempt(output, kill_index):
    """Return whether the search has finished."""
    if process_id := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        return exit_code == 0
    counter = itertools.count()

    def kill_at_event(event, arguments):
        is_file_event = event in ("open", "os.rename", "os.remove", "os.mkdir")
        if is_file_event and output in str(arguments[:2]) and next(counter) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_event)
    try:
        run_search(output)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


gc.freeze()
run_attempt("undisturbed", -1)
generator, kill_count = random.Random(sys.argv[2]), 0
# The first attempts are killed early, so that there are several kills for any seed.
while not run_attempt("interrupted", generator.randrange(MAX_EVENTS // max(4 - kill_count, 1))):
    kill_count += 1
print("\nkills:", kill_count)
