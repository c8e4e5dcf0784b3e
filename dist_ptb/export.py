"""Usage: dist-ptb export RUN OUT

Writes saved_model/, weights.safetensors, embeddings.txt (word2vec text) and vocab.txt into the folder OUT.
"""

from dist_ptb import cli


def main() -> None:
    (run, out), _ = cli.parse(__doc__, range(2, 3))
    from dist_ptb.api import load

    load(run, "language").export(out)


if __name__ == "__main__":
    cli.run(main)
