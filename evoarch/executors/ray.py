"""Runs trials in Ray actors, which can be killed when a trial exceeds its timeout.

Ray may schedule an actor late or never, so a trial waits for whichever actor is free first.
"""

import logging
import math
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from evoarch.config.job import Job
from evoarch.errors import FailureKind, UserError
from evoarch.executors.base import ReportHandler, TrainingExecutor, TrialResult
from evoarch.executors.devices import is_gpu, to_allocated_device
from evoarch.executors.environment import WorkerSetup
from evoarch.storage.journal import Storage
from evoarch.support import signals
from evoarch.support.secrets import get_secret_environment
from evoarch.training.execution import classify_kill
from evoarch.training.failures import SIGKILL
from evoarch.training.outcome import Outcome
from evoarch.training.trial import Trial

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from evoarch.executors.ray_actors import ReportRelay, TrialActor
except ModuleNotFoundError:
    raise UserError('problem.executor=ray needs an extra: pip install ".[ray]".') from None

logger = logging.getLogger(__name__)

SCHEDULING_SECONDS = 15.0
"""If Ray schedules no actor for this long, a message is logged and `timeout` starts to count."""


@dataclass(eq=False)
class Worker:
    actor: Any
    device: str
    call: Any
    """The reference to the result of the actor's current method, or None if it is idle."""

    node_id: str | None = None
    trial: Trial | None = None
    start_time: float = 0.0


