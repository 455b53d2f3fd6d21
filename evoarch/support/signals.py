"""Detects termination signals, even where user code catches them or installs its own handler.

Python writes the number of every signal that it handles to a wake-up descriptor, whoever installed
the handler. A signal with no handler ends the process by itself.
"""

import functools
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

__all__ = ["check", "watching"]

STOP_SIGNALS = {
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
}


class TerminationSignal(SystemExit):
    """The search signal_number a termination signal other than SIGINT."""


def create_signal_exception(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else TerminationSignal(128 + number)


class _SignalListener:
    def __init__(self) -> None:
        self.reader, self.writer = socket.socketpair()
        self.writer.setblocking(False)
        self.reader.setblocking(False)
        self.previous_descriptor, self.signal_number = self.install_descriptor(), 0

    def install_descriptor(self) -> int:
        return signal.set_wakeup_fd(self.writer.fileno(), warn_on_full_buffer=False)

    def read_signals(self) -> None:
        with suppress(BlockingIOError):
            numbers = self.reader.recv(65536)
            self.signal_number = self.signal_number or next(
                (n for n in numbers if n in STOP_SIGNALS), 0
            )
            if self.previous_descriptor >= 0:  # an event loop's
                with suppress(OSError):
                    os.write(self.previous_descriptor, numbers)


_listeners: list[_SignalListener] = []


def _get_listener() -> _SignalListener | None:
    is_main_thread = threading.current_thread() is threading.main_thread()
    return _listeners[0] if _listeners and is_main_thread else None


@contextmanager
def watching() -> Iterator[None]:
    """Record termination signals within this block, so that `check` can raise for them.

    An exception that follows such a signal is replaced by the one that `check` raises.
    """
    if _listeners or threading.current_thread() is not threading.main_thread():
        yield
        return
    _listeners.append(listener := _SignalListener())
    try:
        yield
    except (Exception, SystemExit) as error:
        if not isinstance(error, TerminationSignal):
            check()
        raise
    finally:
        _listeners.clear()
        signal.set_wakeup_fd(listener.previous_descriptor)
        listener.read_signals()
        listener.reader.close()
        listener.writer.close()


def check(wait: float = 0) -> None:
    """Raise if a termination signal has arrived inside a `watching` block.

    Args:
        wait: How many seconds to wait for a signal.

    Raises:
        KeyboardInterrupt: For SIGINT.
        SystemExit: For any other termination signal.
    """
    if (listener := _get_listener()) is None:
        time.sleep(wait)
        return
    end = time.monotonic() + wait
    listener.install_descriptor()  # again, in case the user's event loop replaced the descriptor
    listener.read_signals()
    while not listener.signal_number and (remaining := end - time.monotonic()) > 0:
        select.select([listener.reader], [], [], remaining)
        listener.read_signals()
    if listener.signal_number:
        raise create_signal_exception(listener.signal_number)


# A forked child, such as a data loader's, must not report its own signals as the search's.
_masks: list[Iterable[int]] = []


def _block_signals() -> None:
    if _listeners:
        _masks.append(signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS))


def _restore_signals(in_child: bool) -> None:
    if in_child and _listeners:
        _listeners.clear()
        signal.set_wakeup_fd(-1)
    if _masks:
        signal.pthread_sigmask(signal.SIG_SETMASK, _masks.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_block_signals,
        after_in_parent=functools.partial(_restore_signals, False),
        after_in_child=functools.partial(_restore_signals, True),
    )
