"""The recurrent layer, for any cell and device, with only the unavoidable products left in the time loop.

One product projects the whole window's input. The backward loop differentiates the cell's pointwise
arithmetic and collects the gradient of each product, and one product after it gives each weight's.
"""

from typing import Any

import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.cell import Cell, State
from dist_ptb.nn.compiled import Weights, compiled, dense, flat, unwatched, wide
from dist_ptb.nn.scan import UNROLLED_STEPS, scan


def recurrent(cell: Cell, weights: Weights, inputs: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
    """Runs over inputs [time, rows, width]. Returns outputs [time, rows, hidden] and the last state.

    No gradient flows back from the last state, which is what truncates backpropagation.
    """
    last_state: list[tf.Tensor] = []
    unrolled = UNROLLED_STEPS.get()

    @tf.custom_gradient
    def loop(*arguments: Any) -> Any:
        projected, bias, matrices, first = unwatched(arguments)
        outputs, last, record = _forward(cell, projected, bias, matrices, first, unrolled)
        last_state.extend(last)

        def gradient(upstream: tf.Tensor) -> Any:
            transposed = {name: tf.transpose(matrix) for name, matrix in matrices.items()}
            d_projected, d_bias, d_products, d_first = _backward(
                cell, projected, bias, transposed, record, tf.convert_to_tensor(upstream), unrolled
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
    # oneDNN has a faster kernel for a product with a bias, so where two products are summed, each takes half of it.
    bias = weights["bias"] / 2 if cell.additive else weights["bias"]

    def product(name: str, factor: tf.Tensor) -> tf.Tensor:
        found = tf.matmul(factor, weights[name])
        return tf.nn.bias_add(found, bias) if cell.additive and name == "recurrent" else found

    return tuple(cell.step(tf.nn.bias_add(tf.matmul(inputs, weights["input"]), bias), state, product))


@compiled
def _forward(cell: Cell, projected: tf.Tensor, bias: tf.Tensor, matrices: Weights, first: State, unrolled: int) -> Any:
    def step(state: State, given: tf.Tensor) -> Any:
        factors: Weights = {}
        products: Weights = {}

        def product(name: str, factor: tf.Tensor) -> tf.Tensor:
            if name in factors or name not in matrices:
                raise UserError(f"A cell multiplies by each of {', '.join(matrices)} once a step, not by {name} again.")
            factors[name] = tf.cast(factor, projected.dtype)
            found = tf.matmul(factors[name], matrices[name], output_type=tf.float32)
            products[name] = tf.cast(found, projected.dtype)
            return found

        new = cell.step(wide(given) + bias, state, product)
        _require_contract(cell, state, new, products)
        record = {"state": state, "factors": factors, "products": products}
        return tuple(new), (tf.cast(new[0], projected.dtype), record)

    last, (outputs, record) = scan(step, first, projected, unrolled)
    return outputs, last, record


@compiled
def _backward(
    cell: Cell,
    projected: tf.Tensor,
    bias: tf.Tensor,
    transposed: Weights,
    record: Any,
    upstream: tf.Tensor,
    unrolled: int,
) -> Any:
    def step(d_state: State, now: Any) -> Any:
        given, state, products, d_output = now
        d_products = {}

        def replay(name: str, factor: tf.Tensor) -> tf.Tensor:
            @tf.custom_gradient
            def recorded(_: tf.Tensor) -> Any:
                def gradient(d_product: tf.Tensor) -> tf.Tensor:
                    d_products[name] = tf.cast(d_product, projected.dtype)
                    return tf.matmul(d_products[name], transposed[name], output_type=tf.float32)

                return wide(products[name]), gradient

            return recorded(factor)

        inputs = wide(given) + bias, state
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            new = tuple(cell.step(*inputs, replay))
        d_new = (d_state[0] + wide(d_output), *d_state[1:])
        d_input, d_previous = tape.gradient(new, inputs, d_new, unconnected_gradients="zero")
        d_input = d_products.pop("recurrent") if cell.additive else tf.cast(d_input, projected.dtype)
        return d_previous, (d_input, d_products)

    zeros = tuple(tf.zeros_like(part[0]) for part in record["state"])
    window = projected, record["state"], record["products"], upstream
    d_first, (d_projected, d_products) = scan(step, zeros, window, unrolled, reverse=True)
    return d_projected, tf.reduce_sum(wide(flat(d_projected)), 0), d_products, d_first


def _require_contract(cell: Cell, state: State, new: Any, products: Weights) -> None:
    if unused := set(cell.matrices) - products.keys():
        raise UserError(f'The cell never calls product("{min(unused)}", ...). It must, once a step.')
    is_tuple = isinstance(new, tuple | list) and len(new) == cell.states
    if not (is_tuple and all(part.shape.is_compatible_with(state[0].shape) for part in new)):
        raise UserError(f"A cell with states={cell.states} returns a tuple of as many tensors, each [rows, hidden].")
