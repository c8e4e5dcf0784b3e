"""The forecaster's settings."""

from contextlib import suppress

from dist_ptb.errors import UserError
from dist_ptb.settings.declaration import setting
from dist_ptb.settings.recurrent import RecurrentSettings

READING = (  # These describe a file.
    *("encoding", "sheet", "decimal", "date_format", "gaps", "sum_per"),
    *("id_column", "time_column", "value_column"),
)


class ForecastSettings(RecurrentSettings):
    horizon: int = setting(12, "How many periods ahead to forecast.", low=1, high=1000)
    season: int = setting(
        0, "The periods in a season. With 0, it is inferred from the dates.", low=0, high=1000, automatic=0
    )
    quantiles: str = setting(
        "", "Further quantiles to forecast, as in 0.05,0.95.", on_resume="remembered", shared=False
    )
    blend: bool = setting(True, "Mix the network's forecast with simple ones, by how each does in the backtest.")
    time_of_year: bool = setting(True, "Learn the time of year from daily data.")
    id_column: str = setting("", "The column that names the series, or several, as in store,item.")
    time_column: str = setting(
        "", "The column of dates, or several, as in date,time. With none, the rows are numbered in order."
    )
    value_column: str = setting("", "The column of values, or several.")
    inputs: str = setting("", "Columns whose future values are known, as in promo,price.")
    gaps: str = setting(
        "",
        "What a missing period means. It must be given if more than a few are missing.",
        choices=("", "zero", "unknown"),
    )
    sum_per: str = setting(
        "", "Add up the rows that have the same time label, hour or day.", choices=("", "label", "hour", "day")
    )
    date_format: str = setting("", "How the dates are written, as in %d/%m/%Y, if that cannot be inferred.")
    sheet: str = setting("", "The sheet of an Excel file that has several.")
    decimal: str = setting("auto", "The decimal mark.", choices=("auto", "point", "comma"))
    num_steps: int = setting(8, "The time steps in each window that the network trains on.", low=1, high=10_000)
    hidden_size = 96
    embedding_size = 96
    batch_size = 96
    learning_rate = 0.003
    max_grad_norm = 1e9  # No clipping, which would let one of its two networks affect the other
    precision = "float32"

    def apply_recipe(self) -> None:
        super().apply_recipe()
        quantile_levels(self.quantiles)


def quantile_levels(written: str) -> list[float]:
    with suppress(ValueError):
        levels = sorted({float(level) for level in written.split(",")}) if written else []
        if len(levels) < 100 and all(0 < level < 1 for level in levels):
            return levels
    raise UserError(f"--quantiles={written[:40]} must be up to 99 numbers between 0 and 1, as in 0.05,0.95.")
