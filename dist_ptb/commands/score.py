"""Usage: dist-ptb score RUN [FILE] [FLAGS]

Prints each line's natural log-probability, first word and end mark included. Default: standard input.
"""

import csv
import json
import math
import sys
from typing import Any

from dist_ptb.commands import cli
from dist_ptb.system.spreadsheets import as_text


def main() -> None:
    (run, *file), flags = cli.parse(
        __doc__,
        range(1, 3),
        json=(False, "Print a JSON object for each line, with log_prob and words."),
        per_word=(False, "Print a table of each word's surprisal in bits."),
        context=(False, "Carry the state from line to line."),
        encoding=cli.ENCODING,
        cell=cli.CELL,
    )
    from dist_ptb.api import load
    from dist_ptb.text.reading import line_groups

    model = load(run, "language", cell=flags.cell or None)
    table = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    if flags.per_word and not flags.json:
        table.writerow(["line", "position", "word", "surprisal", "unknown"])
    line = 0
    for scores in model.score_groups(line_groups(file[0] if file else "-", flags.encoding), flags.context):
        for score in scores:
            line += 1
            if flags.json:
                details = {"tokens": _words(score)} if flags.per_word else {}
                print(json.dumps({"log_prob": score.log_prob, "words": score.words, **details}, ensure_ascii=False))
            elif flags.per_word:
                for position, word in enumerate(_words(score), 1):
                    table.writerow(
                        [line, position, as_text(word["word"]), f"{word['surprisal']:.4f}", int(word["unknown"])]
                    )
            else:
                print(f"{score.log_prob:.4f}")
        sys.stdout.flush()


def _words(score: Any) -> list[dict[str, Any]]:
    columns = zip(score.tokens, score.log_probs.tolist(), score.unknown.tolist(), strict=True)
    return [{"word": word, "surprisal": -nats / math.log(2), "unknown": unknown} for word, nats, unknown in columns]
