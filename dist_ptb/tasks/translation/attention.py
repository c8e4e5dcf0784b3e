"""A picture of where the decoder looks in the source, for each token that it writes."""

import numpy as np

from dist_ptb.system import plots

_INCHES_A_TOKEN, _MOST_INCHES = 0.25, 25


def picture(source: list[str], target: list[str], attention: np.ndarray) -> bytes:
    """`attention` is [stacks, target, source]."""
    width, height = (min(_INCHES_A_TOKEN * len(side), _MOST_INCHES) + 1.5 for side in (source, target))
    figure = plots.new_figure(2 * width + 1, height + 0.5)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, weights, name in zip(panels, attention, ("lower", "upper"), strict=True):
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(source)), source, rotation=90, parse_math=False)
        axes.set_yticks(range(len(target)), target, parse_math=False)
        axes.set(title=f"The {name} decoder", xlabel="source")
    panels[0].set_ylabel("translation")
    figure.colorbar(image, ax=panels, shrink=0.7, label="share of attention")
    return plots.png(figure)
