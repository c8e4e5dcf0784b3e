"""The forecaster's error on each series' last values, beside two baselines."""

from typing import Any

import numpy as np

from dist_ptb.tasks.forecast.series.reading import Collection
from dist_ptb.tasks.forecast.series.windows import SeriesWindows

_MAX_WIDENING = 5.0


def seen(length: Any, horizon: int) -> Any:
    """How many of a series' values the backtest may see. It holds out the horizon, or at most a third."""
    return length - np.minimum(horizon, length // 3)


def smape(forecasts: np.ndarray, actual: np.ndarray) -> float:
    """In percent, from 0 to 200."""
    return float(np.mean(200 * np.abs(forecasts - actual) / np.maximum(np.abs(forecasts) + np.abs(actual), 1e-300)))


def measure(collection: Collection, windows: SeriesWindows, quantiles: np.ndarray) -> tuple[dict[str, Any], str]:
    """For the backtest's quantiles [series, horizon, 3]: the measures, and a line that states them."""
    columns = []
    for index, series in enumerate(collection.series):
        past = windows.history(index, seen(len(series.values), windows.horizon))
        actual = series.values[len(past) :]
        last_season = past[-windows.season :] if len(past) >= windows.season else past[-1:]
        baselines = np.resize(past[-1:], len(actual)), np.resize(last_season, len(actual))
        columns.append(np.vstack([actual, *baselines, *quantiles[index, : len(actual)].T])[:, np.isfinite(actual)])
    actual, naive, seasonal_naive, low, median, high = np.hstack(columns)

    measures: dict[str, Any] = {"held_out_values": len(actual)}
    for prefix, forecasts in ("test", median), ("naive", naive), ("seasonal_naive", seasonal_naive):
        measures |= {
            f"{prefix}_mae": float(np.abs(forecasts - actual).mean()),
            f"{prefix}_smape": smape(forecasts, actual),
        }
    measures["test_coverage_80"] = float(np.mean((low <= actual) & (actual <= high)))
    # A network is surer of the data that it trained on. Widen the interval until it would have held 80%.
    reach = np.where(actual > median, high - median, median - low)
    needed = np.abs(actual - median)[reach > 0] / reach[reach > 0]
    measures["interval_widening"] = float(np.clip(np.quantile(needed, 0.8), 1, _MAX_WIDENING)) if len(needed) else 1.0

    names = {"test": "model", "naive": "naive", "seasonal_naive": "seasonal-naive"}
    errors = "; ".join(
        f"{name} {measures[f'{key}_mae']:.4g}, {measures[f'{key}_smape']:.2f}%" for key, name in names.items()
    )
    verdicts = []
    for key in "naive", "seasonal_naive":
        won = [
            error
            for error in ("MAE", "sMAPE")
            if measures[f"{key}_{error.lower()}"] < measures[f"test_{error.lower()}"]
        ]
        verdicts += [f" The {names[key]} baseline wins on {' and '.join(won)}."] if won else []
    return measures, f"held-out MAE and sMAPE: {errors}.{''.join(verdicts)}"
