"""A cache that calls the user's `describe` function once for each design."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from evoarch.arrays import Columns, Ints
from evoarch.errors import UserError

MAX_CACHED_DESIGNS = 100_000


class DescriptorCache:
    """The results of `describe`, by architecture key.

    Args:
        describe: A function from a design to a dict of finite numbers.
        example: A valid design, whose result determines the descriptors' `names`.
    """

    def __init__(self, describe: Callable[[dict[str, Any]], Any], example: dict[str, Any]) -> None:
        self._describe = describe
        self._values_by_key: dict[int, list[float]] = {}
        self.names = tuple(self._call_describe(example))

    def get_columns(
        self, keys: Ints, decode_rows: Callable[[list[int]], list[dict[str, Any]]]
    ) -> Columns:
        """Return the descriptors for `keys`. `decode_rows` maps indices in `keys` to designs."""
        cache = self._values_by_key
        if len(cache) > MAX_CACHED_DESIGNS:
            cache.clear()
        missing_rows = {key: row for row, key in enumerate(keys.tolist()) if key not in cache}
        for key, design in zip(missing_rows, decode_rows(list(missing_rows.values())), strict=True):
            descriptors = self._call_describe(design)
            if set(descriptors) != set(self.names):
                raise UserError(
                    f"describe returned {list(descriptors)} for {design}, not {list(self.names)}."
                )
            cache[key] = [descriptors[name] for name in self.names]
        rows = [cache[key] for key in keys.tolist()]
        return {
            name: np.array([row[index] for row in rows]) for index, name in enumerate(self.names)
        }

    def _call_describe(self, design: dict[str, Any]) -> dict[str, float]:
        try:
            returned = self._describe(design)
        except Exception as error:
            raise UserError(
                f"describe raised {error!r} on {design}. A `valid` rule can keep such designs out."
            ) from error
        with suppress(AttributeError, TypeError, ValueError):
            descriptors = {
                str(name): value.item() if hasattr(value, "item") else value
                for name, value in returned.items()
            }
            if descriptors and all(map(math.isfinite, descriptors.values())):
                return descriptors
        raise UserError(
            f"describe must return a dict of finite numbers, such as {{'params': 1200}}, but "
            f"returned {returned!r} for {design}."
        )
