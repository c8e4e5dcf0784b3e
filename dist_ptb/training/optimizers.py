"""Update rules, as pure functions of one weight's gradient and slots."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights, compiled
from dist_ptb.nn.layers import Arrays
from dist_ptb.settings.trainer import Settings

REFRESH_EVERY = 20
Summed = Callable[[tf.Tensor], tf.Tensor]  # Over the workers that each hold some columns of a slot


@dataclass(frozen=True)
class Rule:
    """Plain SGD, which the other rules extend."""

    decay: float = 0.0

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return {}

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        """What to subtract at a rate of 1, and the slots that changed."""
        return gradient, {}

    def shrinkage(self, slots: Weights, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        """What weight decay multiplies the weight by."""
        return 1 - rate * self.decay


class RmsProp(Rule):
    """Adam without momentum, which would hold back a rare word's update until the word came again."""

    MEMORY = 0.995

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return {"square": np.zeros(shape, np.float32)}

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        square = self.MEMORY * slots["square"] + (1 - self.MEMORY) * self._squared(gradient)
        return tf.sqrt(1 - self.MEMORY**step) * gradient / (tf.sqrt(square) + 3e-6), {"square": square}

    def _squared(self, gradient: tf.Tensor) -> tf.Tensor:
        return tf.square(gradient)


class RowRmsProp(RmsProp):
    """Keeps one average for each row, which halves the memory that a table takes."""

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return super().slots((shape[0], 1))

    def _squared(self, gradient: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(gradient), 1, keepdims=True)


class CatchingUpRmsProp(RmsProp):
    """A row that is touched also decays for the steps that have passed it by, at today's rate."""

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return super().slots(shape) | {"last_step": np.zeros((shape[0], 1), np.float32)}

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        direction, new = super().direction(gradient, slots, step)
        return direction, new | {"last_step": tf.zeros_like(slots["last_step"]) + step}

    def shrinkage(self, slots: Weights, step: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        return tf.exp(rate * self.decay * (slots["last_step"] - step))


class AdamW(Rule):
    """Adam, with the decay kept out of its averages (Loshchilov and Hutter 2019)."""

    MOMENTUM, MEMORY, EPSILON = 0.9, 0.999, 1e-8

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return {"momentum": np.zeros(shape, np.float32), "square": np.zeros(shape, np.float32)}

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        momentum = self.MOMENTUM * slots["momentum"] + (1 - self.MOMENTUM) * gradient
        square = self.MEMORY * slots["square"] + (1 - self.MEMORY) * tf.square(gradient)
        # Both averages start at zero, which these two factors make up for.
        root = tf.sqrt(1 - self.MEMORY**step)
        direction = root / (1 - self.MOMENTUM**step) * momentum / (tf.sqrt(square) + self.EPSILON * root)
        return direction, {"momentum": momentum, "square": square}


@dataclass(frozen=True)
class Muon(Rule):
    """Momentum, made nearly orthogonal (Jordan et al. 2024), then evened out among the output units.

    Orthogonalising M is multiplying it by (M Mᵀ)^(-1/2). That whitener changes slowly, so it is averaged
    and kept for several steps, and a step pays for one product in place of fifteen.
    A convolution's kernel counts as a matrix whose columns are its last axis.
    """

    dtype: tf.DType = tf.float32
    MOMENTUM = 0.95
    GRAM_MEMORY = 0.8
    RATE = 2.5  # Relative to RmsProp's
    COLUMN_SLOTS = ("momentum", "unit_square")  # Their last axis is the matrix's.

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        shape = math.prod(shape[:-1]), shape[-1]
        return {
            "momentum": np.zeros(shape, np.float32),
            "unit_square": np.zeros(shape[1], np.float32),
            "gram": np.zeros((min(shape), min(shape)), np.float32),
            "whitener": np.eye(min(shape), dtype=np.float32),
        }

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        direction, squared_length, new = self.whitened(tf.reshape(gradient, slots["momentum"].shape), slots)
        return tf.reshape(self.sized(direction, squared_length), gradient.shape), new

    def whitened(self, gradient: tf.Tensor, slots: Weights) -> tuple[tf.Tensor, tf.Tensor, Weights]:
        """The direction, its squared length and the new slots. Each column of a wide matrix needs no other."""
        momentum = self.MOMENTUM * slots["momentum"] + gradient
        ahead = tf.cast(gradient + self.MOMENTUM * momentum, self.dtype)
        whitener = tf.cast(slots["whitener"], self.dtype)
        direction = tf.matmul(*((whitener, ahead) if _is_wide(slots) else (ahead, whitener)), output_type=tf.float32)

        square = tf.reduce_mean(tf.square(direction), 0)
        unit_square = self.MOMENTUM * slots["unit_square"] + (1 - self.MOMENTUM) * square
        evening = tf.math.rsqrt(unit_square + 1e-20)
        squared_length = gradient.shape[0] * tf.reduce_sum(square * tf.square(evening))
        return direction * evening, squared_length, {"momentum": momentum, "unit_square": unit_square}

    def sized(self, direction: tf.Tensor, squared_length: tf.Tensor) -> tf.Tensor:
        """Gives it the length of an orthogonal matrix, however stale the whitener is."""
        return direction * (self.RATE * tf.math.rsqrt(squared_length / min(direction.shape) + 1e-20))

    def refresh(self, slots: Weights, summed: Summed = tf.identity) -> Weights:
        """The slots that are costly to work out, and so are renewed only at the steps of `is_refresh_step`."""
        momentum, is_wide = slots["momentum"], _is_wide(slots)
        gram = summed(tf.matmul(momentum, momentum, transpose_a=not is_wide, transpose_b=is_wide))
        trace = tf.reduce_sum(gram * tf.eye(gram.shape[0]))
        gram = gram / (trace + 1e-30) + self.GRAM_MEMORY * slots["gram"]
        return {"gram": gram, "whitener": _inverse_root(gram)}


def _is_wide(slots: Weights) -> bool:
    """Of the whole matrix, of which these slots may hold only some columns."""
    return bool(slots["whitener"].shape[0] == slots["momentum"].shape[0])


@compiled
def _inverse_root(gram: tf.Tensor) -> tf.Tensor:
    """Muon's Newton-Schulz iterations, carried out on the small Gram matrix. Its scale is arbitrary."""
    root = identity = tf.eye(gram.shape[0])
    gram /= tf.norm(gram) + 1e-30
    for _ in range(4):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * tf.matmul(gram, gram)
        root = factor if root is identity else tf.matmul(root, factor)
        gram = tf.matmul(factor, tf.matmul(gram, factor))
    return root


def is_refresh_step(step: int) -> bool:
    """Gradients change quickly at first."""
    return step in (1, 2, 3, 4, 6, 9, 14, 30) or step % REFRESH_EVERY == 0


def rule_for(
    settings: Settings,
    shape: tuple[int, ...],
    is_table: bool,
    dtype: tf.DType,
    is_large: bool = False,
    catches_up: bool = False,
) -> Rule:
    if settings.optimizer == "sgd":
        return Rule()
    if settings.optimizer == "adamw":
        return AdamW(settings.weight_decay if len(shape) > 1 else 0.0)
    if len(shape) < 2:
        return RmsProp()
    if is_table:
        rule = RowRmsProp if is_large else CatchingUpRmsProp if catches_up else RmsProp
        return rule(settings.weight_decay / 2)
    # Momentum is too small for float16's range.
    return Muon(settings.weight_decay, tf.bfloat16 if dtype == tf.bfloat16 else tf.float32)
