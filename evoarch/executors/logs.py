"""The root logger's plain handlers, as `basicConfig` and Hydra set them up, for a worker."""

import logging
import sys
from typing import NamedTuple


class Logs(NamedTuple):
    level: int
    handlers: list[tuple[str, int, logging.Formatter | None]]
    """Each with the name of a standard stream, or the absolute path of a file."""

    @classmethod
    def here(cls) -> "Logs":
        handlers = []
        for handler in logging.root.handlers:
            formatter = handler.formatter if type(handler.formatter) is logging.Formatter else None
            if type(handler) is logging.FileHandler:
                handlers.append((handler.baseFilename, handler.level, formatter))
            elif type(handler) is logging.StreamHandler:
                name = "stdout" if handler.stream is sys.stdout else "stderr"
                handlers.append((name, handler.level, formatter))
        return cls(logging.root.level, handlers)

    def enter(self) -> None:
        logging.root.setLevel(self.level)
        for name, level, formatter in [] if logging.root.handlers else self.handlers:
            handler = (
                logging.StreamHandler(getattr(sys, name))
                if name in ("stdout", "stderr")
                else logging.FileHandler(name, delay=True)
            )
            handler.setLevel(level)
            handler.setFormatter(formatter)
            logging.root.addHandler(handler)
