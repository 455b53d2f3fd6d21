"""The forms in which users name a design."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from evoarch import UserError


def to_design(value: Any) -> dict[str, Any]:
    """Convert a row of a result's table, its `genotype` text or a dict of genes to that dict."""
    design = value
    if hasattr(design, "to_dicts") and len(design) == 1:
        design = design.to_dicts()[0]
    if isinstance(design, tuple):
        design = next((item for item in design if str(item).startswith('{"')), None)
    if isinstance(design, Mapping):
        design = design.get("genotype", design)
    if isinstance(design, str):
        with suppress(ValueError):
            design = json.loads(design)
    if not isinstance(design, Mapping):
        raise UserError(
            "design must be one row of result.front, its `genotype` text, or a dict like "
            f"result.best, not {value!r:.80}."
        )
    return dict(design)
