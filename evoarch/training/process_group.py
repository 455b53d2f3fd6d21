"""Manages PyTorch's default process group between trials, if the user's code has imported it."""

import gc
import os
import sys
from typing import Any

GROUP_NAMES_PER_TRIAL = 1000


def get_rank_variable() -> str:
    return os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or "0"


def get_rank(inherited_variable: str = "0") -> int:
    """Return this process's rank in a data-parallel training, or 0 outside one.

    A rank variable that is inherited from the trial's process says nothing about the training.
    """
    if distributed := _get_initialized_module():
        return distributed.get_rank()
    return 0 if (variable := get_rank_variable()) == inherited_variable else int(variable)


def get_backend() -> str | None:
    """Return the group's backend, or None if there is no group."""
    distributed = _get_initialized_module()
    return str(distributed.get_backend_config()) if distributed else None


def is_cached_by_accelerate() -> bool:
    """Return whether Accelerate has set up the group, which it does once per process."""
    state = sys.modules.get("accelerate.state")
    return bool(state and state.PartialState._shared_state)


def destroy_group() -> None:
    """Close the group's connections, so that a rank that waits in a Gloo collective raises."""
    if distributed := _get_initialized_module():
        distributed.destroy_process_group()
    gc.collect()  # a model in a reference cycle keeps the connections open


def prepare_group(trial_index: int, backend: str | None) -> None:
    """Let the ranks of one `torchrun` create a new group, and create it if `backend` is given.

    PyTorch numbers groups from 0 again after destroying them, and torchrun's store still holds
    the addresses of the previous group under that number.
    """
    if (c10d := sys.modules.get("torch.distributed.distributed_c10d")) and not get_backend():
        c10d._world.group_count = GROUP_NAMES_PER_TRIAL * trial_index
        if backend:
            c10d.init_process_group(backend)


def _get_initialized_module() -> Any:
    distributed: Any = sys.modules.get("torch.distributed")
    is_initialized = getattr(distributed, "is_initialized", None)
    return distributed if is_initialized and is_initialized() else None
