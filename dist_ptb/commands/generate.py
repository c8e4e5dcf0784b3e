"""Usage: dist-ptb generate RUN [FLAGS]

Prints the prompt, and text sampled from the model to go on from it.
"""

from dist_ptb.commands import cli


def main() -> None:
    (run,), flags = cli.parse(
        __doc__,
        range(1, 2),
        prompt=("", "The text to go on from."),
        words=(100, "How many words to sample, or characters from a character model. A line end counts as one."),
        temperature=(1.0, "A lower temperature gives more predictable text, and 0 always takes the likeliest token."),
        top_k=(0, "Sample only from this many of the likeliest tokens. With 0, sample from all."),
        top_p=(1.0, "Sample only from the likeliest tokens that together have this probability."),
        seed=(-1, "The same seed gives the same text. With -1, the text is new each time."),
        allow_unknown=(False, "Let a word model say <unk>."),
        cell=cli.CELL,
    )
    from dist_ptb.api import load

    model = load(run, "language", cell=flags.cell or None)
    sampling = {name: flags[name].value for name in ("temperature", "top_k", "top_p", "allow_unknown")}
    pieces = model.generate_pieces(flags.prompt, flags.words, seed=None if flags.seed == -1 else flags.seed, **sampling)
    last = next(filter(None, pieces), "")
    is_between_tokens = flags.prompt[-1:].strip() and last[:1].strip()
    print(flags.prompt, last, sep=model.tokenizer.separator if is_between_tokens else "", end="")
    for last in filter(None, pieces):
        print(last, end="", flush=True)
    if not last.endswith("\n"):
        print()
