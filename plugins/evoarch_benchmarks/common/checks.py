"""Validation of an imported table of trainings."""

from collections.abc import Sequence

import polars as pl

from evoarch import UserError


def check_trainings(
    frame: pl.DataFrame, name: str, key_columns: Sequence[str], accuracy_columns: Sequence[str]
) -> None:
    """Validate a table that messages call `name`.

    Raises:
        UserError: A value is missing, two rows agree in `key_columns`, an accuracy is not a
            percentage, or a training time is not positive.
    """
    for column in frame:
        missing_count = column.null_count() + (
            (~column.is_finite()).sum() if column.dtype.is_float() else 0
        )
        if missing_count:
            raise UserError(
                f"{name} is incomplete: {column.name} lacks {missing_count:,} of its values."
            )
    if len(duplicates := frame.filter(frame.select(key_columns).is_duplicated())):
        raise UserError(f"{name} lists a training twice: {duplicates.select(key_columns).row(0)}.")
    for accuracy in accuracy_columns:
        values = frame[accuracy].to_numpy()
        if values.min() < 0 or not 1 < values.max() <= 100:
            span = f"{values.min():g} to {values.max():g}"
            raise UserError(f"{name}: {accuracy} must be in percent, but runs from {span}.")
    if (frame["train_time"] <= 0).any():
        raise UserError(f"{name}: train_time must be positive.")
