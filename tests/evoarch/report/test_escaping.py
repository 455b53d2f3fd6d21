"""Users' text is never interpreted as markup, a formula or a command."""

import csv
import io
import shutil
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest
from markdown_it import MarkdownIt

from evoarch.report import formats
from evoarch.report.latex import format_latex

MARKUP = "=<script>$\\x_{$|"
TEXTS = [
    MARKUP,
    "<b>bold</b> &amp; <img src=x>",
    "*a* _b_ `c` ~~d~~ [e](f) ![g](h) \\",
    "# heading",
    "- item",
    "1. item",
    "<!-- comment",
    "{{ variable }} {: .class}",
    "(a) 100% ^ --rate \"x\" 'y'",
    "学习率 Δ þ 🙂",
]


def build_table(text):
    return formats.FormattedTable(text, [text, "b"], [[text, text]], {(0, 1)}, text)


@pytest.fixture(params=["commonmark", "python-markdown"])
def render_markdown(request, needs):
    if request.param == "commonmark":
        return MarkdownIt().enable(["table", "strikethrough"]).render
    return needs("markdown").Markdown(extensions=["extra"]).convert


@pytest.mark.parametrize("text", TEXTS)
def test_markdown_renders_as_the_original_text(render_markdown, text):
    html = render_markdown(formats.format_markdown(build_table(text)))
    document = ElementTree.fromstring(f"<div>{html}</div>")
    leaves = [(element.tag, element.text) for element in document.iter() if not len(element)]
    cells = [("th", text), ("th", "b"), ("td", text), ("strong", text)]
    assert leaves == [*cells, ("p", f"{text} Data: {text}.")]


def test_latex_escapes_commands_and_ligatures(compile_latex):
    expected = r"=\textless{}script\textgreater{}\$\textbackslash{}x\_\{\$\textbar{} &"
    assert expected in format_latex(build_table(MARKUP))
    assert "-{}-rate &" in format_latex(build_table("--rate"))
    if shutil.which("pdflatex"):
        tables = "\n".join(format_latex(build_table(text)) for text in TEXTS)
        Path("tables.tex").write_text(tables, "utf-8")
        compile_latex("tables.tex")


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_csv_disables_formulas_but_not_numbers(dtype):
    cells = pl.Series([MARKUP, "@a", "-1.5 ± 2", "a\nb", None], dtype=dtype)
    rows = csv.reader(io.StringIO(formats.format_csv(pl.DataFrame({"-a": cells, "*": cells}))))
    expected = [[text] * 2 for text in (f"'{MARKUP}", "'@a", "-1.5 ± 2", "a\nb", "")]
    assert list(rows) == [["'-a", "*"], *expected]


def test_comparison_report_escapes_names_and_values(cli, search):
    settings = {"direction": "maximize", "budget": {"evaluations": 1}, "repeats": 2}
    result = search(lambda _: {MARKUP: 1}, {"a": [MARKUP]}, key=MARKUP, output="r", **settings)
    assert "Partial" not in cli("report", "r").stderr
    for file in (Path("r/report/index.html"), *Path("r/report/tables").glob("*.md")):
        assert "<script" not in file.read_text()
    assert "<script" not in result._repr_html_() and "&lt;script&gt;" in result._repr_html_()


def test_summary_has_no_terminal_control_characters(search):
    settings = {"direction": "maximize", "budget": {"evaluations": 1}}
    assert "\x1b" not in str(
        search(lambda _: {"\x1b[2Ja": 1}, {"a": [1]}, key="\x1b[2Ja", **settings)
    )
