"""The softmax loss, with its gradient made in the same pass over the logits."""

from typing import Any

import tensorflow as tf

from dist_ptb.nn.compiled import compiled, unwatched, wide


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

    @tf.custom_gradient
    def loss(*arguments: tf.Tensor) -> Any:
        features, table, bias = unwatched(arguments)
        products = tf.matmul(features, table, transpose_b=True)
        nats, errors, d_bias = _nats_and_errors(products, bias, targets, real, smoothing)

        def gradient(upstream: tf.Tensor) -> Any:
            # The scale goes on the small factors, which spares a pass over the logits.
            scale = tf.cast(upstream, features.dtype)
            d_table = tf.matmul(errors, features * scale, transpose_a=True)
            return tf.matmul(errors, table) * scale, d_table, d_bias * upstream

        return nats, gradient

    return loss(features, table, bias)


@compiled
def log_probability(features: tf.Tensor, table: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Of each target, where no gradient is wanted."""
    return -_normalise(tf.matmul(features, table, transpose_b=True), bias, targets)[0]


def _normalise(
    products: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor, smoothing: float = 0.0
) -> tuple[tf.Tensor, tf.Tensor]:
    logits = wide(products) + bias
    peak = tf.reduce_max(logits, 1, keepdims=True)
    odds = tf.exp(logits - peak)
    total = tf.reduce_sum(odds, 1, keepdims=True)
    chosen = wide(tf.gather(products, targets, batch_dims=1)) + tf.gather(bias, targets)
    if smoothing:
        chosen += smoothing * (tf.reduce_mean(logits, 1) - chosen)
    return (tf.math.log(total) + peak)[:, 0] - chosen, odds * (1 / total)


@compiled
def _nats_and_errors(
    products: tf.Tensor, bias: tf.Tensor, targets: tf.Tensor, real: tf.Tensor | None, smoothing: float
) -> Any:
    nats, probabilities = _normalise(products, bias, targets, smoothing)
    floor = smoothing / bias.shape[0]
    errors = probabilities - tf.one_hot(targets, bias.shape[0], 1 - smoothing + floor, floor)
    if real is not None:
        nats, errors = nats * real, errors * real[:, None]
    return tf.reduce_sum(nats), tf.cast(errors, products.dtype), tf.reduce_sum(errors, 0)
