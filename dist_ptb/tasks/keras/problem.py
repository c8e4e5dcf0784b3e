"""What `api.fit` was given: a built and compiled model that can keep the promise, and its data."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.tasks.keras.arrays import Examples


class Problem:
    """Made on the caller's thread, since Keras keeps its dtype policy and its layers' names for each thread."""

    def __init__(
        self, model: Any, data: Any, validation_data: Any, sample_weight: Any, objective: dict[str, Any]
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            raise UserError(f"Keras is on its {keras.backend.backend()} backend. Set KERAS_BACKEND=tensorflow.")
        if not isinstance(model, keras.Model):
            raise UserError(f"fit takes a Keras 3 model, not a {type(model).__name__}.")
        self.model, self.has_run_weights = model, False
        self.function = data if callable(data) else None
        self.training = Examples(data(1) if self.function else data, "data", sample_weight)
        if isinstance(validation_data, list):  # As Keras reads it
            validation_data = tuple(validation_data)
        self.validation = None if validation_data is None else Examples(validation_data, "validation_data")
        self._compile(objective)
        self._build()
        self._refuse_what_depends_on_the_workers()

    def layers(self) -> Iterator[Any]:
        """At any depth."""
        return iter(self.model._flatten_layers())

    def _compile(self, objective: dict[str, Any]) -> None:
        model = self.model
        if model.compiled and all(value is None for value in objective.values()):
            return
        if objective["loss"] is None:  # Keras keeps the earlier metrics itself.
            objective = objective | {"loss": model.loss if model.compiled and objective.get("loss_weights") else None}
        model.compile(optimizer=getattr(model, "optimizer", None), **objective)

    def _build(self) -> None:
        """Makes the weights, and the variables of the losses and the metrics, none of which a step may do."""
        x, y, weights = self.training.unflattened(tf.nest.map_structure(tf.constant, self.training.take(slice(2))))
        try:
            predictions = self.model(x)
            self.model.compute_loss(x, y, predictions, weights)
        except ValueError as error:
            if "No loss to compute" in str(error):
                raise UserError("fit needs a loss: pass loss=..., or compile the model with one.") from None
            raise
        self.model.compute_metrics(x, y, predictions, weights)
        self.model.reset_metrics()
        if not self.model.trainable_weights:
            raise UserError("The model has no trainable weights.")

    def _refuse_what_depends_on_the_workers(self) -> None:
        model = self.model
        if type(model).train_step is not keras.Model.train_step:
            raise UserError(
                f"{type(model).__name__} has its own train_step, which fit would not call. "
                "Move its loss into compute_loss, or write an api.Task."
            )
        for layer in self.layers():
            if getattr(layer, "stateful", False):
                raise UserError(
                    f"The layer {layer.name} is stateful, so its state belongs to one process's rows. "
                    "Turn that off, or carry the state in an api.Task."
                )
        for loss in keras.tree.flatten(getattr(model, "loss", None)):
            if getattr(loss, "reduction", "mean") not in ("mean", "sum_over_batch_size"):
                raise UserError(
                    f"The loss {loss.name} has reduction={loss.reduction!r}, which does not average over groups of "
                    "rows. Use the default reduction."
                )
