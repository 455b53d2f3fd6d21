"""The data store for benchmark tables, and the interface of their sources."""

import os
from abc import ABC, abstractmethod
from pathlib import Path


class DataSource(ABC):
    """A data set for the `evoarch data` command. A failure must leave the store unchanged."""

    @abstractmethod
    def status(self) -> str:
        """Return one line that describes what the store holds of this data set."""

    @abstractmethod
    def fetch(self) -> None:
        """Download the data set to the store."""

    @abstractmethod
    def import_from(self, path: Path) -> None:
        """Convert the local file or directory at `path`, and add it to the store."""


def data_dir() -> Path:
    """Return the data store's directory: `EVOARCH_DATA_DIR`, or else the user's cache."""
    import platformdirs

    return Path(os.environ.get("EVOARCH_DATA_DIR") or platformdirs.user_cache_dir("evoarch"))
