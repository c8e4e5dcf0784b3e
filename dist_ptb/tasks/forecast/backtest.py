"""The errors on each series' last values, beside two baselines."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dist_ptb.tasks.forecast.method import HIGH, LOW, MEDIAN, Backtest, seen
from dist_ptb.tasks.forecast.series.collection import Collection
from dist_ptb.tasks.forecast.simple import naive

_MAX_WIDENING = 5.0
_FORECASTERS = {"test": "forecast", "naive": "naive", "seasonal_naive": "seasonal_naive"}  # Prefixes, and columns
_FAR_WORSE = 1.5


class Evaluation(NamedTuple):
    """The errors overall, a DataFrame of them for each series, and one of the held-out values' predictions."""

    overall: dict[str, float]
    series: pd.DataFrame
    predictions: pd.DataFrame


def smape(forecasts: Any, actual: Any) -> Any:
    """Of each value, in percent, from 0 to 200."""
    return 200 * np.abs(forecasts - actual) / np.maximum(np.abs(forecasts) + np.abs(actual), 1e-300)


def evaluation(collection: Collection, backtest: Backtest, season: int) -> Evaluation:
    horizon, series = backtest.actual.shape[1], collection.series
    counts = seen(np.array([len(own.values) for own in series]), horizon)
    pasts = [own.values[:count] for own, count in zip(series, counts, strict=True)]
    ticks = [collection.ticks(own, count, count + horizon) for own, count in zip(series, counts, strict=True)]
    low, median, high, mean = backtest.forecasts.reshape(-1, 4).T
    columns = {
        "unique_id": np.repeat([own.name for own in series], horizon),
        "ds": collection.calendar.labels(np.concatenate(ticks)),
        **{"y": backtest.actual.ravel(), "forecast": median, "lo_80": low, "hi_80": high, "mean": mean},
        "naive": np.concatenate([naive(past, 1, horizon) for past in pasts]),
        "seasonal_naive": np.concatenate([naive(past, season, horizon) for past in pasts]),
    }
    rows = pd.DataFrame(columns).dropna(subset="y")
    scales = np.repeat([_typical_change(past, season) for past in pasts], horizon)[rows.index]
    terms = {
        "held_out_values": 1,
        "size": rows["y"].abs(),
        "test_coverage_80": rows["y"].between(low[rows.index], high[rows.index]),
    }
    for prefix, column in _FORECASTERS.items():
        errors = rows[column] - rows["y"]
        terms |= {f"{prefix}_mae": errors.abs(), f"{prefix}_smape": smape(rows[column], rows["y"])}
        terms |= {f"{prefix}_mase": errors.abs() / scales, f"{prefix}_wape": errors.abs(), f"{prefix}_bias": errors}
    each, whole = (_summarised(pd.DataFrame(terms), groups) for groups in (rows["unique_id"], np.zeros(len(rows))))
    overall = {name: column.iloc[0].item() for name, column in whole.dropna(axis=1).items() if len(column)}
    return Evaluation(overall, each.reset_index(), rows.reset_index(drop=True))


def _typical_change(past: np.ndarray, season: int) -> float:
    """MASE's scale: seasonal-naive's mean error, one step ahead, on the values that the backtest saw."""
    lag = season if len(past) > season else 1
    changes = np.abs(past[lag:] - past[:-lag])
    return float(np.nanmean(changes)) if np.nansum(changes) else np.nan


def _summarised(terms: pd.DataFrame, groups: Any) -> pd.DataFrame:
    grouped = terms.groupby(groups, sort=False)
    found = grouped.mean().assign(held_out_values=grouped.size())
    size = found.pop("size")
    for name in found.filter(regex="wape|bias"):  # In percent of the actual values
        found[name] *= 100 / size.where(size > 0)
    return found


def widening(backtest: Backtest) -> float:
    """A network is surer of the data that it trained on. This widens its interval until it would have held 80%."""
    low, median, high = (backtest.forecasts[..., point] for point in (LOW, MEDIAN, HIGH))
    reach = np.where(backtest.actual > median, high - median, median - low)
    counts = (reach > 0) & ~np.isnan(backtest.actual)
    needed = np.abs(backtest.actual - median)[counts] / reach[counts]
    return float(np.clip(np.quantile(needed, 0.8), 1, _MAX_WIDENING)) if len(needed) else 1.0


def summary(found: Evaluation) -> str:
    overall, names = found.overall, {"test": "model", "naive": "naive", "seasonal_naive": "seasonal-naive"}
    if not overall:
        return "no held-out value is known."
    errors = (f"{name} {overall[f'{key}_mae']:.4g}, {overall[f'{key}_smape']:.2f}%" for key, name in names.items())
    sentences = [f"held-out MAE and sMAPE: {'; '.join(errors)}."]
    for key in "naive", "seasonal_naive":
        won = [name for name in ("MAE", "sMAPE") if overall[f"{key}_{name.lower()}"] < overall[f"test_{name.lower()}"]]
        sentences += [f"The {names[key]} baseline wins on {' and '.join(won)}."] if won else []
    if worse := (found.series["test_mae"] > _FAR_WORSE * found.series["seasonal_naive_mae"] + 1e-9).sum():
        sentences.append(
            f"In {worse:,} of {len(found.series):,} series the MAE is over {_FAR_WORSE} times seasonal-naive's."
        )
    return " ".join(sentences)
