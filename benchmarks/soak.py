"""Kills training with SIGKILL at 50 random moments, and checks that it ends as an unbroken run does."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.report import publish
from dist_ptb.store.run import Run
from dist_ptb.system.files import PARTIAL
from harness.jobs import TRAIN, as_flags, losses, wait_until
from harness.samples import SMALL_NETWORK, generated_text

KILLS = 50


def main(folder: Path) -> None:
    (folder / "text.txt").write_text(generated_text(4000), encoding="utf-8")
    settings = SMALL_NETWORK | {
        "data_path": folder / "text.txt",
        "tokens": "word",
        "batch_size": 8,
        "num_steps": 10,
        "epochs": 20,
    }
    line, run, draw = [*TRAIN, *as_flags(settings)], folder / "killed", random.Random(0)
    subprocess.run([*line, f"--save_path={folder / 'unbroken'}"], check=True, stdout=subprocess.DEVNULL)
    line += [f"--save_path={run}", "--save_every=0.02"]

    def newest() -> Path | None:
        return max(run.glob("checkpoints/*.safetensors"), default=None)

    in_saves = 0
    for kill in range(KILLS):
        before = newest()
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            if kill % 10 == 9:  # While it starts up and restores
                time.sleep(draw.uniform(0, 4))
            else:
                wait_until(lambda before=before: newest() != before)
                time.sleep(draw.uniform(0, 0.1))
            while kill % 3 == 0 and process.poll() is None and not any(run.glob(f"checkpoints/*{PARTIAL}")):
                pass
            process.kill()
            output = process.stdout.read()
        assert process.returncode == -9 and "damaged" not in output, output
        assert "Resuming from" in output or before is None or kill % 10 == 9, output
        in_saves += any(run.glob(f"checkpoints/*{PARTIAL}"))
    subprocess.run([*line, "--save_every=300"], check=True, stdout=subprocess.DEVNULL)
    killed, unbroken = (Run(folder / name).checkpoints.newest().arrays for name in ("killed", "unbroken"))
    np.testing.assert_equal(killed, unbroken)
    assert losses(run) == losses(folder / "unbroken")
    publish(
        "soak",
        ["Kills", "During a save", "Final weights and every loss"],
        [[KILLS, in_saves, "Identical to the unbroken run's"]],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
