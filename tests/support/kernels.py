"""What a GPU would refuse in a traced function, found from TensorFlow's registry of kernels on any machine."""

import functools

import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

# Checked only as a collective starts, so the registry does not show it. These are the types that NCCL is given.
COLLECTIVE_TYPES = {tf.float16, tf.float32, tf.float64, tf.int64}
_STRUCTURE = {
    "Placeholder",
    "PartitionedCall",
    "StatefulPartitionedCall",
    "While",
    "StatelessWhile",
    "If",
    "StatelessIf",
}


def nodes(function):
    """Each op that would run, and whether XLA compiles it."""
    graph = function.graph.as_graph_def()
    library = {inner.signature.name: inner for inner in graph.library.function}

    def is_compiled(holder):
        return "_XlaMustCompile" in holder.attr and holder.attr["_XlaMustCompile"].b

    seen, waiting = set(), [(graph.node, is_compiled(function.function_def))]
    while waiting:
        body, compiled = waiting.pop()
        for node in body:
            yield node, compiled
            for name in {value.func.name for value in node.attr.values()} & library.keys():
                inner = name, compiled or is_compiled(node) or is_compiled(library[name])
                if inner not in seen:
                    seen.add(inner)
                    waiting.append((library[name].node_def, inner[1]))


def refusals(functions):
    found = set()
    for function in functions:
        for node, compiled in nodes(function):
            types = {name: value.type for name, value in node.attr.items() if value.WhichOneof("value") == "type"}
            named = ", ".join(tf.as_dtype(number).name for _, number in sorted(types.items()))
            if node.op.startswith("CollectiveReduce") and tf.as_dtype(types["T"]) not in COLLECTIVE_TYPES:
                found.add(f"a collective of {named}")
            if node.op not in _STRUCTURE and not _has_kernel(node.op, types, compiled):
                found.add(f"{node.op} of {named}{' in XLA' if compiled else ''}")
    return found


def _has_kernel(op, types, compiled):
    _register_xla_kernels()
    devices = {"XLA_GPU_JIT"} if compiled else {"GPU", "DEFAULT"}
    return any(
        kernel.device_type in devices
        and all(
            rule.name not in types or types[rule.name] in rule.allowed_values.list.type for rule in kernel.constraint
        )
        for kernel in get_registered_kernels_for_op(op).kernel
    )


@functools.cache
def _register_xla_kernels():
    """They are registered by the first compilation."""
    tf.function(tf.square, jit_compile=True)(tf.ones(1))
