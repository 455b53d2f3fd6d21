"""Creates Matplotlib figures in the shared style, without `pyplot` and its global state."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure

from evoarch.analysis.plots.style import RC_PARAMS

NOTEBOOK_DPI = 130
FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)
"""Fonts of Linux, macOS and Windows for the scripts that Matplotlib's own font lacks."""


class NotebookFigure(Figure):
    """A figure that a notebook displays even if `pyplot` was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


@contextmanager
def apply_style() -> Iterator[None]:
    """Use the shared style. A character that no font has is drawn as a box, with no warning."""
    installed = set(font_manager.get_font_names())
    fonts = [*matplotlib.rcParams["font.family"], *(x for x in FALLBACK_FONTS if x in installed)]
    with matplotlib.rc_context(RC_PARAMS | {"font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def create_figure(draw: Callable[[Figure], None], size: tuple[float, float]) -> Figure:
    with apply_style():
        figure = NotebookFigure(size, NOTEBOOK_DPI, layout="constrained")
        draw(figure)
        figure.draw_without_rendering()  # creates the tick labels while the style applies
    return figure
