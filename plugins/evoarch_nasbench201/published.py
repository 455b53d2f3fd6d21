"""Pan and Yao's results, as a report section beside the runs that match their settings."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from evoarch import Group, Section, Table
from evoarch.report import data_label
from evoarch_nasbench201.problem import DATASETS

PUBLISHED_RUN_COUNT = 300

# Mean and standard deviation of the validation accuracy, then of `ori_test_acc`, for each data set.
# fmt: off
PUBLISHED = {
    ("random_search", False):
        ((91.07, 0.28, 90.68, 0.34), (71.60, 0.80, 71.41, 0.94), (45.81, 0.56, 45.48, 0.68)),
    ("regularized_evolution", False):
        ((91.13, 0.37, 90.69, 0.42), (71.82, 0.87, 71.50, 0.96), (46.22, 0.55, 45.71, 0.66)),
    ("random_search", True):
        ((91.10, 0.26, 90.70, 0.30), (71.72, 0.77, 71.50, 0.88), (45.90, 0.51, 45.57, 0.65)),
    ("regularized_evolution", True):
        ((91.33, 0.26, 90.94, 0.32), (72.38, 0.81, 72.10, 0.90), (46.49, 0.44, 45.95, 0.56)),
    ("neural_predictor", True):
        ((91.34, 0.38, 90.86, 0.39), (72.65, 0.87, 72.23, 1.04), (46.72, 0.51, 46.04, 0.57)),
    ("nas_ea_fa", True):
        ((91.39, 0.38, 90.91, 0.40), (72.68, 0.92, 72.26, 1.11), (46.70, 0.46, 46.02, 0.52)),
    ("nas_ea_fa_v2", True):
        ((91.55, 0.21, 91.08, 0.24), (73.09, 0.64, 72.76, 0.76), (46.90, 0.28, 46.28, 0.39)),
}
# fmt: on


def build_published_section(groups: Sequence[Group]) -> Section | None:
    import polars as pl

    rows = [row for group in groups for row in _build_comparison_rows(group)]
    if not rows:
        return None
    rows.sort(key=lambda row: row.pop("order"))
    data = data_label(group for group in groups if group.settings["problem"] == "nasbench201")
    caption = (
        f"Mean ± standard deviation; the published figures are over {PUBLISHED_RUN_COUNT} runs. "
        "z is the gap in combined standard errors."
    )
    return Section(
        "Beside the published NAS-Bench-201 results",
        "The paper's test score is ori_test_acc. On CIFAR-100 and ImageNet16-120 that set contains "
        "the validation images, so it is shown only here.",
        [Table("nasbench201_published", caption, pl.DataFrame(rows), printed=True, data=data)],
    )


def _build_comparison_rows(group: Group) -> Iterator[dict[str, Any]]:
    settings = group.settings
    method = (settings.get("algorithm", ""), settings["cache"])
    if settings["problem"] != "nasbench201" or method not in PUBLISHED or len(group.runs) < 2:
        return
    if not group.has_presets("problem.dataset", "algorithm", "cache"):
        return
    dataset_index = list(DATASETS).index(settings["problem.dataset"])
    figures = PUBLISHED[method][dataset_index]
    row = {
        "order": (dataset_index, list(PUBLISHED).index(method)),
        "data set": settings["problem.dataset"],
        "method": method[0] + ("" if method[1] else ", no cache"),
    }
    for column, name, (mean, deviation) in (
        ("objective", "validation", figures[:2]),
        ("ori_test_acc", "ori_test_acc", figures[2:]),
    ):
        if column in group.runs.columns:
            measured = group.runs[column].to_numpy()
            error = math.sqrt(
                measured.var(ddof=1) / len(measured) + deviation**2 / PUBLISHED_RUN_COUNT
            )
            row[name] = f"{measured.mean():.2f} ± {measured.std(ddof=1):.2f}"
            row[f"published {name}"] = f"{mean:.2f} ± {deviation:.2f}"
            row[f"z {name}"] = round((measured.mean() - mean) / error, 1) + 0.0  # never -0.0
    yield row
