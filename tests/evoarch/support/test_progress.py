"""Progress on a terminal and in a notebook. `analysis/test_notebook.py` uses a real kernel."""

import contextlib
import os
import pty
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

from evoarch.support.progress import Progress

SCRIPT = """
import evoarch, time
train = lambda design: time.sleep(0.15) or 0.125
evoarch.search(train, {"x": ["[bold]", "b", "c"]}, direction="minimize", budget={"evaluations": 3})
"""


def test_terminal_shows_running_and_recent_trials():
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen([sys.executable, "-c", SCRIPT], stderr=terminal, env=environment)
    os.close(terminal)
    output = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(controller, 4096):
            output += chunk
    assert process.wait() == 0
    text = " ".join(output.decode().split())
    for expected in ("1 running", "2 complete 0.125", "best 0.125", '"[bold]"'):
        assert expected in text


def test_notebook_bar_escapes_text_and_respects_quiet(monkeypatch):
    ipython = mock.Mock(get_ipython=lambda: SimpleNamespace(kernel=object()))
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    monkeypatch.setitem(sys.modules, "IPython.display", ipython)
    for quiet in (True, False):
        with Progress("<i>", quiet=quiet) as progress:
            progress.show(["<b>"], at_once=True)
            progress.update(0.5, "<u>")
    ipython.display.assert_called_once()
    frame, _ = (call.args[0] for call in ipython.display.return_value.update.call_args_list)
    assert all(f"&lt;{tag}&gt;" in frame["text/html"] for tag in "ibu")
