"""The softmax loss, with its gradient made in the same pass over the logits."""

from collections.abc import Callable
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
    all_slices: Callable[[tf.Tensor], tf.Tensor] | None = None,
) -> tf.Tensor:
    """The summed nats of targets [n], from features [n, width], table [words, width] and bias [words].

    `real` [n] is 0 at padding and 1 elsewhere. `smoothing` spreads that share of each target over all words.

    With `all_slices`, the table is one slice of the vocabulary, and that function turns this slice's [n]
    into [slices, n]. The nats, and the gradient of the features, are then this slice's term of the sum.
    """
    axis = 0 if table.shape[0] >= _MANY_WORDS else 1  # Of the words

    @tf.custom_gradient
    def loss(*arguments: tf.Tensor) -> Any:
        features, table, bias = unwatched(arguments)
        products = tf.matmul(*((features, table) if axis else (table, features)), transpose_b=True)
        if all_slices:
            odds, peak, log_total = _odds(products, bias, axis)
            log_total = tf.reduce_logsumexp(all_slices(log_total), 0)
            nats, errors, d_bias = _errors(products, bias, targets, real, smoothing, axis, odds, peak, log_total)
        else:
            nats, errors, d_bias = _whole_errors(products, bias, targets, real, smoothing, axis)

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

    def logits() -> tf.Tensor:
        return tf.nn.bias_add(tf.matmul(features, table, transpose_b=True), bias)

    # oneDNN's softmax is much faster than any log-softmax, but it cannot hold the smallest probabilities.
    chosen = tf.gather(tf.nn.softmax(logits()), targets, batch_dims=1)
    return tf.cond(
        tf.reduce_min(chosen) > 1e-30,
        lambda: tf.math.log(chosen),
        lambda: tf.gather(tf.nn.log_softmax(logits()), targets, batch_dims=1),
    )


def _logit(products: tf.Tensor, bias: tf.Tensor, words: tf.Tensor, axis: int) -> tf.Tensor:
    places = [tf.range(tf.size(words)), words]
    return wide(tf.gather_nd(products, tf.stack(places if axis else places[::-1], 1))) + tf.gather(bias, words)


@compiled
def _odds(products: tf.Tensor, bias: tf.Tensor, axis: int) -> Any:
    """exp(logits - peak), the peak [n], and the log of the summed exp(logits) [n]."""
    # A bound on the logits serves as well as their maximum, and spares writing them out.
    peak = wide(tf.reduce_max(products, axis)) + tf.reduce_max(bias)
    odds = tf.exp(wide(products) + tf.expand_dims(bias, 1 - axis) - tf.expand_dims(peak, axis))
    return odds, peak, tf.math.log(tf.reduce_sum(odds, axis)) + peak


@compiled
def _errors(
    products: tf.Tensor,
    bias: tf.Tensor,
    targets: tf.Tensor,
    real: tf.Tensor | None,
    smoothing: float,
    axis: int,
    odds: tf.Tensor,
    peak: tf.Tensor,
    log_total: tf.Tensor,
) -> Any:
    """The summed nats, their gradient for the products, and that for the bias."""
    words = bias.shape[0]
    inside = tf.clip_by_value(targets, 0, words - 1)
    chosen = _logit(products, bias, inside, axis)
    if smoothing:
        chosen += smoothing * (tf.reduce_mean(wide(products), axis) + tf.reduce_mean(bias) - chosen)
    nats = (log_total - chosen) * wide(inside == targets)
    floor = smoothing / words
    errors = odds * tf.expand_dims(tf.exp(peak - log_total), axis)
    errors -= tf.one_hot(targets, words, 1 - smoothing + floor, floor, axis)
    if real is not None:
        nats, errors = nats * real, errors * tf.expand_dims(real, axis)
    errors = tf.cast(errors, products.dtype)
    return tf.reduce_sum(nats), errors, tf.reduce_sum(wide(errors), 1 - axis)


@compiled
def _whole_errors(products: tf.Tensor, bias: tf.Tensor, targets: Any, real: Any, smoothing: float, axis: int) -> Any:
    """As one program, so that the errors can overwrite the odds."""
    return _errors(products, bias, targets, real, smoothing, axis, *_odds(products, bias, axis))
