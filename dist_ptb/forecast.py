"""Usage: dist-ptb forecast RUN [FILE] [FLAGS]

Prints forecasts as CSV, with an 80% interval. Without FILE: for the series that the run trained on.
`-`: standard input. The flags that describe FILE default to the run's own.
"""

from dataclasses import fields

from dist_ptb import cli
from dist_ptb.config import Config

_READING = ("encoding", "decimal", "id_column", "time_column", "value_column")


def main() -> None:
    (run, *file), flags = cli.parse(
        __doc__,
        range(1, 3),
        horizon=(0, "Values ahead. 0: as many as the run trained for."),
        plot=("", "Also draw the first few series into this PNG file."),
        **{entry.name: (entry.default, entry.metadata["help"]) for entry in fields(Config) if entry.name in _READING},
    )
    from dist_ptb.api import load

    forecaster = load(run, "forecast")
    from dist_ptb.tasks.forecast.model import as_csv

    reading = {name: flags[name].value for name in _READING if flags[name].present}
    print(as_csv(forecaster.forecast(*file, horizon=flags.horizon, plot=flags.plot, **reading)), end="")


if __name__ == "__main__":
    cli.run(main)
