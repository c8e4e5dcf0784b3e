"""The forecaster's settings."""

from dist_ptb.settings.declaration import setting
from dist_ptb.settings.recurrent import RecurrentSettings

READING = ("encoding", "decimal", "id_column", "time_column", "value_column")  # These describe a file.


class ForecastSettings(RecurrentSettings):
    horizon: int = setting(12, "Values ahead.", low=1, high=1000)
    season: int = setting(0, "Values in a season. 0: from the dates.", low=0, high=1000, automatic=0)
    id_column: str = setting("", "The column that names the series.")
    time_column: str = setting("", "The column of dates.")
    value_column: str = setting("", "The column of values.")
    decimal: str = setting("auto", "The decimal mark.", choices=("auto", "point", "comma"))
    num_steps: int = setting(8, "The window that gradients flow back through.", low=1, high=10_000)
    hidden_size = 96
    embedding_size = 96
    batch_size = 96
    learning_rate = 0.003
    max_grad_norm = 1e9  # No clipping, which would let one of its two networks affect the other
    precision = "float32"
