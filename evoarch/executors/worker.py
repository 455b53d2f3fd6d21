"""The main function of a `ProcessExecutor`'s worker process."""

import os
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from evoarch.errors import UserError
from evoarch.executors.environment import apply_patch, load_task
from evoarch.support import signals
from evoarch.support.processes import kill_process_tree, open_parent_pipe
from evoarch.support.signals import TerminationSignal
from evoarch.training.execution import execute_trial
from evoarch.training.reporting import Report


def main() -> None:
    pipe = open_parent_pipe()
    with suppress(EOFError, ConnectionError):
        try:
            with signals.watching():
                _serve_trials(pipe)
        except TerminationSignal as error:
            os._exit(int(error.code or 1))  # the search kills the rest of the process group
        except (KeyboardInterrupt, UserError, OSError) as error:
            pipe.send(error)
    kill_process_tree(os.getpid())


def _serve_trials(pipe: Connection) -> None:
    pipe.send(("started", None))
    required, storage = pipe.recv()
    try:
        task, decode, differing = load_task(pipe.recv_bytes())
        pipe.send(("loaded", differing))
        apply_patch(pipe.recv_bytes())
    except UserError:
        raise
    except (Exception, SystemExit):
        message = f"A worker could not load the objective:\n{traceback.format_exc()}"
        raise UserError(message) from None
    pipe.send(("ready", None))

    def send_report(report: Report) -> bool:
        pipe.send(("report", report))
        return pipe.recv()

    while True:
        trial, device = pipe.recv()
        outcome = execute_trial(task, trial.with_design(decode), device, required, send_report)
        # Stored here, so that the result is safe however long the search takes to read it.
        storage.append_result(trial.id, outcome)
        for stream in (sys.stdout, sys.stderr):
            with suppress(ValueError, OSError, AttributeError):  # the function may have closed it
                stream.flush()
        pipe.send(("done", outcome))
