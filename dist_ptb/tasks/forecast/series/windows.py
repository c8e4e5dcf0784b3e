"""What the forecaster sees at each time: the recent past, scaled by itself and by nothing later."""

from typing import NamedTuple

import numpy as np

_BLOCKS = 4  # Of a season or more, that the network looks back over
_MIN_BLOCK = 12
_MAX_LAGS = 64
_SUMMARIES = 7
_LIKELY_SEASONS = (4, 7, 12, 24, 52)


class View(NamedTuple):
    """Each is [rows, time, ...]. All but the last two are in units of `scale`, around `level`."""

    inputs: np.ndarray  # [..., features]
    guides: np.ndarray  # [..., horizon, 3]: what the seasonal pattern, the trend and the last values suggest
    targets: np.ndarray  # [..., horizon], NaN where unknown
    level: np.ndarray
    scale: np.ndarray


class SeriesWindows:
    def __init__(self, series: list[np.ndarray], season: int, horizon: int, window: int) -> None:
        self.season, self.horizon, self.window = season, horizon, window
        self.block = block_length(season)
        self.lengths = np.array([len(values) for values in series])
        self._starts = np.cumsum(self.lengths) - self.lengths
        self._observed = np.concatenate(series)
        # A gap takes the last value before it: anything smoother would look ahead.
        known = np.where(np.isnan(self._observed), 0, np.arange(len(self._observed)))
        self._filled = self._observed[np.maximum.accumulate(known)]

    def view(self, series: np.ndarray, seen: np.ndarray, limits: np.ndarray) -> View:
        """For each of `series`, the window that ends with `seen` values known. Targets stop at `limits`."""
        rows, block, starts = len(series), self.block, self._starts[series, None]
        span = _BLOCKS * block
        places = seen[:, None] + np.arange(1 - self.window - span, 0)
        values = self._filled[starts + places.clip(0)]
        past = np.lib.stride_tricks.sliding_window_view(values, span, axis=1)  # [rows, time, span]
        known = seen[:, None] + np.arange(1 - self.window, 1)
        real = np.arange(-span, 0) + known[..., None].clip(1) >= 0

        level = _mean(past[..., -block:], real[..., -block:])
        centred = (past - level[..., None]) * real
        scale = _mean(np.abs(centred), real)
        scale *= scale > 1e-12 * np.abs(level)  # What is left of a constant is rounding.
        unit = np.where(scale > 0, scale, 1)[..., None]
        lags = (centred / unit).astype(np.float32)

        blocks, in_block = (array.reshape(rows, -1, _BLOCKS, block) for array in (lags, real))
        means = _mean(blocks, in_block)
        whole = in_block[..., 0]
        slope = (means[..., -1] - means[..., -2]) / block * whole[..., -2]
        long_slope = -(means * whole)[..., :-1].sum(-1) / block / (whole @ np.arange(_BLOCKS - 1, -1, -1)).clip(1)
        ramp = np.arange(block, dtype=np.float32) - (block - 1) / 2
        shapes = (blocks - means[..., None] - long_slope[..., None, None] * ramp) * whole[..., None]
        cycles = shapes.reshape(rows, self.window, -1, self.season)
        pattern = cycles.sum(2) / (whole.sum(-1, keepdims=True).clip(1) * (block // self.season))
        # Where seasons agree, the pattern holds most of their variance.
        strength = np.square(pattern).mean(-1) * whole.sum(-1) / (np.square(shapes).mean(-1).sum(-1) + 1e-6)
        recent = (lags[..., -3:] - pattern[..., np.arange(-3, 0) % self.season]).mean(-1)

        ahead = np.arange(self.horizon)
        trend = (slope + long_slope)[..., None] / 2 * (ahead + 1.0)
        guides = np.stack(np.broadcast_arrays(pattern[..., ahead % self.season], trend, recent[..., None]), -1)
        spread = np.log(np.clip(scale / (np.abs(level) + 1e-30), 1e-3, 10)) / 3
        summary = np.stack([strength, spread, recent, block * slope, block * long_slope, real.mean(-1), known > 0], -1)
        inputs = np.concatenate([lags[..., -_MAX_LAGS:].clip(-8, 8), means, summary], -1, dtype=np.float32)

        future = known[..., None] + ahead
        is_target = (future < limits[:, None, None]) & ((known > 2) & (scale > 0))[..., None]
        actual = self._observed.take(starts[..., None] + future, mode="clip")
        targets = np.where(is_target, (actual - level[..., None]) / unit, np.nan).clip(-30, 30)
        return View(inputs, guides.astype(np.float32), targets.astype(np.float32), level, scale)

    def bytes_per_position(self) -> int:
        """About what `view` needs while it works, for each row and time step."""
        return 40 * (_BLOCKS * self.block + self.horizon)

    def history(self, series: int, seen: int) -> np.ndarray:
        return self._filled[self._starts[series] :][:seen]


def feature_count(season: int) -> int:
    return min(_BLOCKS * block_length(season), _MAX_LAGS) + _BLOCKS + _SUMMARIES


def block_length(season: int) -> int:
    return -(-_MIN_BLOCK // max(season, 1)) * season


def likely_season(series: list[np.ndarray]) -> int:
    """For series with no dates: the usual season at which their changes repeat most, or else 1."""
    changes = [np.nan_to_num(np.diff(values)) for values in series[:: len(series) // 500 + 1] if len(values) > 2]

    def repetition(lag: int) -> float:
        correlations = [c[lag:] @ c[:-lag] / (c @ c) for c in changes if len(c) >= 2 * lag and c.any()]
        chance = 2 / np.sqrt(sum(len(c) for c in changes) + 1)
        return float(np.mean(correlations)) - chance if correlations else 0

    scores = {lag: repetition(lag) for lag in _LIKELY_SEASONS}
    # A multiple of the season repeats too, so take the shortest that comes near the best.
    return next((lag for lag, score in scores.items() if score > max(0.8 * max(scores.values()), 0.03)), 1)


def _mean(values: np.ndarray, real: np.ndarray) -> np.ndarray:
    return (values * real).sum(-1) / real.sum(-1).clip(1)
