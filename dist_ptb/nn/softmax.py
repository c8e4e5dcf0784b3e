"""The softmax loss, with its gradient made in the same pass over the logits."""

from typing import Any

import tensorflow as tf

from dist_ptb.nn.compiled import compiled, graph, unwatched, wide

# From this many words on, logits are laid out [words, n], so that no product transposes the table.
_MANY_WORDS = 4096


def softmax_loss(
    features: tf.Tensor,
    table: tf.Tensor,
    bias: tf.Tensor,
    targets: tf.Tensor,
    real: tf.Tensor | None = None,
    smoothing: float = 0.0,
) -> tf.Tensor:
    """The summed nats of targets [n], from features [n, width], table [words, width] and bias [words].

    `real` [n] is 0 at padding and 1 elsewhere. `smoothing` spreads that share of each target over all words.
    """
    axis = 0 if table.shape[0] >= _MANY_WORDS else 1  # Of the words

    @tf.custom_gradient
    def loss(*arguments: tf.Tensor) -> Any:
        features, table, bias = unwatched(arguments)
        products = tf.matmul(*((features, table) if axis else (table, features)), transpose_b=True)
        nats, errors, d_bias = _nats_and_errors(products, bias, targets, real, smoothing, axis)

        def gradient(upstream: tf.Tensor) -> Any:
            # The scale goes on the small factors, which spares a pass over the logits.
            scale = tf.cast(upstream, features.dtype)
            d_table = tf.matmul(errors, features * scale, transpose_a=axis == 1)
            return tf.matmul(errors, table, transpose_a=axis == 0) * scale, d_table, d_bias * upstream

        return nats, gradient

    return loss(features, table, bias)


@graph
def log_probability(features: tf.Tensor, table: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Of each target, where no gradient is wanted."""
    return -_nats(tf.matmul(table, features, transpose_b=True), bias, targets)


@compiled
def _nats(products: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    return _normalise(products, bias, targets, 0.0, 0)[0]


def _normalise(products: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor, smoothing: float, axis: int) -> Any:
    logits = wide(products) + tf.expand_dims(bias, 1 - axis)
    peak = tf.reduce_max(logits, axis, keepdims=True)
    odds = tf.exp(logits - peak)
    total = tf.reduce_sum(odds, axis, keepdims=True)
    places = [tf.range(tf.size(targets)), targets]
    chosen = wide(tf.gather_nd(products, tf.stack(places if axis else places[::-1], 1))) + tf.gather(bias, targets)
    if smoothing:
        chosen += smoothing * (tf.reduce_mean(logits, axis) - chosen)
    return tf.squeeze(tf.math.log(total) + peak, axis) - chosen, odds * (1 / total)


@compiled
def _nats_and_errors(
    products: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor, real: tf.Tensor | None, smoothing: float, axis: int
) -> Any:
    nats, probabilities = _normalise(products, bias, targets, smoothing, axis)
    floor = smoothing / bias.shape[0]
    errors = probabilities - tf.one_hot(targets, bias.shape[0], 1 - smoothing + floor, floor, axis)
    if real is not None:
        nats, errors = nats * real, errors * tf.expand_dims(real, axis)
    return tf.reduce_sum(nats), tf.cast(errors, products.dtype), tf.reduce_sum(errors, 1 - axis)
