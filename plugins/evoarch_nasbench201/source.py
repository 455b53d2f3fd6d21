"""The data source behind `evoarch data fetch` and `evoarch data import`."""

from pathlib import Path

import evoarch
from evoarch.data import is_parquet, read_table


class Source(evoarch.DataSource):
    """More of NAS-Bench-201: fetch 10 MB, or import the official archive or Parquet."""

    def status(self) -> str:
        from evoarch_nasbench201 import low_fidelity
        from evoarch_nasbench201.table import open_table

        table = open_table("cifar10-valid")
        tests = "with" if table.has_test_accuracies else "without"
        status = f"ready, {tests} test accuracies ({table.source})"
        optional_files = {
            "12-epoch results": low_fidelity.get_short_trainings_path(),
            "learning curves": low_fidelity.get_curves_path(),
        }
        return "; ".join(
            [status, *(f"with {name}" for name, file in optional_files.items() if file.exists())]
        )

    def fetch(self) -> None:
        from evoarch_nasbench201 import low_fidelity, public_files, table

        full, short = public_files.fetch_table(), public_files.fetch_short_trainings()
        table.save_table(full, "The fetched table", public_files.SOURCE)
        if (
            not low_fidelity.get_curves_path().exists()
        ):  # the official archive's single trainings are better
            low_fidelity.save_short_trainings(short, "The fetched table", public_files.SHORT_SOURCE)

    def import_from(self, path: Path) -> None:
        from evoarch_nasbench201 import low_fidelity, official, table

        if is_parquet(path):
            frame, source = read_table(path, table.SCHEMA)
            table.save_table(frame, str(path), source)
            return
        archive = official.read_archive(path)
        table.save_table(archive.full, str(path), official.NAME)
        low_fidelity.save_short_trainings(archive.short, str(path), official.NAME)
        low_fidelity.save_curves(archive.curves, official.NAME)
