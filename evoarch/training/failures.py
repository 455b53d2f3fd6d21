"""Classifies the exceptions of a training function, in the process that raised them."""

import errno
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor

from evoarch.errors import FailureKind, ProcessKilled, TrialError
from evoarch.support.signals import STOP_SIGNALS

SIGKILL = 9
EXTERNAL_SIGNALS = {SIGKILL, *STOP_SIGNALS}

_FILE_SYSTEM_ERRORS = (errno.ESTALE, errno.EIO, errno.ENOSPC, errno.EDQUOT)
_OUT_OF_MEMORY_TYPES = {"MemoryError", "OutOfMemoryError", "ResourceExhaustedError"}

# PyTorch, JAX and XGBoost raise these conditions as generic exceptions, with no error code.
_OUT_OF_MEMORY_MESSAGE = re.compile(
    r"(?i)out of memory|allocate memory|STATUS_ALLOC(ATION)?_FAILED|RESOURCE_EXHAUSTED|bad_alloc"
)
_KILLED_CHILD_MESSAGE = re.compile(r"killed by signal|terminated with signal|exited unexpectedly")
_STICKY_GPU_ERROR_MESSAGE = re.compile(
    r"(?i)device-side assert|illegal (memory access|instruction)|misaligned address|"
    r"unspecified launch failure|uncorrectable (ECC|NVLink)|launch timed out|"
    r"(CUDA_ERROR_|cudaError|hipError)(ASSERT|ILLEGAL|MISALIGNED|LAUNCH_?FAIL)"
)


def classify_exception(error: BaseException) -> FailureKind:
    if isinstance(error, TrialError):
        return error.kind
    for cause in _iterate_causes(error):
        if (
            _OUT_OF_MEMORY_TYPES.intersection(cls.__name__ for cls in type(cause).__mro__)
            or (isinstance(cause, OSError) and cause.errno == errno.ENOMEM)
            or _OUT_OF_MEMORY_MESSAGE.search(str(cause))
        ):
            return FailureKind.OUT_OF_MEMORY
        if isinstance(cause, OSError) and cause.errno in _FILE_SYSTEM_ERRORS:
            return FailureKind.INFRASTRUCTURE
        if isinstance(cause, subprocess.TimeoutExpired):
            return FailureKind.TIMEOUT
    return FailureKind.ERROR


def find_kill_signal(error: BaseException) -> int | None:
    """Return the signal that killed a child process, if `error` reports one."""
    for cause in _iterate_causes(error):
        if isinstance(cause, ProcessKilled):
            return cause.signal_number
        if isinstance(cause, subprocess.CalledProcessError):
            return to_signal_number(cause.returncode)
        is_generic = isinstance(cause, RuntimeError) and _KILLED_CHILD_MESSAGE.search(str(cause))
        if is_generic or isinstance(cause, BrokenExecutor):
            return SIGKILL  # these do not give the number
    return None


def to_signal_number(exit_code: int) -> int:
    """Return the signal for Python's or a shell's exit code, or 0 for an ordinary exit."""
    return -exit_code if exit_code < 0 else max(exit_code - 128, 0)


def is_sticky_gpu_error(message: str) -> bool:
    """Return whether `message` is of an error after which every GPU call in the process fails."""
    return bool(_STICKY_GPU_ERROR_MESSAGE.search(message))


def find_pending_gpu_error() -> Exception | None:
    """Wait for PyTorch's queued kernels, if it is in use. Their errors surface asynchronously."""
    cuda = sys.modules.get("torch.cuda")
    try:
        if cuda and cuda.is_initialized():
            cuda.synchronize()
    except RuntimeError as error:
        return error
    return None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen_ids = set()
    while error is not None and id(error) not in seen_ids:
        seen_ids.add(id(error))
        yield error
        error = error.__cause__
