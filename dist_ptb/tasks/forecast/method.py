"""From the two networks to forecasts. The backtest says how far to trust a network beside the simple forecasts."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.tasks.forecast.effects import Adjusted
from dist_ptb.tasks.forecast.network import Network, floored
from dist_ptb.tasks.forecast.series.collection import Collection
from dist_ptb.tasks.forecast.series.windows import SeriesWindows
from dist_ptb.tasks.forecast.settings import ForecastSettings
from dist_ptb.tasks.forecast.simple import Simple, simple_forecasts
from dist_ptb.tasks.team import ALONE, Team

LOW, MEDIAN, HIGH = range(3)  # The last axis of forecasts, which ends with the mean
# Each forecast's weight before any evidence: the network's, and then those of simple.NAMES
_PRIORS = np.array([1.0, 0.2, 0.4, 0.15, 0.03, 0.2, 0.2])
_OWN_TRUST, _SHARED_TRUST = 1.5, 5.0  # The powers of a series' own errors, and of all the series' typical ones


class Backtest(NamedTuple):
    actual: np.ndarray  # [series, horizon], NaN where unknown or past the series' end
    forecasts: np.ndarray  # [series, horizon, 4]
    errors: np.ndarray  # [series, the network and each simple forecast]


def seen(lengths: np.ndarray, horizon: int) -> np.ndarray:
    """How many of each series' values the backtest may see. It holds out the horizon, or at most a third."""
    return lengths - np.minimum(horizon, lengths // 3)


class Method:
    def __init__(
        self, settings: ForecastSettings, networks: dict[str, Network], checkpoint: Checkpoint, team: Team = ALONE
    ) -> None:
        self.settings, self.networks, self.team = settings, networks, team
        self.weights = {name: tf.constant(array) for name, array in checkpoint.weights.items()}

    def backtest(self, collection: Collection) -> Backtest:
        """Its forecasts follow from the values before those held out, and from nothing later."""
        settings, horizon = self.settings, self.settings.horizon
        known = [series.values for series in collection.series]
        past = Adjusted(collection, seen(_lengths(known), horizon), horizon, settings)
        network, simple = self._ahead("backtest", past.values, horizon)
        # The simple forecasts can be tried one horizon earlier again. The network cannot, and counts as the first.
        earlier, actual = _split(past.values, horizon)
        (tried,) = self.team.map(lambda own: [simple_forecasts(own, settings.season, horizon).medians], earlier)
        errors = _errors(floored(np.dstack([tried[..., :1], tried]), earlier), actual)
        earlier, actual = _split(known, horizon)
        forecasts = floored(past.restored(self._mixed(network, simple, errors, 1.0)), earlier)
        medians = past.restored(np.dstack([network[..., MEDIAN], simple.medians]))
        return Backtest(actual, forecasts, _errors(floored(medians, earlier), actual))

    def forecasts(self, collection: Collection, horizon: int, backtest: Backtest, widening: float) -> np.ndarray:
        """[series, horizon, 4]"""
        known = [series.values for series in collection.series]
        past = Adjusted(collection, _lengths(known), horizon, self.settings)
        network, simple = self._ahead("final", past.values, horizon)
        return floored(past.restored(self._mixed(network, simple, backtest.errors, widening)), known)

    def _ahead(self, name: str, known: list[np.ndarray], horizon: int) -> tuple[np.ndarray, Simple]:
        def both(own: list[np.ndarray]) -> list[np.ndarray]:
            return [self._quantiles(name, own, horizon), *simple_forecasts(own, self.settings.season, horizon)]

        network, *simple = self.team.map(both, known)
        return network, Simple(*simple)

    def _mixed(self, network: np.ndarray, simple: Simple, errors: np.ndarray, widening: float) -> np.ndarray:
        median = network[..., MEDIAN]
        if self.settings.blend:
            median = np.einsum("shf,sf->sh", np.dstack([median, simple.medians]), shares(errors))
        quantiles = median[..., None] + widening * (network - network[..., MEDIAN, None])
        return np.dstack([quantiles, np.where(np.isnan(simple.slow_means), median + simple.skew, simple.slow_means)])

    def _quantiles(self, name: str, known: list[np.ndarray], horizon: int) -> np.ndarray:
        """[series, horizon, 3]. Past the horizon that it trained for, the network reads its own forecasts."""
        settings, found = self.settings, np.zeros((len(known), 0, 3))
        while found.shape[1] < horizon:
            histories = [np.append(past, medians) for past, medians in zip(known, found[..., MEDIAN], strict=True)]
            windows = SeriesWindows(histories, settings.season, settings.horizon, settings.num_steps)
            found = np.concatenate([found, self.networks[name].predict(self.weights, windows, windows.lengths)], 1)
        # Its own forecasts look calmer than data, so later intervals grow from the last real one instead.
        ahead = np.arange(horizon)
        growth = np.sqrt(np.maximum((ahead + 1) / settings.horizon, 1))[:, None]
        reach = (found - found[..., MEDIAN, None])[:, ahead.clip(max=settings.horizon - 1)] * growth
        return found[:, :horizon, MEDIAN, None] + reach


def shares(errors: np.ndarray) -> np.ndarray:
    """Each forecast's weight in each series. One that made no error at all takes the whole."""
    relative = np.log(errors / (errors.max(1, keepdims=True) + 1e-300) + 1e-9)
    typical = (relative - np.median(relative, 1, keepdims=True)).clip(-1, 1).sum(0) / (len(errors) + 20)
    scores = np.log(_PRIORS) - _OWN_TRUST * relative - _SHARED_TRUST * typical
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def _lengths(series: list[np.ndarray]) -> np.ndarray:
    return np.array([len(values) for values in series])


def _split(series: list[np.ndarray], horizon: int) -> tuple[list[np.ndarray], np.ndarray]:
    """What a backtest sees of each series, and what it holds out."""
    counts, actual = seen(_lengths(series), horizon), np.full((len(series), horizon), np.nan)
    for row, values, count in zip(actual, series, counts, strict=True):
        row[: len(values) - count] = values[count:]
    return [values[:count] for values, count in zip(series, counts, strict=True)], actual


def _errors(medians: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return np.nansum(np.abs(medians - actual[..., None]), 1)
