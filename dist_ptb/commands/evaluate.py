"""Usage: dist-ptb evaluate RUN [FILE] [REFERENCES] [FLAGS]

For a language model, prints the perplexity and bits per byte of a text, read as one stream.
For a translator, prints BLEU and chrF on tab-separated pairs, or on FILE's lines with those of REFERENCES.
For a forecaster, prints its errors on the last values of each series, as CSV. The first row is for them all.
Without FILE, it uses the run's own test data. A FILE of `-` is standard input.
"""

import json
from typing import Any

from dist_ptb.commands import cli
from dist_ptb.errors import UserError
from dist_ptb.store.exported import open_model
from dist_ptb.tasks.forecast.settings import READING, ForecastSettings

_OPTIONS: dict[str, cli.Options] = {
    "language": {
        "cache": (False, "Also report cache_perplexity, with a continuous cache tuned on validation data."),
        "dynamic": (False, "Also report dynamic_perplexity, for a model that learns from the text as it reads it."),
        "text_field": cli.TEXT_FIELD,
    },
    "translate": {"beam": cli.BEAM},
    "forecast": {
        "predictions": ("", "Also save the held-out values and their predictions in this CSV file."),
        **cli.options_for({name: ForecastSettings.declared[name] for name in READING if name != "encoding"}),
    },
}


def main() -> None:
    options = {
        name: (x, f"{what} For {task} runs.") for task, own in _OPTIONS.items() for name, (x, what) in own.items()
    }
    (run, *files), flags = cli.parse(
        __doc__, range(1, 4), json=(False, "Print one JSON object."), encoding=cli.ENCODING, cell=cli.CELL, **options
    )
    task, given = open_model(run).record["task"], cli.given(flags, ("encoding", *options))
    if task not in _OPTIONS:
        raise UserError(f"{run} is a {task} run, and this needs --task={' or '.join(_OPTIONS)}.")
    if foreign := given.keys() - {"encoding", *_OPTIONS[task]}:
        raise UserError(f"--{min(foreign)} is not for a {task} run. See --help.")
    if len(files) > 1 and task != "translate":
        raise UserError(f"Unexpected argument {files[1]!r}. Only a translator takes two files.")
    from dist_ptb.api import load

    result = load(run, task, cell=flags.cell or None).evaluate(*files, **given)
    if task == "forecast":
        _print_errors(result, flags.json)
    else:
        print(json.dumps(result) if flags.json else "\n".join(f"{name} {round(x, 3)}" for name, x in result.items()))


def _print_errors(found: Any, as_json: bool) -> None:
    import pandas as pd

    from dist_ptb.tasks.forecast.output import as_csv

    if as_json:
        tables = {"series": found.series, "predictions": found.predictions}
        records = {
            name: rows.astype(object).where(rows.notna(), None).to_dict("records") for name, rows in tables.items()
        }
        print(json.dumps(found.overall | records, ensure_ascii=False))
    else:
        whole = pd.DataFrame([{"unique_id": "(all)"} | found.overall])
        print(as_csv(pd.concat([whole, found.series])[found.series.columns]), end="")
