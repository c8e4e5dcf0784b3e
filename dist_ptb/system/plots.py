"""The pictures in a run folder."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

Lines = dict[str, list[tuple[float, float]]]  # Each line's label and its points
_MOST_MARKERS = 100


def curves(panels: dict[str, Lines], x_label: str) -> bytes:
    """A PNG with axes for each measure, on a logarithmic scale if its values are positive and far apart."""
    from matplotlib.ticker import FuncFormatter

    figure = new_figure(7, 1.5 + 2.5 * len(panels))
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (measure, lines) in zip(column, panels.items(), strict=True):
        drawn = []
        for label, points in lines.items():
            is_marked = label != "training" and len(points) <= _MOST_MARKERS
            style = {"marker": "o"} if is_marked else {"linewidth": 0.8}
            drawn += axes.plot(*np.reshape(points, (-1, 2)).T, **style)
        values = [value for points in lines.values() for _, value in points]
        if values and 0 < 3 * min(values) < max(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter(FuncFormatter(_minor_label(axes)))
        axes.set_ylabel(measure)
        axes.grid(which="both", alpha=0.3)
        for text in axes.legend(drawn, list(lines)).get_texts():
            text.set_parse_math(False)  # A run's name may hold dollar signs.
    column[-1].set_xlabel(x_label)
    return png(figure)


def _minor_label(axes: Any) -> Callable[[float, int], str]:
    """Labels every tick between powers of ten on a short axis, and fewer on a long one, in plain numbers."""
    low, high = axes.get_ylim()
    digits = "123456789" if high < 10 * low else "25" if high < 1000 * low else ""
    return lambda value, _: f"{value:g}" if f"{value:e}"[0] in digits else ""


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def png(figure: Any) -> bytes:
    out = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # Its font lacks some scripts.
        figure.savefig(out, format="png", dpi=100)
    return out.getvalue()
