"""Forecasts as a table and as a picture."""

import numpy as np
import pandas as pd

from dist_ptb.errors import UserError
from dist_ptb.system import plots
from dist_ptb.system.spreadsheets import as_text
from dist_ptb.tasks.forecast.network import floored
from dist_ptb.tasks.forecast.series.collection import Collection

PLOTTED, MOST_PLOTTED = 6, 24


def table(collection: Collection, forecasts: np.ndarray, levels: list[float]) -> pd.DataFrame:
    series, horizon = collection.series, forecasts.shape[1]
    ticks = np.concatenate([collection.ticks(own, len(own.values), len(own.values) + horizon) for own in series])
    low, median, high, mean = forecasts.reshape(-1, 4).T
    columns = {"unique_id": np.repeat([own.name for own in series], horizon), "ds": collection.calendar.labels(ticks)}
    columns |= {"forecast": median, "lo_80": low, "hi_80": high, "mean": mean}
    # Each side of the median is half of a logistic distribution that passes through the 80% interval's end.
    distances = np.log(np.array(levels) / (1 - np.array(levels))) / np.log(9)
    points = median[:, None] + distances * np.where(distances > 0, (high - median)[:, None], (median - low)[:, None])
    points = floored(points.reshape(len(series), horizon, -1 if levels else 0), [own.values for own in series])
    return pd.DataFrame(columns | {f"q_{100 * level:.10g}": points[..., i].ravel() for i, level in enumerate(levels)})


def as_csv(rows: pd.DataFrame) -> str:
    safe = rows.assign(unique_id=rows["unique_id"].map(as_text))
    return safe.to_csv(index=False, float_format="%.10g", lineterminator="\n")


def named(collection: Collection, wanted: str | list[str]) -> list[int]:
    """The places of the series to draw."""
    places = {own.name.casefold(): place for place, own in enumerate(collection.series)}
    places |= {own.name: place for place, own in enumerate(collection.series)}
    if isinstance(wanted, str):
        wanted = [wanted] if wanted.casefold() in places else [name.strip() for name in wanted.split(",") if name]
    if absent := [name for name in wanted if name.casefold() not in places]:
        known = ", ".join(own.name for own in collection.series[:PLOTTED])
        raise UserError(f"There is no series {absent[0]!r} for --series. The first are: {known}.")
    if len(wanted) > MOST_PLOTTED:
        raise UserError(f"--series takes at most {MOST_PLOTTED} names.")
    chosen = [places.get(name, places[name.casefold()]) for name in wanted]
    return chosen or list(range(min(PLOTTED, len(collection.series))))


def picture(collection: Collection, forecasts: np.ndarray, shown: list[int]) -> bytes:
    """The recent past and the forecast of some series."""
    figure, calendar = plots.new_figure(8, 0.6 + 2.2 * len(shown)), collection.calendar
    ahead = np.arange(1, forecasts.shape[1] + 1)
    for axes, place in zip(figure.subplots(len(shown), squeeze=False)[:, 0], shown, strict=True):
        series, (low, median, high, mean) = collection.series[place], forecasts[place].T
        past = series.values[-max(6 * len(ahead), 48) :]
        axes.plot(np.arange(1 - len(past), 1), past, ".-", markersize=2, label="data")
        axes.plot(ahead, median, ".-", label="forecast")
        axes.plot(ahead, mean, ":", label="mean")
        axes.fill_between(ahead, low, high, color="C1", alpha=0.2, label="80% interval")
        marks = np.linspace(1 - len(past), len(ahead), 5).round().astype(int)
        labels = calendar.labels(series.last_tick + calendar.step * marks)
        axes.set_xticks(marks, [label.replace(" ", "\n", 1) for label in labels])
        axes.set_title(series.name[:80], parse_math=False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return plots.png(figure)
