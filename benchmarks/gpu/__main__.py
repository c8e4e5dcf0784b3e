"""Usage: python -m benchmarks.gpu export|launches|run FOLDER [NAME ...]

export    Writes each preset's step for one GPU as StableHLO, with its inputs and our own losses. Needs dist_ptb.
launches  Compiles those steps for an H100 and counts their launches. Needs jax[cuda13], and no GPU.
run       Runs them through JAX, checks the losses, and times them beside PyTorch. Needs JAX, PyTorch and NumPy.

A NAME is a preset or a task, perhaps with a precision: fast, small.bfloat16, translate.float16. `all` is every one.
"""

import importlib
import sys
from pathlib import Path

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("export", "launches", "run"):
        sys.exit(__doc__)
    importlib.import_module(f"benchmarks.gpu.{sys.argv[1]}").main(Path(sys.argv[2]), sys.argv[3:])
