"""Usage: dist-ptb translate RUN [FILE] [FLAGS]

Prints one translation for each line. Default: standard input.
"""

from dist_ptb import cli


def main() -> None:
    (run, *file), flags = cli.parse(
        __doc__, range(1, 3), beam=(5, "Hypotheses kept at each word."), encoding=cli.ENCODING
    )
    from dist_ptb.api import load
    from dist_ptb.data.text import line_groups

    translator = load(run, "translate")
    for lines in line_groups(file[0] if file else "-", flags.encoding):
        print(*translator.translate(lines, flags.beam), sep="\n", flush=True)


if __name__ == "__main__":
    cli.run(main)
