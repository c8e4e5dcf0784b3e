"""Usage: dist-ptb COMMAND [ARGUMENTS] [FLAGS]

  train       Train a model, or resume a run
  evaluate    Measure a model on test data
  score       Print the log-probability of each line, or the surprisal of each word
  generate    Sample text
  export      Write a SavedModel, the weights and the word vectors
  compare     Set runs side by side: their settings, results and curves
  translate   Translate each line
  forecast    Forecast series
  doctor      Check this machine's devices, or a whole job's

  install_horovod   Build Horovod into this environment
  horovodrun        Start several workers, as Horovod's launcher does but sooner

`dist-ptb COMMAND --help` lists a command's flags, and `dist-ptb --version` prints the version.
"""

import importlib
import sys

from dist_ptb.commands import cli
from dist_ptb.errors import UserError

COMMANDS = (
    "train",
    "evaluate",
    "score",
    "generate",
    "export",
    "compare",
    "translate",
    "forecast",
    "doctor",
    "install_horovod",
    "horovodrun",
)


def dispatch() -> None:
    command = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help", "help"):
        print(__doc__, end="")
    elif command == "--version":
        from importlib import metadata

        print(f"dist-ptb {metadata.version('dist-ptb')}")
    elif command in COMMANDS:
        importlib.import_module(f"dist_ptb.commands.{command}").main()
    else:
        raise UserError(f"Unknown command {command!r}. The commands are {', '.join(COMMANDS)}.")


def main() -> None:
    cli.run(dispatch)


if __name__ == "__main__":
    main()
