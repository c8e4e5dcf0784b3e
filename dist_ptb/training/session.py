"""A run from start to end on one worker: read the folder, agree, restore, train, test."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

import tensorflow as tf

from dist_ptb.distributed.group import Group
from dist_ptb.distributed.launchers import Launcher
from dist_ptb.errors import Diverged, Stopped, TemporaryFailure, UserError
from dist_ptb.settings.code import imported
from dist_ptb.settings.declaration import plain
from dist_ptb.store.checkpoints import Checkpoint, Progress
from dist_ptb.store.run import Run
from dist_ptb.store.writer import RunWriter, retrying
from dist_ptb.system.files import absolute, location
from dist_ptb.tasks import listing
from dist_ptb.tasks.base import Task
from dist_ptb.training import assembly, ending, header, snapshots, verdict
from dist_ptb.training.advice import advice, finished_message
from dist_ptb.training.console import Console
from dist_ptb.training.loop import Loop
from dist_ptb.training.request import Request, Stored
from dist_ptb.training.stepper import Stepper

# Seconds for which a job that is over waits for a store that is down: at its end, and when it is stopped or fails
_STORE_PATIENCE, _HURRIED_PATIENCE = 3600, 10


class Session:
    task: Task

    def __init__(self, group: Group, launcher: Launcher, request: Request) -> None:
        self.group, self.launcher, self.request = group, launcher, request
        self.console = Console(group.is_chief)
        self.writer: RunWriter | None = None
        self.folder = ""
        self.has_begun = False  # Whether the folder holds the run, so that --save_path alone resumes it

    def run(self) -> dict[str, Any]:
        """Returns what result.json holds, or only the steps after --max_steps, and the run folder."""
        group, request = self.group, self.request
        stored = self._stored()
        self.launcher.require_run_folder(request.process.save_path, holds_run=bool(stored))
        settings = group.together(lambda: request.settings(stored))
        result = stored.result if stored and not request.extends(stored) else None
        has_data_to_compare = any(group.gather(request.data is not None or "data_path" in request.given))
        if stored and result and not has_data_to_compare:
            return self._report_finished(stored, result)

        kind = listing.task_class(request.task(stored))
        files = self._reused_files(stored, kind.reused_files)
        self.task = group.together(lambda: kind(settings, request.data, files))
        fingerprint = group.together(self.task.fingerprint)
        dtype = assembly.agree(group, self.task, fingerprint)
        if stored and stored.record["fingerprint"] != fingerprint:
            raise UserError(
                f"{stored.path} holds another run: the corpus or data (--data_path) differs. "
                "Give the run's own, or a new --save_path."
            )
        if stored and result:
            self._hand_back(lambda: Run(stored.path).checkpoints.best())
            return self._report_finished(stored, result)

        with self._explaining_device_errors():
            stepper = assembly.build_stepper(group, self.task, dtype, self.launcher.local_size)
        try:
            progress = self._open_folder(stored, stepper, fingerprint)
            with self._advising(progress), self._explaining_device_errors():
                return self._train(stepper, progress) | {"save_path": self.folder}
        finally:
            if self.writer:
                self.writer.close()

    def _stored(self) -> Stored | None:
        def look() -> dict[str, Any] | None:
            path = self.request.process.save_path
            found = retrying(lambda: Stored.find(path), f"Cannot read the run folder {path}")
            return asdict(found) if found else None

        fields = self.group.chiefs(look)
        return Stored(**fields) if fields else None

    def _reused_files(self, stored: Stored | None, names: tuple[str, ...]) -> dict[str, bytes] | None:
        if not (stored and stored.has_checkpoint) or (self.request.retries(stored) and not stored.record["retry_from"]):
            return None

        def read(name: str) -> bytes:
            with suppress(UserError):  # The task may be able to make it again.
                return Run(stored.path).read(name) if self.group.is_chief else b""
            return b""

        contents = {name: self.group.gather_bytes(read(name))[0] for name in names}
        return {name: content for name, content in contents.items() if content}

    def _report_finished(self, stored: Stored, result: dict[str, Any]) -> dict[str, Any]:
        self.console.say(finished_message(self.request, self.launcher, stored))
        return result | {"save_path": stored.path}

    def _open_folder(self, stored: Stored | None, stepper: Stepper, fingerprint: str) -> Progress:
        """Nothing in it changes until its checkpoint is known to fit."""
        group, task, settings = self.group, self.task, self.task.settings
        sources = [*task.sources, *([location(settings.data_path)] if settings.data_path else [])]
        self.writer = group.on_chief(lambda: RunWriter(settings.save_path, stored.record if stored else None, sources))
        self.folder = group.chiefs(lambda: str(self._writer.path))

        is_retry = bool(stored and self.request.retries(stored))
        found = group.on_chief(lambda: self._writer.checkpoint_to_resume(is_retry))
        checkpoint = group.from_chief(found, Checkpoint.to_bytes, Checkpoint.from_bytes)
        if checkpoint:
            snapshots.restore(stepper, checkpoint)
        progress = checkpoint.progress if checkpoint else Progress()

        values = settings.as_json()
        for name in "data_path", "init_from":  # So that the run resumes from any working folder
            if values.get(name):
                values[name] = absolute(values[name])
        record = {
            "task": plain(imported("task", self.request.task(stored))),
            **values,
            "precision_used": stepper.dtype.name,
            "python_data": self.request.data is not None,
            "fingerprint": fingerprint,
            "facts": (stored.record["facts"] if stored else {}) | task.facts,
        }
        group.on_chief(lambda: self._writer.begin(record, task.files(), progress.step), interruptible=False)
        self.has_begun = True
        self._introduce(stepper)
        if checkpoint:
            self.console.say(f"Resuming from step {progress.step}.")
        return progress

    def _introduce(self, stepper: Stepper) -> None:
        if not self.group.is_chief:
            return
        task = self.task
        model = [
            task.model_description or type(task).__name__,
            f"{stepper.parameters:,} parameters",
            stepper.dtype.name,
            f"{task.settings.optimizer} at {task.settings.learning_rate:.3g}",
            f"{task.total_steps:,} steps",
        ]
        lines = header.machine_lines(task.settings, self.group.engine, self.launcher)
        lines |= {"model": ", ".join(model), task.data_label: task.data_description, "run folder": self.folder}
        self.console.say(header.formatted(lines))

    def _train(self, stepper: Stepper, progress: Progress) -> dict[str, Any]:
        loop = Loop(stepper, self.group, self.writer, self.console, progress, self.request.on_validation)
        if loop.run():
            if note := loop.judge():
                self.console.say(note)
            result = ending.finish(self.group, self.task, self.writer, progress, note)
            self._finish_uploads(_STORE_PATIENCE, interruptible=True)
            self.console.say(result["summary"])
        else:
            result = {"steps": progress.step}
            self._finish_uploads(_STORE_PATIENCE, interruptible=True)
            go_on = self._advice("To go on", max_steps=None)
            self.console.say(f"Saved at step {progress.step}, as --max_steps asks. {go_on}")
        self._hand_back(lambda: self._writer.best())
        self.folder = self.group.chiefs(lambda: str(self._writer.path), interruptible=False)
        return dict(result)

    def _finish_uploads(self, patience: float, interruptible: bool = False) -> None:
        self.group.on_chief(lambda: self._writer.finish_uploads(patience), interruptible)

    def _hand_back(self, read_best: Callable[[], Checkpoint]) -> None:
        if type(self.task).receive is not Task.receive:
            found = self.group.on_chief(read_best, interruptible=False)
            best = self.group.from_chief(found, Checkpoint.to_bytes, Checkpoint.from_bytes)
            assert best
            self.task.receive(best)

    @contextmanager
    def _advising(self, progress: Progress) -> Iterator[None]:
        """Adds the way forward to whatever ends the run early. Every worker says it, since rank 0 may be gone."""
        try:
            yield
        except Stopped as stop:
            try:
                self._finish_uploads(_HURRIED_PATIENCE)
            except TemporaryFailure as failure:
                raise type(failure)(f"Stopped at step {progress.step}. {failure} {self._advice('To resume')}") from None
            message = f"Stopped and saved at step {progress.step}. {self._advice('To resume')}"
            raise Stopped(stop.signal_number, message) from None
        except TemporaryFailure as failure:
            if self.writer and self.writer.uploader:  # Alone, since the others may be lost
                self.writer.uploader.wait(_HURRIED_PATIENCE)
            raise type(failure)(f"{failure} {self._advice('To resume')}") from None
        except Diverged as failure:
            can_go_back = isinstance(failure, verdict.NotFinite)  # It is rank 0's own error that counts.
            step = self.group.chiefs(lambda: self._writer.mark_failed(can_go_back), interruptible=False)
            with suppress(TemporaryFailure):
                self._finish_uploads(_HURRIED_PATIENCE)
            start = f"To try again from step {step}" if step else "To start again"
            if verdict.skips_too_much(progress, is_final=True):
                raise Diverged(f"{failure} {self._advice(f'{start} in float32', precision='float32')}") from None
            remedy = self._advice(f"{start} with a lower --learning_rate", learning_rate=self._lower_rate())
            raise Diverged(f"{failure} {remedy}") from None

    @contextmanager
    def _explaining_device_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError:
            raise UserError("The device ran out of memory. Start a new run with a lower --batch_size.") from None
        except tf.errors.OpError as error:
            if not (cache := self.task.settings.compile_cache):
                raise
            reason = error.message.splitlines()[0].rpartition("}} ")[2]
            raise UserError(f"TensorFlow failed with --compile_cache={cache}: {reason}. Leave that out.") from None

    def _lower_rate(self) -> float:
        settings = self.task.settings
        others = {name: getattr(settings, name) for name in settings.declared if name != "learning_rate"}
        return float(f"{min(settings.learning_rate / 4, type(settings)(**others).learning_rate):.2g}")

    def _advice(self, purpose: str, **changes: Any) -> str:
        folder = str(self.writer.path) if self.writer else self.folder  # It may have been renamed.
        return advice(purpose, self.request, self.launcher, save_path=folder, **changes)

    @property
    def _writer(self) -> RunWriter:
        assert self.writer, "Only rank 0 has one."
        return self.writer
