import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from dist_ptb.api import load, train
from dist_ptb.errors import UserError
from dist_ptb.store.run import Run
from dist_ptb.tasks.forecast.effects import Adjusted
from dist_ptb.tasks.forecast.series.reading import read_series
from dist_ptb.tasks.forecast.series.table import as_table
from dist_ptb.tasks.forecast.settings import ForecastSettings
from harness.jobs import command
from harness.samples import SALES, generated_promotions
from tests.support.marks import thorough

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


@pytest.mark.thorough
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


def forecast_of(folder, table, **settings):
    table.to_csv(folder / "data.csv", index=False)
    train(task="forecast", data_path=folder / "data.csv", save_path=folder / "run", **settings)
    return pd.read_csv(folder / "run/forecast.csv")


@pytest.mark.parametrize("frequency", ["MS", thorough("W")])
def test_a_straight_line_goes_on(tmp_path, frequency):
    line = pd.DataFrame({"ds": pd.date_range("2021-01", periods=36, freq=frequency), "y": 100 + 10 * np.arange(36)})
    np.testing.assert_allclose(forecast_of(tmp_path, line).forecast, 460 + 10 * np.arange(12), rtol=0.002)


@pytest.mark.thorough
def test_a_slow_sellers_mean_and_quantiles(tmp_path):
    sold = np.random.default_rng(0).random(150) < 0.3
    days = pd.DataFrame({"ds": pd.date_range("2024-01-01", periods=150)[sold], "y": 6})
    found = forecast_of(tmp_path, days, gaps="zero", quantiles="0.1,0.5,0.9,0.99")
    assert found["mean"].mean() == pytest.approx(6 * sold.mean(), rel=0.25) and found.forecast.mean() < 1
    np.testing.assert_allclose(found[["q_10", "q_50", "q_90"]], found[["lo_80", "forecast", "hi_80"]], atol=1e-6)
    assert (found.q_99 > found.hi_80).all()


@pytest.mark.thorough
def test_inputs_recover_a_promotion(tmp_path):
    table = generated_promotions(series=3, days=120, ahead=12)
    found = forecast_of(tmp_path, table, inputs="promo,price")
    future = table[table.y.isna()].reset_index()
    assert np.abs(found["mean"] / future.expected - 1).mean() < 0.15
    forecaster = load(tmp_path / "run")
    on, off = (forecaster.forecast(table.assign(promo=table.promo.where(table.y.notna(), x))) for x in (1, 0))
    np.testing.assert_allclose(on["mean"] / off["mean"], 2.5, rtol=0.15)
    with pytest.raises(UserError, match=r"known for 12 of the next 20.*--horizon=12"):
        forecaster.forecast(horizon=20)


@pytest.mark.parametrize(("peak", "level"), [(2, 50), (1, 50), (2, -50)])
def test_daily_data_learns_the_time_of_year(peak, level):
    days = pd.date_range("2021-01-01", "2023-12-31")
    expected = level + 50 * (peak - 1) * (days.month == 12)
    noisy = expected + np.random.default_rng(0).normal(0, 5, len(days))
    collection = read_series(as_table(pd.DataFrame({"ds": days, "y": noisy})[:-60]), ForecastSettings())
    past = Adjusted(collection, np.array([len(days) - 60]), 60, ForecastSettings(season=7))
    found = past.restored(np.full((1, 60, 1), past.values[0][-90:].mean()))[0, :, 0]
    assert np.median(np.abs(found - expected[-60:])) < 3


def test_evaluate_agrees_with_its_own_predictions(result, tmp_path):
    run = result["save_path"]
    found = json.loads(command("evaluate", run, "--json", f"--predictions={tmp_path}/held_out.csv").stdout)
    assert (tmp_path / "held_out.csv").read_bytes() == Run(run).read("backtest.csv")
    rows = pd.DataFrame(found["predictions"])
    errors = rows.forecast - rows.y
    assert found["test_mae"] == result["test_mae"] == pytest.approx(errors.abs().mean())
    assert found["test_wape"] == pytest.approx(100 * errors.abs().sum() / rows.y.abs().sum())
    assert found["test_bias"] == pytest.approx(100 * errors.sum() / rows.y.abs().sum())
    by_name = {own["unique_id"]: own for own in found["series"]}
    assert by_name["negative"]["naive_mase"] == pytest.approx(6.5 / 12) and by_name["zeros"]["test_wape"] is None


def test_series_picks_what_is_drawn(result, tmp_path):
    forecaster = load(result["save_path"])
    forecaster.forecast(plot=tmp_path / "two.png", series="Sparse,zeros")
    assert imread(tmp_path / "two.png").shape[0] == 500
    with pytest.raises(UserError, match="no series 'anvil'"):
        forecaster.forecast(plot=tmp_path / "none.png", series="anvil")
