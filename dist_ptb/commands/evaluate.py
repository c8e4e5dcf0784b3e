"""Usage: dist-ptb evaluate RUN [FILE] [FLAGS]

Prints the perplexity and bits per byte of a text, read as one stream.
Without FILE: the run's test split. `-`: standard input.
"""

import json

from dist_ptb.commands import cli


def main() -> None:
    (run, *file), flags = cli.parse(
        __doc__,
        range(1, 3),
        json=(False, "Print one JSON object."),
        cache=(False, "Also report cache_perplexity, with a continuous cache tuned on validation data."),
        encoding=cli.ENCODING,
        text_field=cli.TEXT_FIELD,
        cell=cli.CELL,
    )
    from dist_ptb.api import load

    model = load(run, "language", cell=flags.cell or None)
    result = model.evaluate(*file, encoding=flags.encoding, cache=flags.cache, text_field=flags.text_field)
    print(json.dumps(result) if flags.json else "\n".join(f"{name} {round(x, 3)}" for name, x in result.items()))
