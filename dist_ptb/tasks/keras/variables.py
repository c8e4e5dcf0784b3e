"""A Keras model's variables by name, the same in every process that builds the model."""

from typing import Any

from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Checkpoint


def named_weights(model: Any) -> dict[str, Any]:
    """Named by place, since Keras numbers its layers by how many the process has made."""
    return {f"{place:04}_{variable.name}": variable for place, variable in enumerate(model.weights)}


def seed_states(model: Any) -> list[Any]:
    others = {id(variable) for variable in [*model.weights, *model.metrics_variables]}
    states = {id(x): x for x in model.variables if id(x) not in others and x.name == "seed_generator_state"}
    return list(states.values())


def assign_weights(model: Any, checkpoint: Checkpoint) -> Any:
    variables = named_weights(model)
    if len(variables) != len(checkpoint.weights):
        hint = "" if model.built else " Build it first, with `keras.Input` or by calling it on a batch."
        raise UserError(f"The run has {len(checkpoint.weights)} weights, but this model has {len(variables)}.{hint}")
    checkpoint.require_weights({name: tuple(variable.shape) for name, variable in variables.items()})
    for name, array in checkpoint.weights.items():
        variables[name].assign(array)
    return model
