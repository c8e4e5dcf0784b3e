"""Update rules, as pure functions of one weight, its slots and its gradient."""

import os
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.nn.compiled import Weights, compiled, wide
from dist_ptb.nn.layers import Arrays

X = lambda n, d: float(os.environ.get(n, d))


@dataclass(frozen=True)
class Rule:
    """Plain SGD, which the other rules extend."""

    decay: float = 0.0

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return {}

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        """What to subtract at a rate of 1, and the slots that changed."""
        return gradient, {}

    def refresh(self, slots: Weights) -> Weights:
        """Slots that are costly to work out, and so are renewed only at the steps of `is_refresh_step`."""
        return {}


class Adam(Rule):
    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return {"mean": np.zeros(shape, np.float32), "square": np.zeros(shape, np.float32)}

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        b1, b2 = X("B1", 0.9), X("B2", 0.99)
        mean = b1 * slots["mean"] + (1 - b1) * gradient
        square = b2 * slots["square"] + (1 - b2) * tf.square(gradient)
        correction = tf.sqrt(1 - b2**step) / (1 - b1**step)
        return X("AR", 1) * correction * mean / (tf.sqrt(square) + X("EPS", 1e-8)), {"mean": mean, "square": square}


@dataclass(frozen=True)
class Muon(Rule):
    """Momentum, made nearly orthogonal (Jordan et al. 2024).

    Orthogonalising M is multiplying it by (M Mᵀ)^(-1/2). That factor changes slowly, so it is kept for
    several steps, and a step pays for one product in place of fifteen.
    """

    dtype: tf.DType = tf.float32

    def slots(self, shape: tuple[int, ...]) -> Arrays:
        return {
            "momentum": np.zeros(shape, np.float32),
            "whitener": np.eye(min(shape), dtype=np.float32),
            "gram": np.zeros((min(shape),) * 2, np.float32),
            "col": np.zeros(shape[1], np.float32),
        }

    def direction(self, gradient: tf.Tensor, slots: Weights, step: tf.Tensor) -> tuple[tf.Tensor, Weights]:
        mu = X("MU", 0.9)
        momentum = mu * slots["momentum"] + gradient
        ahead = tf.cast(gradient + mu * momentum if X("NES", 1) else momentum, self.dtype)
        whitener = tf.cast(slots["whitener"], self.dtype)
        rows, columns = gradient.shape
        direction = wide(tf.matmul(whitener, ahead) if rows <= columns else tf.matmul(ahead, whitener))
        new = {"momentum": momentum}
        if X("COL", 0):
            new["col"] = 0.95 * slots["col"] + 0.05 * tf.reduce_mean(tf.square(direction), 0)
            direction *= tf.math.rsqrt(new["col"] + 1e-20)
        # The length of an orthogonal matrix, however stale the whitener is
        length = X("MR", 1) * tf.math.rsqrt(tf.reduce_sum(tf.square(direction)) / min(rows, columns) + 1e-20)
        return direction * length, new

    def refresh(self, slots: Weights) -> Weights:
        momentum = slots["momentum"]
        is_wide = momentum.shape[0] <= momentum.shape[1]
        gram = tf.matmul(momentum, momentum, transpose_a=not is_wide, transpose_b=is_wide)
        gram = gram / (tf.linalg.trace(gram) + 1e-30) + X("GD", 0) * slots["gram"]
        return {"whitener": _inverse_root(gram), "gram": gram}


@compiled
def _inverse_root(gram: tf.Tensor) -> tf.Tensor:
    """Newton-Schulz iterations, carried out on the small Gram matrix. Its scale is arbitrary."""
    identity = tf.eye(gram.shape[0])
    gram /= tf.norm(gram) + 1e-30
    root = identity
    for _ in range(int(X("NS", 5))):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * tf.matmul(gram, gram)
        root = factor if root is identity else tf.matmul(root, factor)
        gram = tf.matmul(factor, tf.matmul(gram, factor))
    return root


def is_refresh_step(step: int) -> bool:
    every = int(X("RE", 10))
    return step < every or step % every == 0


def rule_for(config: Config, shape: tuple[int, ...], is_table: bool, dtype: tf.DType) -> Rule:
    if config.optimizer == "sgd":
        return Rule()
    if len(shape) == 1:
        return Adam()
    if is_table:
        return Adam(config.weight_decay * X("ED", 0.4))
    # Momentum is too small for float16's range.
    return Muon(config.weight_decay * 2, tf.bfloat16 if dtype == tf.bfloat16 else tf.float32)
