import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def compile_latex():
    """Compiles a document that includes the given files, and fails on any error."""

    def compile_files(*files):
        inputs = "\n\n".join(rf"\input{{{file}}}" for file in files)
        Path("paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs,longtable}"
            rf"\begin{{document}}{inputs}\end{{document}}"
        )
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"]
        process = subprocess.run(command, capture_output=True)
        assert process.returncode == 0, Path("paper.log").read_text(errors="replace")[-1500:]

    return compile_files
