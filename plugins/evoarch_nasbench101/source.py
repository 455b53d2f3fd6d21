"""The data source behind `evoarch data fetch` and `evoarch data import`."""

from pathlib import Path

import evoarch
from evoarch.data import download, is_parquet, read_table

HOST = "https://storage.googleapis.com"
OFFICIAL_PATH = "nasbench/nasbench_only108.tfrecord"
SHA256 = "4c39c3936e36a85269881d659e44e61a245babcb72cb374eacacf75d0e5f4fd1"


class Source(evoarch.DataSource):
    """NAS-Bench-101: fetch 499 MB, or import either official TFRecord or a Parquet table."""

    def status(self) -> str:
        from evoarch_nasbench101 import table

        return (
            f"ready ({table.open_table().source})" if table.get_table_path().exists() else "missing"
        )

    def fetch(self) -> None:
        from evoarch_nasbench101 import table, tfrecord

        path = download(HOST, OFFICIAL_PATH, SHA256)
        table.save_table(
            tfrecord.read_trainings(path), str(path), f"the official {Path(OFFICIAL_PATH).name}"
        )
        path.unlink(missing_ok=True)

    def import_from(self, path: Path) -> None:
        from evoarch_nasbench101 import table, tfrecord

        if is_parquet(path):
            optional = ["measured", "epochs", *table.OFFICIAL]
            frame, source = read_table(path, table.IMPORTED, optional=optional)
        else:
            frame, source = tfrecord.read_trainings(path), path.name
        table.save_table(frame, str(path), source)
