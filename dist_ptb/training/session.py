"""A run from start to end on one worker: agree, open the folder, restore, train, test."""

import shlex
import time
from typing import Any

import tensorflow as tf

from dist_ptb import plots
from dist_ptb.config import Config, differences
from dist_ptb.engines.group import Group
from dist_ptb.errors import Stopped, UserError
from dist_ptb.presets import Settings
from dist_ptb.store.checkpoints import Checkpoint, Progress
from dist_ptb.store.metrics import read_metrics
from dist_ptb.store.writer import RunWriter, as_json
from dist_ptb.tasks import task_module
from dist_ptb.tasks.base import Task
from dist_ptb.training.console import Console
from dist_ptb.training.hardware import lane_count, preferred_precision
from dist_ptb.training.loop import Loop
from dist_ptb.training.step import Stepper


class Session:
    def __init__(self, config: Config, given: Settings, group: Group, threads: int, command: list[str]) -> None:
        self.group, self.given, self.threads, self.command = group, given, threads, command
        self.task: Task = group.together(lambda: task_module(config.task, "task").create(config, given))
        self.config = self.task.config
        self.console = Console(self.task, group.is_chief)
        self.writer: RunWriter | None = None

    def run(self) -> dict[str, Any]:
        """Returns what result.json holds, or only the steps after --max_steps, and the run folder."""
        group, task, engine = self.group, self.task, self.group.engine
        dtype = self._agree()
        lanes = lane_count(self.config, engine, self.threads)
        stepper = group.together(lambda: Stepper(task, engine, dtype, lanes))
        self.writer = group.on_chief(lambda: RunWriter(self.config, task.fingerprint))
        folder, result = group.gather(self.writer and [str(self.writer.path), self.writer.result])[0]
        try:
            if result:
                self.console.say(f"The run in {folder} is finished: {result['summary']}")
            else:
                self._introduce(stepper, folder)
                result = self._train(stepper, folder)
        finally:
            if self.writer:
                self.writer.close()
        return result | {"save_path": folder}

    def _train(self, stepper: Stepper, folder: str) -> dict[str, Any]:
        progress = self._restore(stepper)
        resume = [*self.command, *(f"--{k}={v}" for k, v in (self.given | {"save_path": folder}).items())]
        try:
            self.group.together(stepper.trace)
            if Loop(stepper, self.group, self.writer, self.console, progress).run():
                result = self.group.gather(self.group.on_chief(lambda: self._finish(progress)))[0]
                self.console.say(result["summary"])
                return result
        except Stopped as stop:
            remedy = f" To resume: {shlex.join(resume)}" if self.group.is_chief else ""
            raise Stopped(stop.signal_number, f"Stopped and saved at step {progress.step}.{remedy}") from None
        rest = shlex.join(word for word in resume if not word.startswith("--max_steps="))
        self.console.say(f"Saved at step {progress.step}, as --max_steps asks. To go on: {rest}")
        return {"steps": progress.step}

    def _agree(self) -> tf.DType:
        """Refuses workers that would train different models. Returns the precision that suits them all."""
        engine = self.group.engine
        own = self.config.without("local"), self.task.fingerprint, preferred_precision(self.config, engine)
        settings, fingerprints, precisions = zip(*self.group.gather(own), strict=True)
        for rank in range(1, engine.size):
            if fingerprints[rank] != fingerprints[0]:
                raise UserError(f"Workers 0 and {rank} have different data (--data_path). Give all the same.")
            if changed := differences(settings[0], settings[rank], "on worker 0", f"on worker {rank}"):
                raise UserError(f"The workers' flags differ: {changed}.")
        return tf.as_dtype(precisions[0] if len(set(precisions)) == 1 else "float32")

    def _introduce(self, stepper: Stepper, folder: str) -> None:
        config, engine = self.config, self.group.engine
        devices = ", ".join(device.rpartition("device:")[2] for device in engine.devices)
        picked = " (picked by auto)" if config.strategy == "auto" else ""
        towers = f"{config.towers} towers of " if config.towers > 1 else ""
        self.console.say(
            f"engine      {engine.name}{picked}: workers {engine.size}, devices {devices}, threads {self.threads}\n"
            f"model       {config.model}: {towers}{config.num_layers} x {config.hidden_size} {config.cell}, "
            f"{stepper.parameters:,} parameters, {stepper.dtype.name}, {self.task.total_steps:,} steps\n"
            f"corpus      {self.task.description}\n"
            f"run folder  {folder}"
        )

    def _restore(self, stepper: Stepper) -> Progress:
        def read() -> Checkpoint | None:
            assert self.writer
            return self.writer.begin(self.task.facts, self.task.files(), self.task.measure)

        checkpoint = self.group.from_chief(self.group.on_chief(read), Checkpoint.to_bytes, Checkpoint.from_bytes)
        if not checkpoint:
            return Progress()
        stepper.restore(checkpoint.arrays)
        self.console.say(f"Resuming from step {checkpoint.progress.step}.")
        return checkpoint.progress

    def _finish(self, progress: Progress) -> dict[str, Any]:
        assert self.writer
        started, task = time.monotonic(), self.task
        best = self.writer.checkpoints.best()
        outcome = task.finish(best)
        validations = [(step / task.steps_per_epoch, task.measured(loss)) for step, loss in progress.validations]
        training = [(r["epoch"], task.measured(r["loss"])) for r in read_metrics(self.writer.path / "metrics.jsonl")]
        curves = plots.curves(training, validations, [task.training_measure, task.measure])
        valid_loss = dict(progress.validations).get(best.progress.step)  # None after a fall-back from damage
        result = {
            "steps": progress.step,
            "seconds": round(progress.seconds + time.monotonic() - started, 2),
            "best_step": best.progress.step,
            f"valid_{task.measure}": None if valid_loss is None else task.measured(valid_loss),
            **outcome.measures,
            "summary": outcome.summary,
        }
        # result.json comes last, since it is what marks the run as finished.
        self.writer.write({**outcome.files, "curves.png": curves, "result.json": as_json(result)})
        return result
