"""What is known ahead multiplies a series: its inputs and, in daily data, the time of year.

The forecasts are made of the series with these effects divided out, which a short series can learn as well as a long.
"""

import numpy as np
import pandas as pd

from dist_ptb.tasks.forecast.series.collection import Collection
from dist_ptb.tasks.forecast.series.windows import block_length
from dist_ptb.tasks.forecast.settings import ForecastSettings

_YEAR = 365
_WIDTHS = 7, 21, 49  # Days that the yearly pattern may be smoothed over
_SPREAD_OF_SERIES = 0.15  # Of their effects around the common one, in logarithms, for an input's standard deviation
_ROUNDS = 15


class Adjusted:
    """The first `seen` values of each series without the effects, which are learned from those values alone."""

    def __init__(self, collection: Collection, seen: np.ndarray, horizon: int, settings: ForecastSettings) -> None:
        self.values = [series.values[:count] for series, count in zip(collection.series, seen, strict=True)]
        self._factors, self._offsets = np.ones((len(seen), horizon)), np.zeros(len(seen))
        self.common_effects: list[str] = []
        has_years = settings.time_of_year and collection.calendar.is_daily
        if not (collection.inputs or has_years):
            return
        # Far from zero a factor acts as a shift, which is what suits a series that can be negative.
        self._offsets = np.array([20 * np.nanmax(np.abs(own)) * (np.mean(own < 0) > 0.05) for own in self.values])
        lifted = [values + offset for values, offset in zip(self.values, self._offsets, strict=True)]
        factors = [np.ones(count + horizon) for count in seen]
        if collection.inputs:
            factors = self._of_inputs(collection, lifted, horizon, settings.season)
        for series, values, own in zip(collection.series, lifted, factors, strict=True) if has_years else ():
            times = collection.calendar.times(collection.ticks(series, 0, len(own)))
            own *= _time_of_year(values / own[: len(values)], times)
        self.values = [
            v / own[: len(v)] - offset for v, own, offset in zip(lifted, factors, self._offsets, strict=True)
        ]
        self._factors = np.array([own[-horizon:] for own in factors])

    def restored(self, forecasts: np.ndarray) -> np.ndarray:
        """[series, horizon, ...] with the effects put back."""
        offsets = self._offsets[:, None, None]
        return (forecasts + offsets) * self._factors[..., None] - offsets

    def _of_inputs(
        self, collection: Collection, series: list[np.ndarray], horizon: int, season: int
    ) -> list[np.ndarray]:
        # A price acts by its ratio, so inputs that are always positive are taken as logarithms.
        are_positive = np.all([(own.inputs > 0).all(0) for own in collection.series], 0)
        inputs = []
        for own, values in zip(collection.series, series, strict=True):
            known = own.inputs[np.arange(len(values) + horizon).clip(max=len(own.inputs) - 1)]
            known = np.log(known, out=known, where=are_positive)
            inputs.append(known - known[: len(values)].mean(0))
        past = np.concatenate([own[:-horizon] for own in inputs])
        spread = np.where(past.std(0) > 1e-12, past.std(0), np.inf)
        common, effects = _poisson_effects(series, past / spread, season)
        for name, is_positive, effect in zip(collection.inputs, are_positive, common / spread, strict=True):
            change = "10% more" if is_positive else "1 more"
            factor = np.exp(np.clip(effect * (np.log(1.1) if is_positive else 1), -50, 50))
            self.common_effects.append(f"{change} {name} multiplies a value by {factor:.3g}")
        return [np.exp((own / spread @ effect).clip(-7, 7)) for own, effect in zip(inputs, effects, strict=True)]


