"""The default handler of the `evoarch` logger, which all of the package's loggers inherit."""

import logging
import sys
from contextlib import suppress

from evoarch.support.secrets import redact_secrets


class StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which notebooks and progress bars replace."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(ValueError, BrokenPipeError):  # user code may have closed the stream
            print(redact_secrets(self.format(record)), file=sys.stderr, flush=True)


def configure_logger() -> None:
    """Send messages of level INFO and above to standard error, unless configured otherwise."""
    logger = logging.getLogger("evoarch")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(StderrHandler())
        logger.propagate = False
