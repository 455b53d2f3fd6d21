"""Converts a report's tables and figures to the contents of their files."""

import base64
import io
import re
import textwrap
from typing import TYPE_CHECKING, Any

import polars as pl

from evoarch.analysis.scores import to_single_line
from evoarch.analysis.trials import rename_collisions
from evoarch.report import formats
from evoarch.report.latex import format_latex
from evoarch.report.sections import Figure, Table
from evoarch.report.single_search import InteractiveTable
from evoarch.report.styles import GROUP_AXIS_ID, DisplayNames

if TYPE_CHECKING:
    import matplotlib.figure

MAX_PAGE_ROWS, MAX_STEM_LENGTH = 500, 100
DOTS_PER_INCH, LABEL_CHARACTERS_PER_INCH = 200, 21
GROUP_COLUMNS = ("group", "first", "second", "baseline", "method")
METRIC_COLUMNS = ("on", "target", "objective")
"""The cells of these columns are replaced with their display names."""


class Exporter:
    """Collects the contents of the files, by their path relative to the page."""

    def __init__(self, names: DisplayNames) -> None:
        self.files: dict[str, bytes] = {}
        self._names = names

    def export_table(self, table: Table, data_label: str) -> dict[str, Any]:
        """Add the CSV, Markdown and LaTeX files, and return the page template's variables."""
        formatted = self._format_table(table, data_label)
        numbers = table.frame if table.numbers is None else table.numbers
        label_column = pl.Series("data", [data_label] * len(numbers), pl.String)
        numbers = numbers.hstack(rename_collisions([label_column], numbers.columns, "_"))
        texts = {
            "csv": formats.format_csv(numbers),
            "md": formats.format_markdown(formatted),
            "tex": format_latex(formatted),
        }
        contents = {suffix: text.encode(errors="replace") for suffix, text in texts.items()}
        caption = formatted.caption
        if len(table.frame) > MAX_PAGE_ROWS:
            caption += f" The first {MAX_PAGE_ROWS} of {len(table.frame):,} rows."
        return formatted._asdict() | {
            "caption": caption,
            "rows": formatted.rows[:MAX_PAGE_ROWS],
            "links": self._add_files("tables", table.name, contents),
        }

    def export_figure(self, figure: Figure, data_label: str) -> dict[str, Any]:
        """Add the PDF and PNG files, and return the page template's variables."""
        import matplotlib.figure
        from matplotlib.transforms import Bbox

        from evoarch.analysis.plots.canvas import apply_style

        png, pdf, (width, height) = io.BytesIO(), io.BytesIO(), figure.size
        with apply_style():
            canvas = matplotlib.figure.Figure(figure.size, DOTS_PER_INCH, layout="constrained")
            figure.draw(canvas)
            self._apply_display_names(canvas)
            canvas.get_layout_engine().execute(canvas)  # type: ignore[union-attr]
            canvas.set_layout_engine(None)  # otherwise each format would draw it twice more
            for legend in canvas.legends:  # otherwise it would follow the extended bottom edge
                legend.set_bbox_to_anchor((0, 0, 1, 1), canvas.transFigure)
            line_length = int(LABEL_CHARACTERS_PER_INCH * width)
            lines = textwrap.wrap(f"Data: {data_label}.", line_length, max_lines=4)
            canvas.text(0.01, 0, "\n".join(lines), size=6, color="#555555", va="top")
            bounds = Bbox([[0, -0.04 - 0.1 * len(lines)], [width, height]])
            canvas.savefig(png, format="png", bbox_inches=bounds, pil_kwargs={"compress_level": 3})
            metadata = {"CreationDate": None, "Subject": data_label}
            canvas.savefig(pdf, format="pdf", bbox_inches=bounds, metadata=metadata)
        contents = {"pdf": pdf.getvalue(), "png": png.getvalue()}
        return {
            "caption": figure.caption,
            "width_inches": width,
            "image": base64.b64encode(contents["png"]).decode(),
            "links": self._add_files("figures", figure.name, contents),
        }

    def _add_files(self, directory: str, name: str, contents: dict[str, bytes]) -> dict[str, str]:
        """Add the contents under a stem that is not yet used, and return each suffix's path."""
        stem = directory + "/" + re.sub(r"\W", "_", name, flags=re.ASCII)[:MAX_STEM_LENGTH]
        while any(f"{stem}.{suffix}" in self.files for suffix in contents):
            stem += "_"
        self.files |= {f"{stem}.{suffix}": content for suffix, content in contents.items()}
        return {suffix: f"{stem}.{suffix}" for suffix in contents}

    def _format_table(self, table: Table, data_label: str) -> formats.FormattedTable:
        header, *rows = formats.format_cells(table.frame)
        bold = {(row, table.frame.get_column_index(column)) for row, column in table.bold}
        if isinstance(table, InteractiveTable):  # its headings and cells are the user's own text
            return formats.FormattedTable(table.caption, header, rows, bold, data_label)
        for index, title in enumerate(header):
            if title in (*GROUP_COLUMNS, *METRIC_COLUMNS):
                is_group = title in GROUP_COLUMNS
                rename = self._names.rename_group if is_group else self._names.rename_words
                for row in rows:
                    row[index] = to_single_line(rename(row[index]))
        caption, *header = (
            to_single_line(self._names.rename_words(text)) for text in (table.caption, *header)
        )
        return formats.FormattedTable(caption, header, rows, bold, data_label)

    def _apply_display_names(self, canvas: "matplotlib.figure.Figure") -> None:
        for text in (text for legend in canvas.legends for text in legend.get_texts()):
            text.set_text(self._names.rename_group(text.get_text()))
        for axes in canvas.axes:
            for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
                text.set_text(self._names.rename_words(text.get_text()))
            if axes.get_gid() == GROUP_AXIS_ID:
                labels = [text.get_text() for text in axes.get_yticklabels()]
                axes.set_yticklabels(list(map(self._names.rename_group, labels)))
