"""The `evoarch` command. A subcommand's module is imported on demand, to keep startup fast."""

import errno
import importlib
import io
import logging
import sys
import traceback
from collections.abc import Sequence

from evoarch.errors import UserError
from evoarch.support.secrets import redact_secrets, redact_standard_streams
from evoarch.support.signals import TerminationSignal
from evoarch.training.ranks import join_parent_trial

logger = logging.getLogger(__name__)

SUBCOMMANDS = ("data", "plugins", "report")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, by default `sys.argv[1:]`, and return its exit status."""
    argv = list(sys.argv[1:] if arguments is None else arguments)
    subcommand = argv.pop(0) if argv and argv[0] in SUBCOMMANDS else "search"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a log file's encoding may lack ±
    join_parent_trial()
    with redact_standard_streams():
        return _run_subcommand(subcommand, argv)


def _run_subcommand(name: str, argv: list[str]) -> int:
    try:
        importlib.import_module(f"evoarch.cli.{name}").run_command(argv)
    except (UserError, OSError) as error:
        if not isinstance(error, BrokenPipeError):
            logger.error("evoarch: %s", format_error(error))
        return 1
    except (KeyboardInterrupt, TerminationSignal) as interrupt:
        logger.error(" ".join(["evoarch: interrupted.", *getattr(interrupt, "__notes__", ())]))
        return getattr(interrupt, "code", 130)
    except SystemExit as request:
        return request.code if isinstance(request.code, int) else 1
    except Exception:
        if redact_secrets(trace := traceback.format_exc()) == trace:
            raise
        logger.error(redact_secrets(trace))  # the interpreter would print the secret
        return 1
    return 0


def format_error(error: BaseException) -> str:
    """Format an expected error and its notes as a message without a traceback."""
    notes = getattr(error, "__notes__", ())
    if not isinstance(error, OSError) or not error.strerror:
        return "\n".join([str(error), *notes])
    message = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return " ".join([f"{message}. The disk is full: free some space.", *notes])
    return message
