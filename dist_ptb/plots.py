"""The pictures in a run folder."""

import io
from typing import Any

import numpy as np


def curves(training: list[tuple[float, float]], validation: list[tuple[float, float]], labels: list[str]) -> bytes:
    """A PNG of two series of (epoch, value) on a logarithmic scale."""
    from matplotlib.ticker import LogFormatter

    figure = new_figure(7, 4)
    axes = figure.add_subplot(xlabel="epoch", yscale="log")
    axes.plot(*np.reshape(training, (-1, 2)).T, linewidth=0.8, label=f"training {labels[0]}")
    axes.plot(*np.reshape(validation, (-1, 2)).T, "o-", label=f"validation {labels[1]}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    return png(figure)


def new_figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def png(figure: Any) -> bytes:
    out = io.BytesIO()
    figure.savefig(out, format="png", dpi=100)
    return out.getvalue()
