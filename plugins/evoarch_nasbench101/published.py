"""Pan and Yao's final figures for V2, as a report section beside the runs with their settings."""

from collections.abc import Sequence

from evoarch import Group, Section, Table
from evoarch.report import spread

PUBLISHED = ("published, official table", "95.12 ± 0.06", "94.15 ± 0.15")


def build_published_section(groups: Sequence[Group]) -> Section | None:
    import polars as pl

    rows = [
        (
            f"ours, {group.about.title}",
            spread(group.runs["objective"]),
            spread(group.runs["test_acc"]),
        )
        for group in groups
        if (group.settings["problem"], group.settings.get("algorithm"))
        == ("nasbench101", "nas_ea_fa_v2")
        and group.has_presets("algorithm")
    ]
    if not rows:
        return None
    frame = pl.DataFrame([*rows, PUBLISHED], ["NAS-EA-FA V2", "validation", "test"], orient="row")
    return Section(
        "Beside the published NAS-Bench-101 results",
        "The paper also finds that V2 gets there at least five times sooner than regularized "
        "evolution and the predictor. A partly modelled table cannot reproduce its figures.",
        [Table("nasbench101_published", "Accuracy (%) at 6,000,000 s.", frame, printed=True)],
    )
