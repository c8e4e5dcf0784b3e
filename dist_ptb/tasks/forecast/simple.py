"""Textbook forecasts, for many series at once. Unknown values are skipped."""

import itertools
import warnings
from typing import NamedTuple

import numpy as np

NAMES = ("theta", "damped trend", "level", "line", "drift", "seasonal-naive")
_FITTED = 4  # The first of NAMES, which are fitted by least squares and so estimate a mean
_SEASONS, _LEAST_VALUES = 6, 200  # How far back they look
_ROWS = 1024
_LEVEL_RATES = np.array([0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1.0])
_DAMPED = np.array(list(itertools.product((0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0), (0.02, 0.15), (0.85, 0.97)))).T
_SLOW_SHARE = 0.15  # Of zeros, in a slow seller
_DOUBT = 1.5  # How much of a seasonal pattern is put down to chance, as a multiple of what chance gives on average
_FAVOUR = 2.0  # Factors may fit this much worse than shifts, and still be chosen.


class Simple(NamedTuple):
    medians: np.ndarray  # [series, horizon, NAMES]
    skew: np.ndarray  # [series, horizon]: how far a mean lies above its median
    slow_means: np.ndarray  # [series, horizon], and NaN unless it is a slow seller


def simple_forecasts(series: list[np.ndarray], season: int, horizon: int) -> Simple:
    longest = max(_SEASONS * season, _LEAST_VALUES)
    parts = []
    for start in range(0, len(series), _ROWS):
        recent = [_latest(values, longest) for values in series[start : start + _ROWS]]
        values = np.full((len(recent), -(-max(map(len, recent)) // season) * season), np.nan)
        for row, own in zip(values, recent, strict=True):
            row[-len(own) :] = own
        with warnings.catch_warnings(), np.errstate(all="ignore"):  # Short series leave some statistics undefined.
            warnings.simplefilter("ignore", RuntimeWarning)
            parts.append(_forecasts(values, season, horizon))
    return Simple(*map(np.concatenate, zip(*parts, strict=True)))


def naive(values: np.ndarray, season: int, horizon: int) -> np.ndarray:
    """The latest known value at each place in the season. With a season of 1, the last value."""
    known = np.flatnonzero(~np.isnan(values))
    latest = np.full(season, values[known[-1]])
    if len(values) >= season:
        latest[(known - len(values)) % season] = values[known]
    return np.resize(latest, horizon)


def _latest(values: np.ndarray, count: int) -> np.ndarray:
    """At least one of them is known."""
    return values[min(max(len(values) - count, 0), np.flatnonzero(~np.isnan(values))[-1]) :]


def _forecasts(values: np.ndarray, season: int, horizon: int) -> Simple:
    """`values` is [series, whole seasons], with NaN before each series starts."""
    factors, shifts = _seasonal_pattern(values, season)
    past, future = np.arange(values.shape[1]) % season, np.arange(horizon) % season
    plain = (values - shifts[:, past]) / factors[:, past]
    times = np.where(np.isnan(plain), np.nan, np.arange(1 - plain.shape[1], 1))
    ahead = np.arange(1, horizon + 1)

    centred = times - np.nanmean(times, 1, keepdims=True)
    slope = np.nan_to_num(np.nansum(centred * plain, 1) / np.nansum(centred**2, 1))[:, None]
    line = np.nanmean(plain - slope * times, 1, keepdims=True) + slope * ahead
    flat = np.zeros_like(_LEVEL_RATES)
    level, _, (rate, _, _), _ = _smoothed(plain, times, 0 * slope, np.stack([_LEVEL_RATES, flat, flat]))
    count = np.isfinite(plain).sum(1, keepdims=True)
    theta = level + slope / 2 * (ahead - 1 + (1 - (1 - rate) ** count) / rate)  # Hyndman and Billah, 2003
    base, trend, (_, _, damping), errors = _smoothed(plain, times, slope, _DAMPED)
    damped = base + trend * np.cumsum(damping**ahead, 1)
    ends = np.stack([np.nanargmin(times, 1), np.nanargmax(times, 1)], 1)
    (first, last), (began, ended) = (np.take_along_axis(a, ends, 1).T[..., None] for a in (plain, times))
    drift = last + (last - first) / (ended - began).clip(1) * (ahead - ended)

    skew = np.nanmean(errors, 1, keepdims=True) - np.nanmedian(errors, 1, keepdims=True)
    chance = 2 * np.nanstd(errors, 1, keepdims=True) / np.sqrt(count)
    skew = skew * np.nan_to_num(1 - (chance / skew) ** 2).clip(0) * factors[:, future]
    found = np.stack(np.broadcast_arrays(theta, damped, level, line, drift), 2)
    found = found * factors[:, future, None] + shifts[:, future, None]
    is_slow = (np.nanmin(values, 1) == 0) & ((values == 0).sum(1) >= _SLOW_SHARE * count[:, 0])
    slow_means = np.where(is_slow[:, None], found[..., NAMES.index("level")], np.nan)
    found[..., :_FITTED] -= skew[..., None]
    repeated = np.array([naive(row[start:], season, horizon) for row, start in zip(values, ends[:, 0], strict=True)])
    return Simple(np.dstack([found, repeated]), skew, slow_means)


def _seasonal_pattern(values: np.ndarray, season: int) -> tuple[np.ndarray, np.ndarray]:
    """Factors and shifts [series, season], of which each series uses the kind that fits it better."""
    rows, length = values.shape
    if season == 1 or length < 2 * season:
        return np.ones((rows, season)), np.zeros((rows, season))
    sums, counts = (np.pad(a.cumsum(1), [(0, 0), (1, 0)]) for a in (np.nan_to_num(values), np.isfinite(values)))
    in_window = counts[:, season:] - counts[:, :-season]
    means = (sums[:, season:] - sums[:, :-season]) / in_window
    means[(counts[:, 1 : length - season + 2] == 0) | (in_window < season / 2)] = np.nan
    means = means if season % 2 else (means[:, 1:] + means[:, :-1]) / 2
    trend = np.pad(means, [(0, 0), (season // 2, season // 2)], constant_values=np.nan)

    def pattern(deviations: np.ndarray) -> np.ndarray:
        """Their mean at each place, shrunk by as much of it as chance could explain."""
        by_place = deviations.reshape(rows, -1, season)
        mean, seen = np.nanmean(by_place, 1), np.isfinite(by_place).sum(1)
        noise = np.nansum((by_place - mean[:, None]) ** 2, (1, 2)) / (seen - 1).clip(0).sum(1)
        mean = np.nan_to_num(mean - np.nanmean(mean, 1, keepdims=True))
        strength = 1 - _DOUBT * noise * (season - 1) / (seen * mean**2).sum(1)
        return mean * np.nan_to_num(strength).clip(0, 1)[:, None]

    shifts, shares, places = pattern(values - trend), pattern(values / trend - 1), np.arange(length) % season
    misfits = [np.nansum((values - trend - swing) ** 2, 1) for swing in (trend * shares[:, places], shifts[:, places])]
    multiplies = ((np.nanmin(values, 1) > 0) & (shares.min(1) > -0.95) & (misfits[0] < _FAVOUR * misfits[1]))[:, None]
    return 1 + np.where(multiplies, shares, 0), np.where(multiplies, 0, shifts)


def _smoothed(values: np.ndarray, times: np.ndarray, slope: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, ...]:
    """Exponential smoothing with a damped trend, at whichever of the `rates` [3, choices] suits each series.

    Returns its last level and trend, its rates, and its errors one step ahead.
    """
    level_rate, trend_rate, damping = rates
    age = times - np.nanmin(times, 1, keepdims=True)
    # It starts from a weighted mean of the first values, as smoothing backwards would leave it.
    memory = np.nan_to_num((1 - level_rate) ** age[..., None]) * np.isfinite(age)[..., None]
    level = np.einsum("st,stc->sc", np.nan_to_num(values - slope * (age + 1)), memory) / memory.sum(1)
    trend, errors = slope + 0 * level, []
    for column, has_begun in zip(values.T, np.isfinite(values).cumsum(1).T > 0, strict=True):
        expected = level + damping * trend * has_begun[:, None]
        errors.append(column[:, None] - expected)
        correction = level_rate * np.nan_to_num(errors[-1])
        level, trend = expected + correction, np.where(has_begun[:, None], damping, 1) * trend + trend_rate * correction
    best, rows = np.nansum(np.square(errors), 0).argmin(1), np.arange(len(values))
    return level[rows, best, None], trend[rows, best, None], rates[:, best, None], np.array(errors)[:, rows, best].T
