"""All that the trainer knows of a task."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.nn.cells import State
from dist_ptb.nn.compiled import Weights
from dist_ptb.nn.dropout import Noise
from dist_ptb.nn.layers import Arrays
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.tasks.peers import Peers


class Batch(NamedTuple):
    """One step's data, the same on every worker."""

    rows: Arrays  # Each [batch_size, ...], to be shared out among the replicas
    terms: float  # In the loss, over the global batch: words, for text
    # For a weight named here the step sees, exchanges and updates only these distinct rows of it.
    touched: Arrays


class Lane(NamedTuple):
    """The part of a step that one call of the loss works on."""

    rows: Weights  # Some of the batch's
    touched: Weights
    state: State
    noise: Noise | None
    all_rows: Weights
    peers: Peers | None  # If the sliceable weights are sliced


@dataclass
class Outcome:
    measures: dict[str, Any]  # For result.json
    summary: str
    files: dict[str, bytes] = field(default_factory=dict)


class Task(ABC):
    config: Config  # With the defaults that depend on the data filled in
    description: str
    fingerprint: str  # Of the data
    steps_per_epoch: int
    facts: dict[str, Any]  # Kept in config.json, for using the run later

    tables: tuple[str, ...] = ()  # Matrices that are read by row: kept in float32, and moved by RMSProp
    sliceable: tuple[str, ...] = ()  # Weights without slots, of which each worker may hold only some rows
    state_parts = 0  # The [batch_size, hidden] tensors carried from one step to the next
    varying_length = False  # Whether the second axis of a batch's rows changes between steps
    unit = "words"
    measure = "perplexity"  # On validation data
    training_measure = "perplexity"

    @property
    def total_steps(self) -> int:
        return max(1, round(self.config.epochs * self.steps_per_epoch))

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.config.seed, *purpose])

    def measured(self, loss: float) -> float:
        """A mean loss as `measure`."""
        return math.exp(min(loss, 700))

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """What the run folder needs besides checkpoints, such as the vocabulary."""

    @abstractmethod
    def initial_weights(self) -> Arrays: ...

    @abstractmethod
    def batch(self, step: int) -> Batch:
        """A function of the step alone, which counts from 1 to `total_steps`."""

    @abstractmethod
    def loss(self, weights: Weights, lane: Lane) -> tuple[tf.Tensor, State]:
        """The summed loss of some rows, and their next state. Matrices come in the run's precision."""

    @abstractmethod
    def validate(self, weights: Weights, worker: int, workers: int) -> tuple[float, float]:
        """The summed loss and the count, over one worker's share of the validation data."""

    @abstractmethod
    def finish(self, best: Checkpoint) -> Outcome:
        """Tests the best checkpoint."""
