"""The recurrent layer, for any cell, with only the unavoidable products left in the time loop.

One product projects the whole window's input. The backward loop differentiates the cell's pointwise
arithmetic and collects the gradient of each product, and one product after it gives each weight's.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from dist_ptb.nn.cells import Cell, State
from dist_ptb.nn.compiled import Weights, compiled, dense, flat, unwatched, wide


def recurrent(cell: Cell, weights: Weights, inputs: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
    """Runs over inputs [time, rows, width]. Returns outputs [time, rows, hidden] and the last state.

    No gradient flows back from the last state, which is what truncates backpropagation.
    """
    last_state: list[tf.Tensor] = []

    @tf.custom_gradient
    def loop(*arguments: Any) -> Any:
        projected, bias, matrices, first = unwatched(arguments)
        outputs, last, record = _forward(cell, projected, bias, matrices, first)
        last_state.extend(last)

        def gradient(upstream: tf.Tensor) -> Any:
            transposed = {name: tf.transpose(matrix) for name, matrix in matrices.items()}
            d_projected, d_bias, d_products, d_first = _backward(
                cell, projected, bias, transposed, record, tf.convert_to_tensor(upstream)
            )
            d_matrices = {
                name: tf.matmul(flat(factor), flat(d_products.get(name, d_projected)), transpose_a=True)
                for name, factor in record["factors"].items()
            }
            return tf.nest.flatten([d_projected, d_bias, d_matrices, d_first])

        return outputs, gradient

    matrices = {name: weights[name] for name in cell.matrices}
    outputs = loop(dense(inputs, weights["input"]), weights["bias"], matrices, tuple(state))
    return outputs, tuple(last_state)


def advance(cell: Cell, weights: Weights, inputs: tf.Tensor, state: State) -> State:
    """One step from inputs [rows, width], for decoding."""
    projected = tf.matmul(inputs, weights["input"]) + weights["bias"]
    return cell.step(projected, state, lambda name, factor: tf.matmul(factor, weights[name]))


@compiled
def _forward(cell: Cell, projected: tf.Tensor, bias: tf.Tensor, matrices: Weights, first: State) -> Any:
    def step(time: tf.Tensor, state: State) -> Any:
        factors, products = {}, {}

        def product(name: str, factor: tf.Tensor) -> tf.Tensor:
            factors[name] = tf.cast(factor, projected.dtype)
            found = tf.matmul(factors[name], matrices[name], output_type=tf.float32)
            products[name] = tf.cast(found, projected.dtype)
            return found

        new = cell.step(wide(projected[time]) + bias, state, product)
        record = {"state": state, "factors": factors, "products": products}
        return new, (tf.cast(new[0], projected.dtype), record)

    last, (outputs, record) = _scan(step, first, projected)
    return outputs, last, record


@compiled
def _backward(
    cell: Cell, projected: tf.Tensor, bias: tf.Tensor, transposed: Weights, record: Any, upstream: tf.Tensor
) -> Any:
    def step(time: tf.Tensor, d_state: State) -> Any:
        d_products = {}

        def replay(name: str, factor: tf.Tensor) -> tf.Tensor:
            @tf.custom_gradient
            def recorded(_: tf.Tensor) -> Any:
                def gradient(d_product: tf.Tensor) -> tf.Tensor:
                    d_products[name] = tf.cast(d_product, projected.dtype)
                    return tf.matmul(d_products[name], transposed[name], output_type=tf.float32)

                return wide(record["products"][name][time]), gradient

            return recorded(factor)

        inputs = wide(projected[time]) + bias, tuple(part[time] for part in record["state"])
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            new = cell.step(*inputs, replay)
        d_input, d_previous = tape.gradient(new, inputs, (d_state[0] + wide(upstream[time]), *d_state[1:]))
        d_input = d_products.pop("recurrent") if cell.additive else tf.cast(d_input, projected.dtype)
        return d_previous, (d_input, d_products)

    zeros = tuple(tf.zeros_like(part[0]) for part in record["state"])
    d_first, (d_projected, d_products) = _scan(step, zeros, projected, reverse=True)
    return d_projected, tf.reduce_sum(wide(flat(d_projected)), 0), d_products, d_first


def _scan(step: Callable[..., Any], carry: Any, window: tf.Tensor, reverse: bool = False) -> Any:
    """Calls `step(time, carry)` along `window`, and stacks the second part of what it returns."""
    length = tf.shape(window)[0] if window.shape[0] is None else window.shape[0]
    traced = tf.function(step, autograph=False).get_concrete_function(tf.constant(0), carry)
    example = traced.structured_outputs[1]
    stacks = [tf.TensorArray(t.dtype, length, element_shape=t.shape) for t in tf.nest.flatten(example)]

    def body(index: tf.Tensor, carry: Any, stacks: list[tf.TensorArray]) -> Any:
        time = length - 1 - index if reverse else index
        carry, found = traced(time, carry)
        return index + 1, carry, [s.write(time, t) for s, t in zip(stacks, tf.nest.flatten(found), strict=True)]

    _, carry, stacks = tf.while_loop(lambda index, *_: index < length, body, (0, carry, stacks))
    return carry, tf.nest.pack_sequence_as(example, [stack.stack() for stack in stacks])
