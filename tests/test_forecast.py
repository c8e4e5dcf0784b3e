import csv
import io

import numpy as np
import pandas as pd
import pytest

from dist_ptb.api import load, train
from dist_ptb.store.run import Run
from harness.jobs import command
from harness.samples import SALES

pytestmark = pytest.mark.xdist_group("forecast")
MONTHS = np.arange(48)
TRUTH = {
    "=cmd()": 100 + 2 * MONTHS + 30 * np.sin(MONTHS * np.pi / 6),
    "constant": np.full(48, 0.1),
    "negative": -1e6 - 1e4 * MONTHS,
    "sparse": 3.0 * (MONTHS % 12 == 4),
    "zeros": np.zeros(48),
}


def trained(folder, values):
    pd.DataFrame(values, pd.date_range("2020-01", periods=48, freq="MS"))[:36].to_csv(folder / "data.csv")
    return train(task="forecast", data_path=folder / "data.csv", save_path=folder / "run")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("forecast"), TRUTH)


def test_awkward_series_of_36_points(result):
    output = command("forecast", result["save_path"]).stdout
    assert output == Run(result["save_path"]).read("forecast.csv").decode()
    assert next(csv.DictReader(io.StringIO(output)))["unique_id"] == "'=cmd()"
    found = load(result["save_path"]).forecast(horizon=30)
    assert ((found.lo_80 <= found.forecast) & (found.forecast <= found.hi_80)).all()
    for name, truth in TRUTH.items():
        own = found[found.unique_id == name]
        assert (own.ds.iloc[0], own.ds.iloc[-1]) == ("2023-01-01", "2025-06-01")
        assert np.abs(own.forecast[:12] - truth[36:]).mean() <= 0.4 * truth.std() + 1e-9


def test_the_baselines_are_the_textbook_ones(result):
    values = np.array(list(TRUTH.values()))
    assert result["naive_mae"] == pytest.approx(np.abs(values[:, 24:36] - values[:, 23:24]).mean())
    assert result["seasonal_naive_mae"] == pytest.approx(np.abs(values[:, 24:36] - values[:, 12:24]).mean())
    assert result["test_mae"] < result["naive_mae"]


def test_later_rows_change_the_forecast_but_not_the_backtest(result, tmp_path):
    other = trained(tmp_path, {name: np.where(MONTHS < 24, own, 5 - 3 * own) for name, own in TRUTH.items()})
    first, second = (Run(own["save_path"]).checkpoints.newest().weights for own in (result, other))
    for name in first:
        assert (first[name] == second[name]).all() == name.startswith("backtest/"), name


def test_it_says_when_a_baseline_wins(tmp_path):
    summary = trained(tmp_path, {"repeats": np.resize(np.random.default_rng(0).random(12), 48)})["summary"]
    assert "The seasonal-naive baseline wins" in summary


def test_another_file_in_other_units(result, tmp_path):
    forecaster, sales = load(result["save_path"]), pd.read_csv(SALES["data_path"], index_col=0)
    (1000 * sales).to_csv(tmp_path / "scaled.csv")
    plain = forecaster.forecast(SALES["data_path"], plot=tmp_path / "plot.png")
    np.testing.assert_allclose(forecaster.forecast(tmp_path / "scaled.csv").forecast, 1000 * plain.forecast, rtol=1e-4)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
