"""`horovodrun`, but quicker to start, and ending with a failed worker's exit code and no traceback."""

import re
import sys

from horovod.runner import launch

if __name__ == "__main__":
    # The project builds Horovod with Gloo, and finding that out costs an import of TensorFlow.
    launch.gloo_built = lambda verbose: True
    sys.argv.insert(1, "--gloo")
    try:
        launch.run_commandline()
    except RuntimeError as error:
        code = re.search(r"Exit code: (\d+)", str(error))
        sys.exit(int(code[1]) if code else str(error))