def _poisson_effects(series: list[np.ndarray], inputs: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Poisson regression by Newton's method, beside a level for each stretch of time and each place in the season.

    Returns the effects that all series share, and each one's own, which is shrunk towards those.
    """
    lengths, values = np.array([len(own) for own in series]), np.concatenate(series)
    owners, starts = np.repeat(np.arange(len(series)), lengths), np.cumsum(lengths) - lengths
    times, is_known = np.arange(len(values)) - starts[owners], ~np.isnan(values)
    values = np.nan_to_num(values).clip(0)
    block = block_length(season)
    places = times % season * (lengths[owners] >= 3 * season)
    groupings = [pd.factorize(owners * len(values) + part)[0] for part in (times // block, places)]
    freedom = np.add.reduceat(is_known.astype(int), starts) - lengths // block - season * (lengths >= 3 * season)
    pull = np.eye(inputs.shape[1]) / _SPREAD_OF_SERIES**2
    effects, expected, left = np.zeros((len(series), inputs.shape[1])), is_known * 1.0, inputs.copy()

    def ratio(top: np.ndarray, bottom: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return (np.bincount(groups, top) / np.bincount(groups, bottom).clip(1e-300))[groups]

    for _ in range(_ROUNDS):
        for groups in groupings * 2:
            expected *= ratio(values, expected, groups)
            for column in left.T:  # What the levels cannot explain of each input
                column -= ratio(column * expected, expected, groups)
        misfit = np.add.reduceat((values - expected) ** 2 / expected.clip(1e-300), starts) / freedom.clip(1)
        misfit = np.maximum(misfit, 1e-9 * np.add.reduceat(expected, starts) / lengths + 1e-300)[owners]
        slope = np.add.reduceat(left * ((values - expected) / misfit)[:, None], starts)
        curvature = np.stack([np.add.reduceat(left * (x * expected / misfit)[:, None], starts) for x in left.T], 1)
        evidence, inverse = curvature @ effects[..., None] + slope[..., None], np.linalg.inv(curvature + pull)
        precision = (pull @ inverse @ curvature).sum(0) + np.eye(len(pull))
        common = np.linalg.solve(precision, (pull @ inverse @ evidence).sum(0))
        steps = (inverse @ (evidence + pull @ common))[..., 0] - effects
        changes = (inputs * steps[owners]).sum(1)
        caution = np.maximum.reduceat(np.abs(changes), starts).clip(1)  # Newton's first steps overshoot.
        effects += steps / caution[:, None]
        expected *= np.exp(changes / caution[owners])
    return common[:, 0], effects


def _time_of_year(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Factors for all `times`, of which `values` has the first. They are as strong as the years agree."""
    days = (times - times[0]).astype("m8[D]").astype(int)[: len(values)]
    if days[-1] < 1.25 * _YEAR or np.isfinite(values).sum() < _YEAR / 4:
        return np.ones(len(times))
    daily = np.full(days[-1] + 1, np.nan)
    daily[days] = values
    middle = _moving_mean(daily, _YEAR)
    slope = (middle[-1] - middle[0]) / (len(middle) - 1)
    trend = np.pad(
        middle, _YEAR // 2, "linear_ramp", end_values=middle[[0, -1]] + slope * np.array([-1, 1]) * _YEAR / 2
    )
    if not trend.min() > 0:
        return np.ones(len(times))
    swings = np.pad(_moving_mean(daily, 7), 3, constant_values=np.nan) / trend - 1
    years, places = _year_and_day(times[0] + np.arange(len(daily)).astype("m8[D]"))
    by_year = np.full((years[-1] - years[0] + 1, _YEAR), np.nan)
    by_year[years - years[0], places] = swings

    def pattern(rows: np.ndarray, width: int) -> np.ndarray:
        sums, counts = (np.pad(a.sum(0), (width - 7) // 2, "wrap") for a in (np.nan_to_num(rows), np.isfinite(rows)))
        return _moving_mean(sums, width - 6) / _moving_mean(counts, width - 6).clip(1e-9)

    def agreement(width: int) -> tuple[float, float, int]:
        """How much of each year the other years' pattern explains, and at what strength."""
        others = np.array([pattern(np.delete(by_year, year, 0), width) for year in range(len(by_year))])
        product, square = np.nansum(others * by_year), np.sum(others**2 * np.isfinite(by_year))
        strength = float(np.clip(product / (square + 1e-12), 0, 1))
        return strength * product, strength, width

    _, strength, width = max(map(agreement, _WIDTHS))
    return (1 + strength * pattern(by_year, width)).clip(0.05)[_year_and_day(times)[1]]


def _moving_mean(values: np.ndarray, width: int) -> np.ndarray:
    sums, counts = (np.append(0, a.cumsum()) for a in (np.nan_to_num(values), np.isfinite(values)))
    counts = counts[width:] - counts[:-width]
    return (sums[width:] - sums[:-width]) / np.where(counts, counts, np.nan)


def _year_and_day(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Days are counted back from the year's end, so that Christmas keeps its place in a leap year."""
    years = times.astype("M8[Y]")
    left = ((years + 1).astype("M8[D]") - times.astype("M8[D]")).astype(int)
    return years.astype(int), (_YEAR - left).clip(0)
