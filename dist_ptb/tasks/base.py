"""All that the trainer knows of a task. The built-in tasks and users' own extend the same class."""

from __future__ import annotations  # tf.function reads annotations, and some here are only for type checkers.

import hashlib
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.settings import trainer
from dist_ptb.store.checkpoints import Arrays, Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.system.downloads import readable_path
from dist_ptb.system.object_store import Url
from dist_ptb.tasks.team import Team

if TYPE_CHECKING:  # Importing `api` must not start TensorFlow.
    from dist_ptb.nn.compiled import Weights
    from dist_ptb.nn.dropout import Noise

Sums = dict[str, Any]  # Numbers or arrays that add up over the workers. They include "loss" and "count".


@dataclass(frozen=True)
class Shard:
    """The part of a batch that one call of the loss works on.

    `rows` has the batch's arrays, cut down to these rows, and `state` is what they carried out of the step before.
    """

    rows: Weights
    state: Weights
    noise: Noise | None = None  # Only in training

    @property
    def training(self) -> bool:
        """True in a training step, and False in validation."""
        return self.noise is not None

    def dropout(self, inputs: Any, rate: float, name: str) -> Any:
        """Applies dropout to inputs [rows, ...], alike on any worker count. Each use needs its own `name`."""
        from dist_ptb.nn.dropout import drop_from_rows

        return drop_from_rows(inputs, rate, self.noise, name)


class Loss(NamedTuple):
    """What a task's `loss` returns for a shard.

    `total` is the loss summed, never averaged, over the shard, and `terms` is how many terms that sum has: its rows,
    say, or its words. `state` is what these rows take into their next step. `changes` are summed over the shards and
    added to the `frozen` weights of the same names.
    """

    total: Any
    terms: Any
    state: Mapping[str, Any] = {}
    changes: Mapping[str, Any] = {}


@dataclass
class Outcome:
    """What `test` returns: `measures` for result.json, a `summary` to print, and `files` for the run folder."""

    measures: dict[str, Any] = field(default_factory=dict)
    summary: str = ""
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass
class Trained:
    """What `load` gives for a task that has no model class of its own."""

    settings: trainer.Settings
    weights: Arrays


