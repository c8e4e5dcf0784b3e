"""Usage: dist-ptb translate RUN [FILE] [FLAGS]

Prints one translation for each line. Default: standard input.
"""

from dist_ptb.commands import cli


def main() -> None:
    (run, *file), flags = cli.parse(
        __doc__, range(1, 3), beam=(5, "Hypotheses kept at each word."), encoding=cli.ENCODING, cell=cli.CELL
    )
    from dist_ptb.api import load
    from dist_ptb.text.reading import line_groups

    translator = load(run, "translate", cell=flags.cell or None)
    for translations in translator.translate_groups(line_groups(file[0] if file else "-", flags.encoding), flags.beam):
        print(*translations, sep="\n", flush=True)
