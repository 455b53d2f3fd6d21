import gzip
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import evoarch
import evoarch_torch


@pytest.mark.slow
def test_the_example_ends_with_a_model_file_within_the_limit(torch, monkeypatch):
    rng = np.random.default_rng(0)
    for prefix in ("train", "t10k"):
        labels = rng.integers(10, size=60, dtype=np.uint8)
        for name, header_length, values in (
            ("images-idx3", 16, (25 * labels).repeat(28 * 28)),
            ("labels-idx1", 8, labels),
        ):
            content = gzip.compress(bytes(header_length) + values.tobytes())
            Path(f"{prefix}-{name}-ubyte.gz").write_bytes(content)
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py", ".", "--images=50", "--epochs=12"])
    runpy.run_path(
        str(Path(__file__).parents[3] / "examples/fashion_mnist.py"), run_name="__main__"
    )
    model, result = (
        torch.load("fashion_mnist.pt", weights_only=False),
        evoarch.result("outputs/fashion_mnist"),
    )
    assert (
        evoarch_torch.count_macs(model, torch.zeros(1, 1, 28, 28)) == result.best_run["macs"] <= 1e6
    )
    assert result.history["parent_id"].count() == 2
