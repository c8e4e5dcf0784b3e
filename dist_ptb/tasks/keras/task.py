"""Training a Keras model, whose randomness and batch statistics are not ours to control.

So the batch is cut into a fixed number of groups, whatever the worker count. Each group is one call of the model,
seeded by the seed, the step and the group, and what it does to moving statistics is averaged over the groups.
"""

import functools
import hashlib
import inspect
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights
from dist_ptb.store.checkpoints import Arrays, Checkpoint
from dist_ptb.store.writer import as_json
from dist_ptb.tasks.base import Loss, Outcome, Shard, Sums, Task, added
from dist_ptb.tasks.keras.arrays import Examples
from dist_ptb.tasks.keras.problem import Problem
from dist_ptb.tasks.keras.settings import KerasSettings
from dist_ptb.tasks.keras.variables import assign_weights, named_weights, seed_states
from dist_ptb.tasks.team import Team


class _WatchedScope(keras.StatelessScope):
    """Notes where the model writes to a variable that it was not given, since the scope would drop that write."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.strays: list[str] = []

    def add_update(self, update: tuple[Any, Any]) -> None:
        if self.get_current_value(update[0]) is None:
            self.strays.append(tf.get_current_name_scope() or "the loss")
        super().add_update(update)


class KerasTask(Task):
    Settings = KerasSettings
    casts_weights = True
    unit = "examples"
    allowed_worsening = 0.25  # In a short run, moving statistics lag behind the weights.

    def setup(self) -> None:
        if not isinstance(self.data, Problem):
            raise UserError("A Keras model is trained and resumed from Python, with api.fit(model, data).")
        problem, settings = self.data, self.settings
        self.model, self.training, self.validation = problem.model, problem.training, problem.validation
        self.variables = named_weights(self.model)
        self.frozen = tuple(name for name, variable in self.variables.items() if not variable.trainable)
        layers = list(problem.layers())
        tables = {id(layer.embeddings) for layer in layers if isinstance(layer, keras.layers.Embedding)}
        self.tables = tuple(name for name, variable in self.variables.items() if id(variable) in tables)

        if problem.function:
            if not settings.steps_per_epoch:
                raise UserError("When the data is a function of the step, fit needs steps_per_epoch.")
            settings.default_to(batch_size=self.training.count)
        self.steps_per_epoch = settings.steps_per_epoch or -(-self.training.count // settings.batch_size)
        settings.row_groups = settings.row_groups or min(max(settings.batch_size // 32, 4), 8, settings.batch_size)
        if settings.row_groups > settings.batch_size:
            raise UserError(f"row_groups={settings.row_groups} is more than batch_size={settings.batch_size}.")
        self.row_groups = settings.row_groups
        self.jit_compile = self._wants_xla(layers)
        self._adopt_precision(layers)

        self.sources = tuple(map(Path, self.training.files()))
        self.model_description = f"{self.model.name} (Keras) in {self.row_groups} groups of rows"
        rows = "a function of the step" if problem.function else f"{self.training.count:,} rows"
        self.data_description = f"{rows}; validation {self.validation.count if self.validation else 0:,} rows"
        self._order = functools.lru_cache(2)(self._shuffled)

    def fingerprint(self) -> str:
        parts = [examples.fingerprint() for examples in (self.training, self.validation) if examples]
        return hashlib.sha256("".join(parts).encode()).hexdigest()

    def initial_weights(self) -> Arrays:
        return {name: np.asarray(variable.numpy()) for name, variable in self.variables.items()}

    def batch(self, step: int) -> Arrays:
        if self.data.function:
            return Examples(self.data.function(step), f"The batch of step {step}").take(slice(None))
        # A pass ends with a batch that is filled up from its start.
        size = self.settings.batch_size
        passes, index = divmod(step - 1, -(-self.training.count // size))
        return self.training.take(self._order(passes).take(range(index * size, (index + 1) * size), mode="wrap"))

    def loss(self, weights: Weights, shard: Shard) -> Loss:
        assert shard.noise
        states = seed_states(self.model)
        # A generator counts its draws in the second number, so those of each layer and group start far apart.
        key, first_row = (tf.cast(number, tf.int64) for number in shard.noise)
        seeds = [
            tf.cast(tf.stack([key, (first_row * len(states) + place) * 1024]), state.dtype)
            for place, state in enumerate(states)
        ]
        with self._scope(weights, list(zip(states, seeds, strict=True))) as scope:
            total, terms = self._summed_loss(self.training, shard.rows, training=True)
        if scope.strays:
            raise UserError(
                f"The worker count would change this model: {scope.strays[0]} draws from Keras's global generator, "
                "or changes a variable that is not the model's. Give it a `keras.random.SeedGenerator` of its own."
            )
        share = next(iter(shard.rows.values())).shape[0] / self.settings.batch_size
        changes = {}
        for name in self.frozen:
            if (moved := scope.get_current_value(self.variables[name])) is not weights[name]:
                changes[name] = share * (tf.cast(moved, tf.float32) - tf.cast(weights[name], tf.float32))
        return Loss(total, terms, changes=changes)

    def validation_batches(self) -> Iterator[Arrays]:
        return _batches(self.validation, self.settings.batch_size) if self.validation else iter(())

    def batch_sums(self, weights: Weights, rows: Weights) -> Sums:
        """Keras's metrics keep sums, which it too adds up across replicas."""
        with self._scope(weights, []) as scope:
            total, terms = self._summed_loss(self.validation or self.training, rows, training=False)
        metrics = {
            f"metric {place}": scope.get_current_value(x) for place, x in enumerate(self.model.metrics_variables)
        }
        return {"loss": total, "count": terms, **metrics}

    def measures(self, sums: Sums) -> dict[str, float]:
        values = [(x, sums[f"metric {place}"]) for place, x in enumerate(self.model.metrics_variables)]
        with keras.StatelessScope(values):
            results = self.model.get_metrics_result()
        return super().measures(sums) | {name: value for name, value in results.items() if name != "loss"}

    def test_together(self, best: Checkpoint, team: Team) -> Outcome:
        """With nothing held out, the metrics are reported on the training data."""
        if self.validation or self.data.function or len(self.model.metrics) < 2:
            return Outcome()
        weights = {name: tf.constant(array) for name, array in best.weights.items()}
        batches = itertools.islice(_batches(self.training, self.settings.batch_size), team.rank, None, team.size)
        shares = map(json.loads, team.gather(as_json(self.summed(weights, batches))))
        measures = self.measures(added(shares))
        return Outcome({f"train_{name}": value for name, value in measures.items()})

    def receive(self, best: Checkpoint) -> None:
        assign_weights(self.model, best)
        self.data.has_run_weights = True

    def constrain(self, name: str, weight: tf.Tensor) -> tf.Tensor:
        constraint = self.variables[name].constraint
        return constraint(weight) if constraint else weight

    def _scope(self, weights: Weights, others: list[tuple[Any, Any]]) -> _WatchedScope:
        """In it, the model reads and writes these values in place of its variables."""
        values = [(variable, weights[name]) for name, variable in self.variables.items()]
        values += [(variable, tf.zeros(variable.shape, variable.dtype)) for variable in self.model.metrics_variables]
        return _WatchedScope([*values, *others], collect_losses=True)

    def _summed_loss(self, examples: Examples, rows: Weights, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Keras gives a mean, which counts for as many terms as it was taken over."""
        x, y, sample_weight = examples.unflattened(rows)
        predictions = self.model(x, training=training)
        mean = self.model.compute_loss(
            x, y, predictions, sample_weight, **_if_taken(self.model.compute_loss, training=training)
        )
        if not training:
            self.model.compute_metrics(x, y, predictions, sample_weight)
        mask = getattr(keras.tree.flatten(predictions)[0], "_keras_mask", None)
        terms = (
            tf.cast(next(iter(rows.values())).shape[0], tf.float32)
            if mask is None
            else tf.reduce_sum(tf.cast(mask, tf.float32))
        )
        return tf.cast(mean, tf.float32) * terms, terms

    def _shuffled(self, epoch: int) -> np.ndarray:
        count = self.training.count
        return self.random(epoch).permutation(count) if self.settings.shuffle else np.arange(count)

    def _wants_xla(self, layers: list[Any]) -> bool | None:
        if self.settings.jit_compile != "auto":
            return bool(self.settings.jit_compile == "on")
        has_text = any(array.dtype == object for array in self.training.arrays.values())
        if has_text or not all(layer.supports_jit for layer in layers):
            return False
        # On a CPU, oneDNN's convolutions are several times as fast as XLA's.
        return None if any("Conv" in type(layer).__name__ for layer in layers) else True

    def _adopt_precision(self, layers: list[Any]) -> None:
        """The layers' own dtype policies decide it. Only float16 needs anything of the trainer: a loss scale."""
        types = {layer.compute_dtype for layer in layers}
        precision = next((name for name in ("float16", "bfloat16") if name in types), "float32")
        if "precision" in self.settings.given and self.settings.precision not in ("auto", precision):
            raise UserError(
                f"precision={self.settings.precision!r}, but the model computes in {precision}. "
                "Call keras.config.set_dtype_policy before building it, and leave precision out."
            )
        self.settings.precision = precision
        if others := {variable.dtype for variable in self.model.trainable_weights} - {"float32"}:
            raise UserError(f"The model has {min(others)} weights. Use a mixed dtype policy, which keeps float32 ones.")


def _batches(examples: Examples, size: int) -> Iterator[Arrays]:
    """Every row once, the last few in a shorter batch."""
    return (examples.take(slice(start, start + size)) for start in range(0, examples.count, size))


def _if_taken(function: Any, **arguments: Any) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in arguments.items() if takes_any or name in parameters}
