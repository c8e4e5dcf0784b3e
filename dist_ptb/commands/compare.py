"""Usage: dist-ptb compare RUN... [FLAGS]

Prints a table of the settings in which the runs differ, and of how each did. Runs need not have finished.
"""

import json
from typing import Any

from dist_ptb.commands import cli
from dist_ptb.errors import UserError
from dist_ptb.settings.trainer import ProcessSettings
from dist_ptb.store import comparison
from dist_ptb.store.comparison import Summary
from dist_ptb.store.run import BOOKKEEPING, Run
from dist_ptb.system.files import write_within
from dist_ptb.system.streams import warn

_AXES = ("step", "epoch", "seconds")


def main() -> None:
    names, flags = cli.parse(
        __doc__,
        range(1, 1000),
        json=(False, "Print a JSON object for each run."),
        plot=("", "Also draw the validation curves together, into this PNG file."),
        x=("step", f"The plot's horizontal axis. One of: {', '.join(_AXES)}."),
    )
    if flags.x not in _AXES:
        raise UserError(f"--x={flags.x} is not one of {', '.join(_AXES)}.")
    runs = [_summary(name) for name in names]
    differing = comparison.differing_settings(runs)
    if flags.json:
        for run in runs:
            settings = {name: run.settings.get(name) for name in differing}
            print(json.dumps({"run": run.name, "settings": settings, **run.results}, ensure_ascii=False))
    else:
        _print_table(runs, differing)
    if len({run.fingerprint for run in runs}) > 1:
        warn("The runs differ in their data or tokens. Perplexities do not compare; bits per byte on one text do.")
    if flags.plot:
        write_within(flags.plot, comparison.curves(runs, flags.x), [])


def _summary(name: str) -> Summary:
    run = Run(name)
    return Summary.of(name, run, [key for key in run.record if key not in (*BOOKKEEPING, *ProcessSettings.declared)])


def _print_table(runs: list[Summary], differing: list[str]) -> None:
    measures = dict.fromkeys(name for run in runs for name in run.results)
    rows = [["", *(run.name for run in runs)]]
    rows += [[f"--{name}", *(_cell(run.settings.get(name)) for run in runs)] for name in differing]
    rows += [[name, *(_cell(run.results.get(name)) for run in runs)] for name in measures]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    return "-" if value in (None, "") else f"{value:.5g}" if isinstance(value, float) else str(value)
