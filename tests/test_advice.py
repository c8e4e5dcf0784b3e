"""Every way forward that the trainer prints is followed here, word for word."""

import json
import re
import shlex
import shutil
import signal
import subprocess

import numpy as np
import psutil
import pytest

from dist_ptb.api import load, train
from dist_ptb.errors import Diverged, UserError
from dist_ptb.store.run import Run
from dist_ptb.tasks.language.settings import LanguageSettings
from harness.jobs import QUICK_HOROVODRUN, TRAIN, as_flags, command, losses, wait_until
from harness.samples import generated_text
from tests.support.own_code import Drift


def follow(purpose, output, *more, **options):
    line = shlex.split(re.search(rf"{purpose}[^:]*: (.*)", output)[1])
    done = subprocess.run([*line, *more], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.thorough
def test_after_a_lost_worker_with_no_save_path(tiny, tmp_path):
    line = [*QUICK_HOROVODRUN, "-np", "2", *TRAIN, *as_flags(tiny | {"epochs": 300})]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as launcher:
        try:
            wait_until(lambda: list(tmp_path.glob("runs/latest/checkpoints/*.safetensors")))
            workers = [p for p in psutil.Process(launcher.pid).children(recursive=True) if p.cmdline()[:3] == TRAIN]
            next(worker for worker in workers if worker.environ()["HOROVOD_RANK"] == "0").send_signal(signal.SIGKILL)
            output = launcher.communicate(timeout=90)[0]
        finally:
            launcher.terminate()
    step = Run(tmp_path / "runs/latest").checkpoints.newest().progress.step
    assert f"Resuming from step {step}." in follow("To resume", output, f"--max_steps={step + 2}", cwd=tmp_path)
    assert len(list(tmp_path.glob("runs/2*"))) == 1


@pytest.mark.thorough
def test_after_max_steps_and_after_the_end(tiny, tiny_run, tmp_path, capsys):
    train(**tiny, save_path=tmp_path / "my run", max_steps=5)
    follow("To go on", capsys.readouterr().out)
    assert losses(tmp_path / "my run") == pytest.approx(losses(tiny_run), rel=1e-4)
    first = train(save_path=tmp_path / "my run")
    follow("To train it longer", capsys.readouterr().out)
    longer = Run(tmp_path / "my run").result()
    assert longer["steps"] == len(losses(tmp_path / "my run")) == 2 * first["steps"]
    assert longer["valid_perplexity"] < first["valid_perplexity"]
    with pytest.raises(UserError, match=r"--epochs is 2\.0 now but 6\.0"):
        train(save_path=tmp_path / "my run", epochs=2)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rate": 3}, "ended worse than it began"),
        ({"model": "test", "learning_rate": 3e38, "max_grad_norm": 1e9}, r"not finite at step \d+"),
    ],
)
def test_after_divergence(tiny, tmp_path, settings, message):
    done = command("train", *as_flags(tiny | settings | {"epochs": 1, "save_path": tmp_path}))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and re.search(message, done.stderr)
    assert not (tmp_path / "result.json").exists()
    follow("To start again", done.stderr)
    assert Run(tmp_path).result()["test_perplexity"] < 210  # Of 202 words


class Poisoned(Drift):
    """Its gain runs away in the third epoch, unless the rate is low."""

    def batch(self, step):
        return {"x": super().batch(step)["x"] * (np.inf if step == 25 and self.settings.learning_rate > 0.01 else 1)}


def test_a_retry_keeps_the_sound_checkpoints(tmp_path):
    with pytest.raises(Diverged, match=r"step 25. To try again from step 20 .* learning_rate=0.005"):
        train(task=Poisoned, epochs=4, save_path=tmp_path)
    before = losses(tmp_path)
    assert all(np.isfinite(array).all() for array in Run(tmp_path).checkpoints.newest().arrays.values())
    assert train(task=Poisoned, save_path=tmp_path, learning_rate=0.005)["steps"] == 40
    assert len(before) == 24 and losses(tmp_path)[:20] == before[:20]
    with pytest.raises(UserError, match="--learning_rate"):
        train(task=Poisoned, save_path=tmp_path, learning_rate=0.001)


class Overflowing(Drift):
    def initial_weights(self):
        return {"kernel": np.ones((1, 1))}

    def loss(self, weights, shard):
        import tensorflow as tf

        # Its gradient is infinite wherever 1 + 1e-4 rounds to 1.
        total = tf.sqrt(tf.abs(weights["kernel"][0, 0] + 1e-4 - tf.stop_gradient(weights["kernel"][0, 0])))
        return tf.cast(total, tf.float32), 1, shard.state


def test_a_run_that_skips_its_float16_updates_fails(tmp_path):
    with pytest.raises(Diverged, match=r"10 of 10 updates were skipped.*precision='float32'"):
        train(task=Overflowing, precision="float16", save_path=tmp_path)
    assert train(task=Overflowing, precision="float32", save_path=tmp_path)["steps"] == 10


def test_save_path_alone_resumes_whatever_the_presets_have_become(tiny, tmp_path, monkeypatch):
    given = {"data_path": "text.txt", "hidden_size": 8, "batch_size": 4, "log_every": 1}
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.txt").write_text(generated_text(300), encoding="utf-8")
    for name, steps in ("whole", 9), ("parts", 4):
        train(**given, save_path=name, max_steps=steps)
    monkeypatch.chdir("/")
    monkeypatch.setitem(LanguageSettings.PRESETS, "fast", {"num_steps": 5, "learning_rate": 0.5, "epochs": 9.0})
    train(save_path=tmp_path / "parts", max_steps=6)
    train(save_path=tmp_path / "parts", max_steps=9, precision="float32", hidden_size=8)  # auto was float32.
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")
    with pytest.raises(UserError, match=r"another run: --precision is float16 now but float32 in the run\. "):
        train(save_path=tmp_path / "parts", precision="float16")


@pytest.mark.thorough
def test_a_fine_tuned_run_stands_on_its_own(tiny, tiny_run, tmp_path):
    parent = shutil.copytree(tiny_run, tmp_path / "parent")
    settings = {"init_from": parent, "batch_size": 8, "epochs": 0.5, "log_every": 1}
    train(**settings, save_path=tmp_path / "whole")
    assert Run(tmp_path / "whole").record["fingerprint"] == Run(parent).record["fingerprint"]  # The parent's data
    train(**settings, save_path=tmp_path / "parts", max_steps=3)
    train(save_path=parent, epochs=4)
    train(**settings, save_path=tmp_path / "parts", max_steps=6)
    shutil.rmtree(parent)
    train(**settings, save_path=tmp_path / "parts", max_steps=9)
    train(save_path=tmp_path / "parts")
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")
    assert load(tmp_path / "parts").evaluate()["perplexity"] < 40


def test_fine_tuning_that_does_harm_says_so(tiny_run, corpus, tmp_path, capsys):
    lines = {split: (corpus / f"{split}.txt").read_text("utf-8").splitlines() for split in ("valid", "test")}
    lines["train"] = [" ".join(line.split()[::-1]) for line in generated_text(200, 7).splitlines()]
    result = train(init_from=tiny_run, data=lines, batch_size=4, epochs=1, dropout=0, save_path=tmp_path)
    assert "ended worse than it began: validation perplexity" in capsys.readouterr().out
    assert json.loads((tmp_path / "result.json").read_text())["note"] == result["note"]
