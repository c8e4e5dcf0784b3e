"""Usage: dist-ptb forecast RUN [FILE] [FLAGS]

Prints forecasts as CSV: the median, an 80% interval and the mean. Without FILE, it forecasts the series that
the run trained on. A FILE of `-` is standard input. The flags that describe FILE default to the run's own.
"""

from dist_ptb.commands import cli
from dist_ptb.tasks.forecast.settings import READING, ForecastSettings


def main() -> None:
    (run, *file), flags = cli.parse(
        __doc__,
        range(1, 3),
        horizon=(0, "How many periods ahead to forecast. With 0, it is the run's own horizon."),
        plot=("", "Also draw some series into this PNG file."),
        series=("", "The series to draw, as in anvil,bell. By default, the first six are drawn."),
        cell=cli.CELL,
        **cli.options_for({name: ForecastSettings.declared[name] for name in ("quantiles", *READING)}),
    )
    from dist_ptb.api import load

    forecaster = load(run, "forecast", cell=flags.cell or None)
    from dist_ptb.tasks.forecast.output import as_csv

    given = cli.given(flags, ("horizon", "plot", "series", "quantiles", *READING))
    print(as_csv(forecaster.forecast(*file, **given)), end="")
