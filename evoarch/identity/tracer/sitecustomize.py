"""Observes the files and environment variables that a Python process uses.

A trial's process imports this module as a part of evoarch. Each Python process that the trial
starts imports it as `sitecustomize`, and appends its observations to a spool file. That may be any
interpreter from Python 3.8 on, so this module uses only the standard library.
"""

# Paths are strings here, because `Path` objects are too slow for 100,000 files.
# ruff: noqa: PTH100, PTH111, PTH113, PTH116, PTH118, PTH120, PTH206

from __future__ import annotations

import os
import sys
from contextlib import suppress

TYPE_CHECKING = False  # importing `typing` would slow down the start of every child process
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any

SPOOL_VARIABLE = "EVOARCH_DEPENDENCY_SPOOL"
READ, WRITE, LIST, GET_VARIABLE, SET_VARIABLE = "rwlgs"
READ_ONLY = "o"
"""Follows a `READ` that cannot write. Its operand is the file's `st_mtime_ns` and its path."""

_LIBRARY_PREFIXES = (
    *(f"/{name}/" for name in ("proc", "sys", "etc", "run", "lib", "bin", "dev/fd")),
    "/dev/std",
    *(f"/usr/{name}/" for name in ("lib", "share", "bin")),
    *(os.path.join(sys.prefix, name, "") for name in ("bin", "share")),
    os.path.join(os.path.dirname(os.__file__), ""),
    os.path.join(os.path.expanduser("~"), "."),  # libraries' caches, settings and credentials
)
_LIBRARY_DIRECTORIES = {"site-packages", "dist-packages", "__pycache__", ".git"}
_ENVIRONMENT_ACCESSORS = {"get", "getenv", "__contains__", "expandvars"}


def is_library_path(path: str) -> bool:
    """Return whether an absolute path belongs to Python, a library or the operating system."""
    return path.startswith(_LIBRARY_PREFIXES) or not _LIBRARY_DIRECTORIES.isdisjoint(
        path.split(os.sep)
    )


class Tracer:
    """Collects observations: strings that hold an operation's letter and a path or a name."""

    def __init__(self) -> None:
        self.active = False
        self.seen: set[str] = set()
        self.pending: list[str] = []
        self.spool_path = ""
        self.is_child = False
        self.library_prefixes: tuple[str, ...] = ("<frozen",)
        """Of further source files whose code is not the user's."""

        self._installed = False

    def start(self, spool_path: str, seen: set[str]) -> None:
        """Collect the observations that are not in `seen`, until `active` is set to false."""
        if not self._installed:  # an audit hook cannot be removed
            self._installed = True
            sys.addaudithook(_handle_audit_event)
            os.environ.__class__ = _TracedEnvironment
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=lambda: setattr(self, "is_child", True))
        self.spool_path, self.seen, self.active = spool_path, seen, True

    def add(self, observation: str) -> bool:
        """Return whether the observation is new."""
        if observation in self.seen:
            return False
        self.seen.add(observation)
        self._emit(observation)
        return True

    def _emit(self, observation: str) -> None:
        if not self.is_child:
            self.pending.append(observation)
            return
        descriptor = os.open(self.spool_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, os.fsencode(observation) + b"\0")
        finally:
            os.close(descriptor)

    def add_path(self, operation: str, path: Any, is_read_only: bool = False) -> None:
        if isinstance(path, int):  # a file descriptor
            return
        path = os.path.abspath(os.fsdecode(path))
        if path == self.spool_path or "\0" in path or is_library_path(path):
            return
        if self.add(operation + path) and is_read_only:
            self._emit(f"{READ_ONLY}{os.stat(path).st_mtime_ns} {path}")


TRACER = Tracer()


def _trace_open(path: Any, mode: Any, flags: int) -> None:
    # A file that is opened for updating, as by `numpy.memmap`, is often only read.
    writes = flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL)
    TRACER.add_path(WRITE if writes else READ, path, not writes and not flags & os.O_RDWR)


def _trace_rename(source: Any, destination: Any, *directory_descriptors: Any) -> None:
    TRACER.add_path(WRITE, source)
    TRACER.add_path(WRITE, destination)


def _trace_removal(path: Any, directory_descriptor: int | None) -> None:
    if directory_descriptor in (None, -1):
        TRACER.add_path(WRITE, path)


def _trace_listing(path: Any) -> None:
    if "importlib" not in sys._getframe(2).f_code.co_filename:
        TRACER.add_path(LIST, "." if path is None else path)


def _trace_module(code: Any) -> None:
    if code.co_filename.endswith(".py"):  # its `.pyc` file may have been opened instead
        TRACER.add_path(READ, code.co_filename)


def _trace_command(arguments: Any, directory: Any = None) -> None:
    """Treat the files that a command line names as read: the program may not be Python."""
    for argument in arguments if isinstance(arguments, (list, tuple)) else [arguments]:
        text = os.fsdecode(argument)
        for word in {text, *text.replace("=", " ").split()}:
            path = os.path.join(os.fsdecode(directory or ""), word)
            if os.path.isfile(path):
                TRACER.add_path(READ, path)


_HANDLERS: dict[str, Any] = {
    "open": _trace_open,
    "exec": _trace_module,
    "os.listdir": _trace_listing,
    "os.scandir": _trace_listing,
    "os.rename": _trace_rename,
    "os.remove": _trace_removal,
    "os.putenv": lambda name, value: TRACER.add(SET_VARIABLE + os.fsdecode(name)),
    "os.system": _trace_command,
    "sqlite3.connect": lambda path: TRACER.add_path(READ, path),
    "subprocess.Popen": lambda program, arguments, cwd, env: _trace_command(arguments, cwd),
}


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and TRACER.active:
        with suppress(Exception):  # an error here would abort the audited operation
            _HANDLERS[event](*arguments)


class _TracedEnvironment(type(os.environ)):  # type: ignore[misc]
    """The class of `os.environ`, whose reads raise no audit event."""

    _iteration_site: tuple[Any, int] | None = None

    def __iter__(self) -> Iterator[str]:
        caller = sys._getframe(1)
        if caller.f_back and caller.f_code.co_filename.startswith("<frozen"):
            caller = caller.f_back  # `keys()`
        self._iteration_site = caller.f_code, caller.f_lasti
        return super().__iter__()

    def __getitem__(self, name: str) -> str:
        if TRACER.active and self._is_named_by_user(sys._getframe(1)):
            with suppress(OSError, TypeError):
                TRACER.add(GET_VARIABLE + name)
        return super().__getitem__(name)

    def _is_named_by_user(self, frame: FrameType) -> bool:
        while frame.f_back and frame.f_code.co_name in _ENVIRONMENT_ACCESSORS:
            if not _is_library_frame(frame):
                break
            frame = frame.f_back
        copies_all = self._iteration_site == (frame.f_code, frame.f_lasti)  # `dict(os.environ)`
        return not copies_all and not _is_library_frame(frame)


def _is_library_frame(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return path.startswith(TRACER.library_prefixes) or is_library_path(path)


def _start_in_child() -> None:
    """Start tracing, and then run the `sitecustomize` that this module hides, if there is one."""
    directory = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != directory]
    if SPOOL_VARIABLE in os.environ:
        TRACER.is_child = True
        TRACER.start(os.environ[SPOOL_VARIABLE], set())
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this_module


if __name__ == "sitecustomize" and sys.version_info >= (3, 8):
    _start_in_child()
