"""The example plugin's parts. `.ci/install` tries it as an installed package."""

from pathlib import Path

import pytest

from evoarch.testing import check


@pytest.mark.parametrize("name", ["Landscape", "Segment", "Ridge", "Annealing"])
def test_its_parts_keep_their_contracts(monkeypatch, name):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples/plugin/src")
    check(getattr(__import__("evoarch_example"), name))
