"""Usage: dist-ptb export RUN OUT

Writes saved_model/, weights.safetensors, embeddings.txt (word2vec text) and the tokenizer into the folder OUT.
"""

from dist_ptb.commands import cli
from dist_ptb.system.files import local_path


def main() -> None:
    (run, out), flags = cli.parse(__doc__, range(2, 3), cell=cli.CELL)
    local_path(out)
    from dist_ptb.api import load

    load(run, "language", cell=flags.cell or None).export(out)
