"""Takes training steps on every local replica, and holds their variables."""

import itertools
from typing import Any, NamedTuple

import tensorflow as tf

from dist_ptb.distributed.engine import Engine
from dist_ptb.nn.compiled import compiled, graph
from dist_ptb.nn.layers import Arrays
from dist_ptb.tasks.base import Task
from dist_ptb.training import placement
from dist_ptb.training.feeder import Chunk, Feeder
from dist_ptb.training.optimizers import is_refresh_step
from dist_ptb.training.program import Program
from dist_ptb.training.replica import Replica, assign, new_variable, on_devices, values
from dist_ptb.training.step import Report


class StepResult(NamedTuple):
    step: int
    loss: float  # For each term
    terms: float
    grad_norm: float
    learning_rate: float


class Stepper:
    def __init__(self, task: Task, engine: Engine, dtype: tf.DType, weights: Arrays) -> None:
        self.task, self.engine, self.dtype = task, engine, dtype
        self.parameters = sum(array.size for array in weights.values())
        self.is_compiling = False
        self.replicas = []
        steps = placement.local_steps(task, engine, dtype, {name: array.shape for name, array in weights.items()})
        for index, device, step in zip(engine.local_replicas, engine.devices.names, steps, strict=True):
            with tf.device(device):
                carried = tf.nest.map_structure(new_variable, step.start(weights))
            self.replicas.append(Replica(index, device, step, carried))
        self.feeder = Feeder(task, steps, engine.devices.names)
        self._programs: dict[Any, Program] = {}
        self._has_compiled: set[Any] = set()
        self.refresh = graph(self._refresh_all)

    def run(self, steps: range) -> list[StepResult]:
        """Takes these steps. Their reports are read only at the end, so a GPU never waits for the host."""
        pieces = []
        while steps:
            chunk = self.feeder.chunk_with(steps.start)
            piece = range(steps.start, min(steps.stop, chunk.steps.stop))
            refreshes = list(filter(is_refresh_step, piece)) if self.task.settings.optimizer == "muon" else []
            piece = piece[: piece.index(refreshes[0]) + 1] if refreshes else piece

            self.is_compiling = chunk.signature not in self._has_compiled
            reports = self.program(chunk)(chunk, piece)
            if refreshes:
                self.refresh()
            if self.is_compiling:
                reports.numpy()  # Waits for the other workers to have compiled too.
                self._has_compiled.add(chunk.signature)
                self.is_compiling = False
            pieces.append((piece, chunk.steps.start, chunk.rates, reports))
            steps = steps[len(piece) :]

        results = []
        for piece, first, rates, reports in pieces:
            rows = reports.numpy().tolist()
            for step in piece:
                loss, terms, grad_norm = Report(*rows[step - first])
                results.append(StepResult(step, loss / (terms or 1), terms, grad_norm, rates[step - first]))
        return results

    def program(self, chunk: Chunk) -> Program:
        """Traces the step for this chunk's shapes, unless that has been done."""
        varies = self.task.varying_length and not self.engine.devices.plan.compiles_whole
        key = None if varies else chunk.signature
        if key not in self._programs:
            self._programs[key] = Program(self.replicas, self.engine, chunk, varies)
        return self._programs[key]

    def _refresh_all(self) -> None:
        names = map("gram{}".format, itertools.count())

        def summed(gram: tf.Tensor) -> tf.Tensor:
            return tf.reshape(self.engine.sum([tf.reshape(gram, [-1])], next(names))[0], gram.shape)

        def refresh(replica: Replica) -> None:
            old = values(replica.carried)
            assign(replica.carried, old, replica.step.refreshed(old, summed))

        for replica in on_devices(self.replicas):
            (compiled(refresh) if replica.step.plan.compiles_whole else refresh)(replica)
