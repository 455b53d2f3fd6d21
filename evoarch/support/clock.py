"""The elapsed time of a run."""

import math
import time


class Clock:
    """Until `start` is called, only `offset` counts, as in a replay or in simulated time."""

    def __init__(self) -> None:
        self.offset = 0.0
        self._start_time = math.inf

    def start(self) -> None:
        self._start_time = time.monotonic()

    @property
    def seconds(self) -> float:
        return self.offset + max(time.monotonic() - self._start_time, 0)
