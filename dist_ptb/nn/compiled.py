"""Where XLA is used.

On a CPU, XLA wins on pointwise work and on the time loop, and TensorFlow's own kernels win on large
products. So layers compile the former and leave the latter in the graph. On a GPU the step compiles
the whole, and these inner functions are inlined.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

Weights = dict[str, tf.Tensor]


def graph(function: Callable[..., Any], **options: Any) -> Any:
    return tf.function(function, autograph=False, **options)


def compiled(function: Callable[..., Any]) -> Any:
    return graph(function, jit_compile=True)


def unwatched(structure: Any) -> Any:
    """Hides tensors from the tape, which would otherwise build a gradient for a compiled call."""
    return tf.nest.map_structure(tf.stop_gradient, structure)


def fused(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Compiles a cheap function of tensors, and its gradient, which recomputes and so stores nothing.

    Keyword arguments are constants.
    """
    forward = compiled(function)

    @compiled
    def backward(upstream: tf.Tensor, *inputs: tf.Tensor, **constants: Any) -> list[tf.Tensor]:
        floats = [tensor for tensor in inputs if tensor.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            output = function(*inputs, **constants)
        gradients = tape.gradient(output, floats, upstream, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    @functools.wraps(function)
    def call(*arguments: tf.Tensor, **constants: Any) -> tf.Tensor:
        @tf.custom_gradient
        def operation(*inputs: tf.Tensor) -> Any:
            def gradient(upstream: tf.Tensor) -> list[tf.Tensor | None]:
                found = iter(backward(tf.convert_to_tensor(upstream), *inputs, **constants))
                return [next(found) if tensor.dtype.is_floating else None for tensor in inputs]

            return forward(*unwatched(inputs), **constants), gradient

        return operation(*arguments)

    return call


def wide(tensor: tf.Tensor) -> tf.Tensor:
    """Only products are taken in 16 bits. Everything else is done in float32."""
    return tf.cast(tensor, tf.float32)


def flat(tensor: tf.Tensor) -> tf.Tensor:
    """[..., width] to [n, width]."""
    return tf.reshape(tensor, [-1, tensor.shape[-1]])


def dense(inputs: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    """[..., n] times [n, m], as one product."""
    leading = [tf.shape(inputs)[axis] if n is None else n for axis, n in enumerate(inputs.shape[:-1])]
    return tf.reshape(tf.matmul(flat(inputs), matrix), [*leading, matrix.shape[1]])
