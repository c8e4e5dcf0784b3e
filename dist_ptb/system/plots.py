"""The pictures in a run folder."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np


def curves(training: list[tuple[float, float]], validation: list[tuple[float, float]], labels: list[str]) -> bytes:
    """A PNG of two series of (epoch, value) on a logarithmic scale, if all are positive."""
    from matplotlib.ticker import FuncFormatter

    figure = new_figure(7, 4)
    axes = figure.add_subplot(xlabel="epoch")
    axes.plot(*np.reshape(training, (-1, 2)).T, linewidth=0.8, label=f"training {labels[0]}")
    if validation:
        axes.plot(*np.transpose(validation), "o-", label=f"validation {labels[1]}")
    if all(value > 0 for _, value in training + validation):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(FuncFormatter(_minor_label(axes)))
    axes.grid(which="both", alpha=0.3)
    axes.legend()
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
    figure.savefig(out, format="png", dpi=100)
    return out.getvalue()
