"""Usage: dist-ptb export RUN OUT

Writes a SavedModel, weights.safetensors, embeddings.txt (word2vec text) and the tokenizer into the folder OUT.
TensorFlow Serving takes OUT as its base path, and `score` and `generate` take it in place of the run.
"""

from dist_ptb.commands import cli
from dist_ptb.system.files import location


def main() -> None:
    (run, out), flags = cli.parse(__doc__, range(2, 3), cell=cli.CELL)
    location(out)
    from dist_ptb.api import load

    load(run, "language", cell=flags.cell or None).export(out)
