"""Usage: dist-ptb horovodrun -np WORKERS [OPTIONS] COMMAND

Horovod's own launcher on Gloo, with the options of `horovodrun --help`. It starts several seconds sooner,
and it ends with a failed worker's exit code and no traceback.
"""

import re
import sys

from dist_ptb import cli
from dist_ptb.errors import Failure, no_horovod


def main() -> None:
    if sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(__doc__, end="")
        return
    try:
        from horovod.runner import launch
    except ImportError as error:
        raise no_horovod(error) from None
    # The project builds Horovod with Gloo, and finding that out costs an import of TensorFlow.
    launch.gloo_built = lambda verbose: True
    sys.argv.insert(1, "--gloo")
    try:
        launch.run_commandline()
    except (RuntimeError, ValueError) as error:
        if code := re.search(r"Exit code: (\d+)", str(error)):
            raise SystemExit(int(code[1])) from None
        raise Failure(str(error)) from None


if __name__ == "__main__":
    cli.run(main)
