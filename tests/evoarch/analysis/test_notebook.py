"""Runs the example notebook in a Jupyter kernel."""

import re
from pathlib import Path

import pytest

import evoarch

NOTEBOOK = Path(__file__).parents[3] / "examples/notebook.ipynb"


def get_outputs(notebook, source_prefix):
    (cell,) = (cell for cell in notebook.cells if cell.source.startswith(source_prefix))
    return cell.outputs


@pytest.mark.slow
def test_notebook_shows_progress_tables_and_figures(needs):
    nbclient, nbformat, _, _ = map(needs, ["nbclient", "nbformat", "ipykernel", "sklearn"])
    frames = []

    class RecordingClient(nbclient.NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "update_display_data":
                frames.append(message["content"]["data"].get("text/html", ""))
            return super().process_message(message, *arguments)

    notebook = RecordingClient(nbformat.read(NOTEBOOK, 4), timeout=600).execute()
    nbformat.write(notebook, "executed.ipynb")

    fractions = set(re.findall(r'<progress value="([\d.]+)"', "".join(frames)))
    assert len(fractions) > 1 and any("activation=" in frame for frame in frames)
    progress, overview = get_outputs(notebook, "result = ")
    assert progress.data == {"text/plain": ""}
    for text in ("<table>", "limit: at most 20,000", "model.pickle", "Pareto front"):
        assert text in overview.data["text/html"]
    for method in ("plot_front", "plot_parallel_coordinates", "plot_genes"):
        (figure,) = get_outputs(notebook, f"result.{method}")
        assert "image/png" in figure.data
    printed = "".join(output.text for output in get_outputs(notebook, "model = "))
    assert f"loaded model: {evoarch.result('outputs/notebook').objective}" in printed
    assert "search_directory" in get_outputs(notebook, "result.retrain")[-1].data["text/html"]
