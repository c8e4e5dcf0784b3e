"""Finds what in a user's loss would make the model depend on the worker count, or on a resume."""

import re
from typing import Any

from dist_ptb.errors import UserError

_FAULTS = {
    r"(?!Stateless)\w*(Random|TruncatedNormal|StandardNormal|StatefulUniform|Multinomial|Sampler|Rng)\w*": (
        "draws random numbers that do not follow from the seed and the step. In a task, use `shard.dropout`, or "
        "draw in `batch` from `self.random(step)`. In a Keras layer, use a `keras.random.SeedGenerator` of its own"
    ),
    r"Assign\w*VariableOp|Resource(Scatter|Apply|StridedSliceAssign)\w*": (
        "changes a variable that the trainer does not hold. In a task, return it as `state` or `changes`. "
        "In a Keras layer, make it a weight with `add_weight`, or a `keras.random.SeedGenerator` of its own"
    ),
}


def require_pure(function: Any) -> None:
    """`function` is a concrete one. The error names the op, and with it any layer that it is in."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    for op, name in {node.op: node.name for node in nodes}.items():
        for pattern, fault in _FAULTS.items():
            if re.fullmatch(pattern, op):
                raise UserError(f"The worker count would change this model: {name} {fault}.")
