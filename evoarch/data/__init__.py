"""Downloads, Parquet files and lookups for benchmark tables."""

from evoarch.data.downloads import download
from evoarch.data.parquet import FileVersion, file_version, is_parquet, read_table
from evoarch.data.recorded_trainings import NoiseOption, RecordedTrainings
from evoarch.data.sources import data_dir
from evoarch.support.files import write_parquet
from evoarch.support.progress import Progress

__all__ = [
    "FileVersion",
    "NoiseOption",
    "Progress",
    "RecordedTrainings",
    "data_dir",
    "download",
    "file_version",
    "is_parquet",
    "read_table",
    "write_parquet",
]