class RayExecutor(TrainingExecutor):
    """Joins the cluster in `RAY_ADDRESS`, or starts a local one."""

    def __init__(self, job: Job, storage: Storage) -> None:
        super().__init__(job, storage)
        self._setup, self._owns_connection = WorkerSetup(job), not ray.is_initialized()
        if self._owns_connection:
            ray.init(logging_level="warning")
        self._resources = self._compute_resources()
        self._actor_class = ray.remote(**self._resources)(TrialActor)
        gpus = self._resources["num_gpus"]
        names = self.problem.devices or ["cuda" if gpus else "cpu"]
        self._free_devices = [
            to_allocated_device(names[index % len(names)], gpus) for index in range(self.capacity)
        ]
        self._workers, self._waiting_trials = list[Worker](), deque[Trial]()
        self._has_logged_wait = False
        local = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        as_relay = ray.remote(num_cpus=0, max_concurrency=10_000, scheduling_strategy=local)
        self._relay = as_relay(ReportRelay).remote()
        self._next_report = self._relay.receive_report.remote(None)

    def submit_trial(self, trial: Trial) -> None:
        self._waiting_trials.append(trial)
        self._dispatch_trials()

    def wait_for_event(self, on_report: ReportHandler) -> TrialResult:
        scheduled_time = time.monotonic()
        while (result := self._poll_workers(on_report)) is None:
            signals.check()
            self._dispatch_trials()
            if any(worker.node_id for worker in self._workers):
                scheduled_time = time.monotonic()
            self._check_scheduling_delay(time.monotonic() - scheduled_time - SCHEDULING_SECONDS)
        return result

    def cancel_trial(self, trial_id: int) -> None:
        self._waiting_trials = deque(t for t in self._waiting_trials if t.id != trial_id)
        for worker in [w for w in self._workers if w.trial and w.trial.id == trial_id]:
            self._remove_worker(worker)

    def close(self) -> None:
        for actor in (*(worker.actor for worker in self._workers), self._relay):
            ray.kill(actor)
        if self._owns_connection:
            ray.shutdown()

    def _compute_resources(self) -> dict[str, float]:
        """By default, request one core, and an equal fraction of the GPUs that are free now."""
        free, devices, gpus = ray.available_resources(), self.problem.devices, self.problem.gpus

        def compute_fraction(count: float) -> float:
            return 1 / math.ceil(self.capacity / max(int(count), 1))

        named_count = len(set(filter(is_gpu, devices))) if devices else math.inf
        if gpus is None and named_count and (devices or ray.cluster_resources().get("GPU")):
            gpus = compute_fraction(min(free.get("GPU", 0), named_count))
        cpus = self.problem.cpus or compute_fraction(free.get("CPU", 0))
        return {"num_cpus": cpus, "num_gpus": gpus or 0}

    def _dispatch_trials(self) -> None:
        for worker in self._workers:
            if worker.call is None and self._waiting_trials:
                worker.trial, worker.start_time = self._waiting_trials.popleft(), time.monotonic()
                arguments = worker.trial, worker.device, self.required, self._relay
                worker.call = worker.actor.run_trial.remote(*arguments)
        while sum(not worker.trial for worker in self._workers) < len(self._waiting_trials):
            actor, device = self._actor_class.remote(), self._free_devices.pop(0)
            self._workers.append(Worker(actor, device, actor.get_node_id.remote()))

    def _poll_workers(self, on_report: ReportHandler) -> TrialResult | None:
        calls = [worker.call for worker in self._workers if worker.call is not None]
        ready, _ = ray.wait([*calls, self._next_report], timeout=0.1)
        if self._next_report in ready:
            trial_id, report = ray.get(ready.pop())
            is_running = any(w.trial and w.trial.id == trial_id for w in self._workers)
            must_exit = not is_running or on_report(trial_id, report)
            self._next_report = self._relay.receive_report.remote(must_exit)
        for worker in self._workers:
            seconds = time.monotonic() - worker.start_time
            if worker.call in ready:
                return self._handle_reply(worker, seconds)
            if worker.trial and not ready and seconds >= (self.problem.timeout or math.inf):
                self._remove_worker(worker)
                return self.store_result(worker.trial.id, self.build_timeout_outcome(seconds))
        return None

    def _handle_reply(self, worker: Worker, seconds: float) -> TrialResult | None:
        try:
            kind, content = ray.get(worker.call)
        except ray.exceptions.RayError as error:
            return self._handle_actor_error(worker, seconds, error)
        trial, worker.trial, worker.call = worker.trial, None, None
        if kind == "aborted":
            raise content
        if kind == "scheduled":
            worker.node_id = content
            worker.call = worker.actor.load_task.remote(
                self._setup.payload, get_secret_environment()
            )
        elif kind == "loaded":
            worker.call = worker.actor.apply_patch.remote(self._setup.build_patch(content))
        elif trial:
            if content.error:  # it may have left its memory or its GPU context unusable
                self._remove_worker(worker)
            return self.store_result(trial.id, content)
        return None

    def _handle_actor_error(
        self, worker: Worker, seconds: float, error: Exception
    ) -> TrialResult | None:
        """An actor that dies before it has a trial counts as a lost attempt of the next trial."""
        self._remove_worker(worker)
        if not worker.trial and not self._waiting_trials:
            return None
        trial = worker.trial or self._waiting_trials.popleft()
        # Ray does not tell a kill from a crash, so the first death is taken as a kill.
        kind = classify_kill(SIGKILL, trial)
        is_node_lost = any(n["NodeID"] == worker.node_id and not n["Alive"] for n in ray.nodes())
        if is_node_lost or isinstance(error, ray.exceptions.ActorUnavailableError):
            kind = FailureKind.INFRASTRUCTURE
        elif trial._lost_attempts and not isinstance(error, ray.exceptions.OutOfMemoryError):
            kind = FailureKind.ERROR
        has_raised = isinstance(error, ray.exceptions.RayTaskError)
        if not worker.trial and (has_raised or kind is not FailureKind.INFRASTRUCTURE):
            raise UserError(f"A Ray worker could not load the objective:\n{error}") from None
        return self.store_result(trial.id, Outcome({}, seconds, f"The worker died.\n{error}", kind))

    def _check_scheduling_delay(self, seconds: float) -> None:
        resources = "{num_cpus:g} CPUs and {num_gpus:g} GPUs".format(**self._resources)
        if seconds > 0 and not self._has_logged_wait:
            self._has_logged_wait = True
            logger.info("Waiting for a Ray node with %s free.", resources)
        if seconds > (self.problem.timeout or math.inf):
            raise UserError(
                f"No Ray node had {resources} free within problem.timeout. Resume later, or lower "
                "problem.cpus or problem.gpus."
            )

    def _remove_worker(self, worker: Worker) -> None:
        ray.kill(worker.actor)
        self._workers.remove(worker)
        self._free_devices.append(worker.device)
