"""Connects a running trial to its child processes and its other ranks.

The channel opens when a child could need it: at a fork, when the context is pickled, or when
Lightning may start ranks. Other trials create no socket and no thread.
"""

import dataclasses
import logging
import os
import re
import sys
from contextlib import suppress
from multiprocessing import connection
from typing import Any, Self

from evoarch.errors import AbortSearch, ProcessKilled, Stopped, UserError
from evoarch.support.serialization import serialize_object
from evoarch.training import process_group, torchrun
from evoarch.training.channel import RemoteReporter, ReportService, Server
from evoarch.training.ranks import CHANNEL_VARIABLE, RankConnections, encode_endpoint
from evoarch.training.reporting import Reporter

logger = logging.getLogger(__name__)

LAUNCH_VARIABLES = ("LOCAL_RANK", "NODE_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
"""Lightning sets these when it starts ranks, and starts none if it finds them set."""

RANK_EXIT_TIMEOUT = 60

_CONTROL_EXCEPTION = re.compile(r"^evoarch\.errors\.(Stopped|AbortSearch)(?:: |$)", re.MULTILINE)

_running_trials: list["TrialChildren"] = []


class TrialChildren:
    """A context manager around the call of a trial's function."""

    _is_first_trial = True

    def __init__(self, task: Any, design: dict[str, Any], context: Any, reporter: Reporter) -> None:
        self._task, self._design, self._context, self._reporter = task, design, context, reporter
        self._server: Server | None = None
        self._shared_trial: torchrun.SharedTrial | None = None
        self.has_raised = False

    def __enter__(self) -> Self:
        _running_trials.append(self)
        self._reporter.create_remote = self.create_remote_reporter
        # Lightning starts ranks without notice. The first trial may be the one that imports it.
        if self._is_first_trial or "lightning" in sys.modules or "pytorch_lightning" in sys.modules:
            TrialChildren._is_first_trial = False
            self._open_channel()
        if torchrun.followers and len(_running_trials) == 1:
            self._open_channel()
            self._shared_trial = torchrun.SharedTrial(self._ranks, self._design, self._context)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: Any) -> None:
        _running_trials.remove(self)
        self._reporter.create_remote = None
        if self._server:
            self._service.close()
            try:
                self._wait_for_ranks(is_interrupted=error_type is not None)
            finally:
                self._server.close()
                self._restore_variables()

    def create_remote_reporter(self) -> RemoteReporter:
        server = self._open_channel()
        return RemoteReporter(server.endpoint, self._reporter.required, self._reporter.step)

    def find_cause(self, error: BaseException) -> BaseException:
        """Return the exception of another process that has caused `error`, or else `error`."""
        self.has_raised = True
        if isinstance(error, Stopped | AbortSearch):
            return error
        return (self._server and self._ranks.poll_error()) or _unwrap_spawn_error(error)

    def _open_channel(self) -> Server:
        if self._server is None:
            self._service, self._ranks = ReportService(self._reporter), RankConnections()
            self._variables = {x: os.environ.get(x) for x in (CHANNEL_VARIABLE, *LAUNCH_VARIABLES)}
            self._server = Server(self._serve_request)
            os.environ[CHANNEL_VARIABLE] = encode_endpoint(self._server.endpoint)
        return self._server

    def _serve_request(self, client: connection.Connection) -> None:
        kind, *arguments = client.recv()
        if kind == "join":
            self._send_trial(client)
            return
        answer = self._service.answer_call if kind == "call" else self._service.wait_for_step
        with client:
            client.send(answer(*arguments))

    def _send_trial(self, client: connection.Connection) -> None:
        """Send the trial to a rank that Lightning has started, which calls the function anew."""
        pickled_task = None
        with suppress(UserError):
            pickled_task = serialize_object(self._task)
        assert self._server
        remote = RemoteReporter(self._server.endpoint, self._reporter.required, 0)
        context = dataclasses.replace(self._context, _reporter=remote)
        client.send((pickled_task, serialize_object(self._design), context))
        self._ranks.connections.append(client)

    def _wait_for_ranks(self, is_interrupted: bool) -> None:
        if self._shared_trial:
            if not is_interrupted:
                self._shared_trial.finish_trial(self.has_raised)
        elif self._variables["LOCAL_RANK"] is None and "LOCAL_RANK" in os.environ:
            if self.has_raised:
                process_group.destroy_group()
            self._ranks.wait_for_answers(0 if is_interrupted else RANK_EXIT_TIMEOUT)
            process_group.destroy_group()
            self._ranks.send_message(None)
        if not (self.has_raised or is_interrupted) and (error := self._ranks.poll_error()):
            logger.warning("Rank 0 completed trial %d, but: %s", self._context.id, error)

    def _restore_variables(self) -> None:
        for name, value in self._variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _unwrap_spawn_error(error: BaseException) -> BaseException:
    """Recover what `torch.multiprocessing` passes on only as a traceback's text or an exit code."""
    type_name, exit_code = type(error).__name__, getattr(error, "exit_code", 0)
    if type_name == "ProcessExitedException" and exit_code < 0:
        return ProcessKilled(str(error), -exit_code)
    last_traceback = str(error).rpartition("Traceback (most recent call last):")[2]
    if type_name == "ProcessRaisedException" and (
        match := _CONTROL_EXCEPTION.search(last_traceback)
    ):
        message = last_traceback[match.end() :].strip()
        return Stopped(message) if match[1] == "Stopped" else AbortSearch(message)
    return error


def _prepare_fork() -> None:
    if _running_trials:
        children = _running_trials[-1]
        children._reporter.forked_reporter = children.create_remote_reporter()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_child=_running_trials.clear)
