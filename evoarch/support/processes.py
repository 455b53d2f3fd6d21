"""Starts worker processes, and ends them with their parent."""

import functools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import connection
from typing import Any

HAS_GROUPS = hasattr(os, "killpg")


def start_with_pipe(
    code: str, environment: Mapping[str, str]
) -> tuple[subprocess.Popen[bytes], connection.Connection]:
    """Run `code` in a new interpreter and process group. It calls `open_parent_pipe`."""
    parent_end, child_end = connection.Pipe()
    with child_end:
        handle, inherit = child_end.fileno(), dict[str, Any]()
        if sys.platform == "win32":
            os.set_handle_inheritable(handle, True)
            inherit["startupinfo"] = subprocess.STARTUPINFO(
                lpAttributeList={"handle_list": [handle]}
            )
            inherit["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        else:
            inherit = {"pass_fds": [handle], "start_new_session": True}
        arguments = [sys.executable, "-P", "-c", code, str(handle), str(os.getpid())]
        return subprocess.Popen(
            arguments, env=environment, stdin=subprocess.DEVNULL, **inherit
        ), parent_end


def open_parent_pipe() -> connection.Connection:
    """Return the pipe to the parent. This process and its children now end with the parent."""
    handle, parent = map(int, sys.argv[1:3])
    exit_with_parent(parent, lambda: kill_process_tree(os.getpid()))
    if sys.platform == "win32":
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)
    os.set_inheritable(handle, False)
    return connection.Connection(handle)


def kill_process_tree(leader: int) -> None:
    """Kill a process from `start_with_pipe`, and all of its descendants."""
    import psutil

    if HAS_GROUPS:
        groups = set()
        with suppress(psutil.Error):  # torchrun, for one, gives each rank a group of its own
            for descendant in psutil.Process(leader).children(recursive=True):
                with suppress(ProcessLookupError):
                    groups.add(os.getpgid(descendant.pid))
        for group in [*groups - {leader, os.getpgrp()}, leader]:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        return
    with suppress(psutil.NoSuchProcess):
        for member in [*psutil.Process(leader).children(recursive=True), psutil.Process(leader)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@functools.cache
def exit_with_parent(parent: int, exit_process: Callable[[], object] = lambda: os._exit(1)) -> None:
    """End this process once `parent`, on the same machine, has exited for any reason."""
    import psutil

    def watch_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        exit_process()

    if parent != os.getpid():
        threading.Thread(target=watch_parent, daemon=True).start()


@contextmanager
def ignore_sigint_in_children() -> Iterator[None]:
    """Processes started in here ignore Ctrl-C: their parent ends them, with no traceback."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
