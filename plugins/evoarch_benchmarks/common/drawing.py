"""Drawing a cell as a graph."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_graph(
    axes: "Axes",
    nodes: Mapping[int, tuple[str, float, float]],
    edges: Iterable[tuple[int, int, str]],
    bend: float = 0,
) -> None:
    """Draw nodes given as `(label, x, y)`, and edges given as `(tail, head, label)`.

    An edge that spans more than one unit of x is curved by `bend`, to avoid the nodes between.
    """
    node_box = {"boxstyle": "round,pad=0.3", "facecolor": "#e8f1f8", "edgecolor": "#0072b2"}
    boxes = {
        node: axes.text(
            x, y, label, ha="center", va="center", size="small", bbox=node_box, zorder=3
        )
        for node, (label, x, y) in nodes.items()
    }
    for tail, head, label in edges:
        (_, x0, y0), (_, x1, y1) = nodes[tail], nodes[head]
        curvature = bend * (-1) ** int(tail == 0) if x1 - x0 > 1 else 0
        arrow = {
            "arrowstyle": "-|>",
            "color": "#333333",
            "connectionstyle": f"arc3,rad={curvature}",
            "patchA": boxes[tail].get_bbox_patch(),
            "patchB": boxes[head].get_bbox_patch(),
        }
        axes.annotate("", (x1, y1), (x0, y0), arrowprops=arrow, zorder=4)
        if label:
            # An edge that may cross another gets its label near its tail, where it is legible.
            fraction = 0.28 if y0 * y1 < 0 or y0 == y1 else 0.5
            x, y = x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0)
            label_box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            axes.text(x, y, label, ha="center", va="center", size="small", bbox=label_box, zorder=5)
    _, xs, ys = zip(*nodes.values(), strict=True)
    axes.set(xlim=(min(xs) - 0.4, max(xs) + 0.4), ylim=(min(*ys, -1) - 0.5, max(*ys, 1) + 0.5))
    axes.set_axis_off()