class Task:
    """A subclass sets `steps_per_epoch`, and writes `initial_weights`, `batch` and `loss`. The rest is optional."""

    Settings: ClassVar[type[trainer.Settings]] = trainer.Settings

    steps_per_epoch: int
    tables: tuple[str, ...] = ()  # Matrices that are read by row: kept in float32, and not moved by Muon
    frozen: tuple[str, ...] = ()  # Weights that no gradient moves
    row_groups = 0  # If set, the loss is called once for each of this many fixed groups of rows.
    jit_compile: bool | None = None  # Whether XLA compiles the loss whole. None: only on a GPU.
    casts_weights = False  # If not, matrices reach the loss in the run's precision.
    varying_length = False  # Whether the rows' second axis changes often, so that one trace should serve all

    # For the header and the log
    model_description = ""
    data_description = ""
    data_label = "data"
    unit = "terms"
    measure = "loss"  # On validation data
    training_measure = "loss"

    sources: tuple[Path | Url, ...] = ()  # The files read, besides --data_path. The run is no more readable than they.
    reused_files: ClassVar[tuple[str, ...]] = ()  # Those of `files` that `setup` needs again on a resume
    is_pretrained = False  # If so, the initial weights are validated too.
    allowed_worsening = 0.1  # A run whose validation loss ends higher than it began by this share has failed.

    def __init__(self, settings: Any, data: Any = None, stored_files: Mapping[str, bytes] | None = None) -> None:
        self.settings = settings
        self.data = data  # What Python's `train(data=...)` was given
        self.stored_files = stored_files  # Only when it goes on from a checkpoint
        self.facts: dict[str, Any] = {}  # Kept in config.json, for using the run later
        self.setup()

    def setup(self) -> None:
        """Reads the data. It may call `settings.default_to` with defaults that suit the data."""

    def initial_weights(self) -> Arrays:
        """Returns the starting weights, as a dictionary of NumPy arrays. Draw them from `self.random()`."""
        raise self._missing("initial_weights")

    def initial_state(self) -> Arrays:
        """Returns what one row carries from step to step, as it is at the start of each epoch."""
        return {}

    def batch(self, step: int) -> Arrays:
        """Returns a dictionary of arrays [batch_size, ...] that depends only on the step, which counts from 1."""
        raise self._missing("batch")

    def loss(self, weights: Weights, shard: Shard) -> Loss:
        """Returns the `Loss` of the shard's rows, in TensorFlow ops. No row may depend on another."""
        raise self._missing("loss")

    def validation_batches(self) -> Iterable[Arrays]:
        """Yields the validation data, in batches of any number of rows. Each starts from the initial state."""
        return ()

    def validate(self, weights: Weights, worker: int, workers: int) -> Sums:
        """The sums over one worker's share of the validation data."""
        return self.summed(weights, itertools.islice(self.validation_batches(), worker, None, workers))

    def summed(self, weights: Weights, batches: Iterable[Arrays]) -> Sums:
        return added(self._traced_sums(weights, as_arrays(batch)) for batch in batches)

    def batch_sums(self, weights: Weights, rows: Weights) -> Sums:
        """The sums over one validation batch."""
        size = next(iter(rows.values())).shape[0]
        loss = Loss(*self.loss(weights, Shard(rows, self.state_for(size))))
        return {"loss": loss.total, "count": loss.terms}

    def measures(self, sums: Sums) -> dict[str, float]:
        """Returns the measures to report for a validation, given the `loss` and `count` summed over all workers."""
        return {self.measure: self.measured(sums["loss"] / sums["count"])}

    def test(self, best: Checkpoint) -> Outcome:
        """Is called once, on rank 0, when training has ended. `best.weights` did best on validation."""
        return Outcome()

    def test_together(self, best: Checkpoint, team: Team) -> Outcome:
        """Replaces a slow `test`. It is called on every worker, and rank 0's outcome is the one that counts."""
        return self.test(best)

    def receive(self, best: Checkpoint) -> None:
        """Called on every worker just before `train` returns, if a task overrides it."""

    @classmethod
    def load(cls, run: Run, settings: Any, best: Checkpoint) -> Any:
        """Returns what `api.load` is to give. By default, that is an object with `settings` and `weights`."""
        return Trained(settings, best.weights)

    def files(self) -> dict[str, bytes]:
        """Returns the files that the run folder needs besides checkpoints, such as a vocabulary, by name."""
        return {}

    def fingerprint(self) -> str:
        """Returns a string that identifies the data. Workers, and a resumed run, must all find the same."""
        return digest(as_arrays(self.batch(1)).values())

    def constrain(self, name: str, weight: Any) -> Any:
        """Is given each weight after its update."""
        return weight

    def limit_shapes(self, most: int) -> None:
        """Asks for batches of at most this many shapes, since each is compiled anew."""

    def footprint(self, rows: int) -> tuple[int, int]:
        """The count of weights, and the bytes that a step on `rows` needs, known without making either."""
        return 0, 0

    @cached_property
    def data_path(self) -> Path:
        """--data_path on this machine. What is in an object store is copied here first."""
        return readable_path(self.settings.data_path)

    @property
    def total_steps(self) -> int:
        return max(1, round(self.settings.epochs * self.steps_per_epoch))

    def random(self, *purpose: int) -> np.random.Generator:
        """Returns a NumPy generator that depends only on the seed and on `purpose`, such as the step."""
        return np.random.default_rng([self.settings.seed, *purpose])

    def measured(self, loss: float) -> float:
        """A mean loss as `measure`."""
        return math.exp(min(loss, 700)) if self.measure == "perplexity" else loss

    def state_for(self, rows: int) -> Arrays:
        return {name: np.repeat(one[None], rows, 0) for name, one in as_arrays(self.initial_state()).items()}

    @cached_property
    def _traced_sums(self) -> Any:
        from dist_ptb.nn.compiled import graph

        return graph(self.batch_sums, jit_compile=self.jit_compile)

    def _missing(self, method: str) -> UserError:
        return UserError(f"{type(self).__name__} needs a method `{method}`.")


def added(parts: Iterable[Sums]) -> Sums:
    sums: Sums = {"loss": 0.0, "count": 0.0}
    for part in parts:
        for name, value in part.items():
            sums[name] = sums.get(name, 0.0) + np.asarray(value, np.float64)
    return sums


def as_arrays(values: Mapping[str, Any]) -> Arrays:
    """NumPy's default of float64 becomes float32, as the step's arithmetic is."""
    if not isinstance(values, Mapping):
        raise UserError(f"A task gives its weights, state and batches as dictionaries, not {type(values).__name__}.")
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return {name: array.astype(np.float32) if array.dtype == np.float64 else array for name, array in arrays.items()}


def digest(arrays: Iterable[np.ndarray]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(repr(array.shape).encode())
        hashed.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return hashed.hexdigest()
