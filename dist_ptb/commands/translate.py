"""Usage: dist-ptb translate RUN [FILE] [FLAGS]

Prints one translation for each line. Without FILE, it reads standard input.
"""

import json

from dist_ptb.commands import cli
from dist_ptb.system.spreadsheets import as_text


def main() -> None:
    (run, *files), flags = cli.parse(
        __doc__,
        range(1, 3),
        beam=cli.BEAM,
        nbest=(
            1,
            "Print up to this many for each line, each after the line's number and its score, with tabs between.",
        ),
        json=(False, "Print a JSON object for each line."),
        plot=("", "Also draw the attention for the first sentence into this PNG file."),
        encoding=cli.ENCODING,
        cell=cli.CELL,
    )
    from dist_ptb.api import load
    from dist_ptb.text.reading import line_groups

    translator, file, plot, number = load(run, "translate", cell=flags.cell or None), (files or ["-"])[0], flags.plot, 0
    for group in translator.translate_groups(line_groups(file, flags.encoding), flags.beam, flags.nbest):
        for line, found in group:
            number += 1
            if flags.json:
                more = {"nbest": [own._asdict() for own in found]} if flags["nbest"].present else {}
                print(json.dumps({"source": line, **found[0]._asdict(), **more}, ensure_ascii=False))
            elif flags["nbest"].present:
                print(*(f"{number}\t{own.score:.4f}\t{as_text(own.translation)}" for own in found), sep="\n")
            else:
                print(found[0].translation)
            if plot and line.strip():
                translator.attention(line, max(flags.beam, flags.nbest), plot, file)
                plot = ""
        print(end="", flush=True)
