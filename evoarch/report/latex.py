"""Formats a table for LaTeX's `booktabs`, so that no cell is interpreted as a command."""

import re
import textwrap
import unicodedata

from evoarch.report.formats import FormattedTable

ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{
            letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
            for letter in "αβγδεζηθικλμνξπρστυφχψω"
        },
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r'\texttt{"}',
        "[": "{[}",
        "*": "{*}",
        "±": r"$\pm$",
        "≥": r"$\geq$",
        "≤": r"$\leq$",
        "∞": r"$\infty$",
        "Â": r"$\hat{A}$",
    }
)
LIGATURE = re.compile(r"([-,])(?=\1)")
UNSUPPORTED_CHARACTER = re.compile(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿµ°×–—…]")
"""pdfLaTeX may stop at these with its default fonts."""

FONT_SIZES = {80: "normalsize", 105: "footnotesize", 125: "scriptsize"}
"""The font size with which a table of up to so many characters fits a line of 6.5 inches."""

COLUMN_GAP_POINTS = {"normalsize": 6, "tiny": 2}
MIN_HEADING_WIDTH, MAX_CELL_WIDTH, MAX_PAGE_ROWS = 10, 56, 45
NUMERIC_CELL = re.compile(r"([-+≥∞\d][-+≥±∞\de.,/ ]*((to|of) [-+\de.,]+)?)?")


def format_latex(table: FormattedTable) -> str:
    """Format a `tabular`, or a `longtable` if it exceeds a page. Problems become subheadings."""
    header, rows = table.header, table.rows
    has_subheadings = header[0] == "problem" and len({row[0] for row in rows}) < len(rows)
    columns = list(zip(header, *rows, strict=True))[has_subheadings:]
    headings, specifiers, table_width = [], [], 0
    for title, *cells in columns:
        max_length = max(map(len, cells), default=0)
        cell_width = min(max_length, MAX_CELL_WIDTH)
        lines = textwrap.wrap(title, max(cell_width, MIN_HEADING_WIDTH), break_long_words=False)
        alignment = "r" if all(map(NUMERIC_CELL.fullmatch, cells)) else "l"
        headings.append(_format_heading(lines or [""], alignment))
        is_wrapped = max_length > MAX_CELL_WIDTH
        specifiers.append(rf"p{{{0.55 * MAX_CELL_WIDTH:.0f}em}}" if is_wrapped else alignment)
        table_width += max([cell_width, *map(len, lines)]) + 2

    body = _format_body(table, has_subheadings)
    environment = "longtable" if len(body) > MAX_PAGE_ROWS else "tabular"
    size = next((name for width, name in FONT_SIZES.items() if table_width <= width), "tiny")
    note_size = "tiny" if table_width > 105 else "scriptsize"
    notes = textwrap.wrap(f"Data: {table.data_label}.", max(table_width, 40))
    lines = [
        f"% {table.caption}",
        rf"{{\{size}\setlength{{\tabcolsep}}{{{COLUMN_GAP_POINTS.get(size, 3)}pt}}%",
        rf"\begin{{{environment}}}{{{''.join(specifiers)}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule\endhead" if environment == "longtable" else r"\midrule",
        *body,
        r"\bottomrule",
        *(_format_spanning_row(rf"\{note_size} {_escape_latex(x)}", len(columns)) for x in notes),
        rf"\end{{{environment}}}}}",
    ]
    return "\n".join([*lines, ""])


def _format_body(table: FormattedTable, has_subheadings: bool) -> list[str]:
    lines = []
    for row_index, row in enumerate(table.rows):
        if has_subheadings and (row_index == 0 or row[0] != table.rows[row_index - 1][0]):
            lines += [r"\addlinespace"] if row_index else []
            subheading = rf"\emph{{{_escape_latex(row[0])}}}"
            lines.append(_format_spanning_row(subheading, len(row) - 1) + "*")
        cells = [
            rf"\textbf{{{cell}}}" if (row_index, column_index) in table.bold else cell
            for column_index, cell in enumerate(map(_escape_latex, row))
        ]
        line = " & ".join(cells[has_subheadings:]) + r" \\"
        lines.append("{}" + line if line.startswith("(") else line)  # a rule takes `(…)` as options
    return lines


def _format_spanning_row(content: str, column_count: int) -> str:
    return rf"\multicolumn{{{column_count}}}{{l}}{{{content}}} \\"


def _format_heading(lines: list[str], alignment: str) -> str:
    content = r"\\".join(map(_escape_latex, lines))
    if len(lines) == 1:
        return content
    return rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{content}\end{{tabular}}"


def _escape_latex(text: str) -> str:
    escaped = LIGATURE.sub(r"\1{}", text.translate(ESCAPES))
    if len(text) > MAX_CELL_WIDTH:  # allow line breaks in a long architecture string
        escaped = escaped.replace("+", r"+\hfil\penalty0\hfilneg{}")
    return UNSUPPORTED_CHARACTER.sub(_format_unicode_character, escaped)


def _format_unicode_character(match: re.Match[str]) -> str:
    """Keep the character for XeLaTeX and LuaLaTeX, and give its code point in pdfLaTeX."""
    return rf"{{\ifdefined\Umathchar {match[0]}\else(U+{ord(match[0]):04X})\fi}}"
