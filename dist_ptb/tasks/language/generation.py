"""Sampling text from the distribution that scoring reports."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights, compiled
from dist_ptb.tasks.language.scorer import Scorer

_WORDS_AT_ONCE = 32


class Sampler:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self._words = compiled(self._sample_words)

    def sample(
        self,
        prompt: np.ndarray,
        words: int,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[np.ndarray]:
        """Yields ids, a few at a time."""
        if not (words >= 0 and 0 <= temperature < np.inf and top_k >= 0 and 0 < top_p <= 1 and (seed or 0) >= 0):
            raise UserError("--words, --temperature, --top_k and --seed must be 0 or more, and --top_p in (0, 1].")
        scorer, random = self.scorer, np.random.default_rng(seed)
        state, word = scorer.start, np.array([scorer.end], np.int32)
        if len(prompt):
            state, word = scorer.running(prompt, state)[1], prompt[-1:]
        if temperature < 1e-6:
            temperature, top_k = 1.0, 1
        limits = min(top_k, len(scorer.table)), float(top_p)
        for done in range(0, words, _WORDS_AT_ONCE):
            draws = random.random(_WORDS_AT_ONCE, np.float32)
            ids, state = self._words(scorer.weights, word, state, draws, np.float32(temperature), *limits)
            word = ids.numpy()[-1]
            yield ids.numpy()[: words - done, 0]

    def _sample_words(
        self, weights: Weights, word: tf.Tensor, state: State, draws: Any, temperature: Any, top_k: int, top_p: float
    ) -> tuple[tf.Tensor, State]:
        def step(carry: tuple[tf.Tensor, State], draw: tf.Tensor) -> tuple[tf.Tensor, State]:
            logits, state = self.scorer.network.next_logits(weights, *carry)
            return _choose(logits[0] / temperature, draw, top_k, top_p)[None], state

        ids, states = tf.scan(step, draws, (word, state))
        return ids, tuple(part[-1] for part in states)


def _choose(logits: tf.Tensor, draw: tf.Tensor, top_k: int, top_p: float) -> tf.Tensor:
    """Inverts the cumulative distribution at `draw`, which costs less than noise for every word."""
    ids = tf.range(logits.shape[0])
    if top_k:
        logits, ids = tf.math.top_k(logits, top_k)
    odds = tf.exp(logits - tf.reduce_max(logits))
    if top_p < 1:
        odds = tf.where(odds >= _nucleus_floor(odds, top_p), odds, 0)
    cumulative = tf.cumsum(odds)
    passed = (cumulative > draw * cumulative[-1]) & (odds > 0)
    return tf.gather(ids, tf.argmax(tf.cast(passed, tf.int32), output_type=tf.int32))


def _nucleus_floor(odds: tf.Tensor, top_p: float) -> tf.Tensor:
    """The highest floor above which lies `top_p` of the mass. Bisecting is quicker than sorting."""
    needed = top_p * tf.reduce_sum(odds)

    def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = (low + high) // 2  # Positive floats are ordered as their bits are.
        is_enough = tf.reduce_sum(tf.where(odds >= tf.bitcast(middle, tf.float32), odds, 0)) >= needed
        return tf.where(is_enough, middle, low), tf.where(is_enough, high, middle)

    above_one = tf.bitcast(1.0, tf.int32) + 1
    low, _ = tf.while_loop(lambda low, high: high - low > 1, halve, (tf.constant(0), above_one))
    return tf.bitcast(low, tf.float32)
