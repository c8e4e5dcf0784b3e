"""Sampling text from the distribution that scoring reports."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from itertools import chain, takewhile
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights, compiled, graph
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.text.tokenizers import Tokenizer

_TOKENS_AT_ONCE = 32
_LONGEST_WORD = 12  # Subwords. In text without spaces, this many count as one word.


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None
    allow_unknown: bool = False


class Sampler:
    def __init__(self, scorer: Scorer, tokenizer: Tokenizer) -> None:
        self.scorer, self.tokenizer = scorer, tokenizer
        self._words = compiled(self._sample_words)
        self._next_logits = graph(scorer.network.next_logits)

    def text(self, prompt: str, words: int, sampling: Sampling) -> Iterator[str]:
        """Yields what follows the prompt, a little at a time."""
        temperature, top_k, top_p, seed, allow_unknown = astuple(sampling)
        if not (words >= 0 and 0 <= temperature < np.inf and top_k >= 0 and 0 < top_p <= 1 and (seed or 0) >= 0):
            raise UserError("--words, --temperature, --top_k and --seed must be 0 or more, and --top_p in (0, 1].")
        if temperature < 1e-6:
            temperature, top_k = 1.0, 1
        limits = np.float32(temperature), min(top_k, len(self.scorer.table)), float(top_p)
        bias = self.scorer.weights["softmax_bias"].numpy()
        bias[[] if allow_unknown else self.tokenizer.unprintable()] = -np.inf
        weights, random = self.scorer.weights | {"softmax_bias": tf.constant(bias)}, np.random.default_rng(seed)

        ids, completion, typed = self.tokenizer.encode(prompt).ids, [], 0
        if words and (endings := self.tokenizer.endings(prompt)):
            ids, typed = self._completed(endings, weights, random.random(dtype=np.float32), limits)
            completion = [ids[-1:]]
        groups = self._until(words, self._sampled(ids, weights, random, limits), is_in_word=bool(completion))
        pieces = self.tokenizer.decode_stream(chain(completion, groups), starts_line=prompt[-1:] in ("", "\n"))
        if completion:
            yield next(pieces).encode()[typed:].decode()
        yield from pieces

    def _completed(
        self, endings: list[tuple[np.ndarray, np.ndarray, int]], weights: Weights, draw: float, limits: tuple[Any, ...]
    ) -> tuple[np.ndarray, int]:
        """A prompt may stop inside a token. This draws one of all the ways to spell it out and finish that token.

        Returns the ids, and how many bytes of the last are in the prompt.
        """
        scorer, starts = self.scorer, [np.append(self.scorer.first, start) for start, _, _ in endings]
        shared = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*starts, strict=False)))) - 1
        common = scorer.running(starts[0][1 : shared + 1].astype(np.int32), scorer.start)[1] if shared else scorer.start
        log_probs, choices = [], []
        for start, (_, tokens, typed) in zip(starts, endings, strict=True):
            state, total = common, 0.0
            for place in range(shared, len(start)):
                logits, state = self._next_logits(weights, start[place : place + 1].astype(np.int32), state)
                following = tf.nn.log_softmax(logits)[0].numpy()
                total += following[start[place + 1]] if place + 1 < len(start) else 0
            # A prompt's own odd characters must not rule out every way of spelling it.
            log_probs.append(max(total, -1e4) + following[tokens].clip(-1e4))
            choices += [(start, token, typed) for token in tokens]
        temperature, top_k, top_p = limits
        logits = tf.constant(np.concatenate(log_probs) / temperature, tf.float32)
        start, token, typed = choices[int(_choose(logits, draw, min(top_k, len(choices)), top_p))]
        return np.append(start[1:], token).astype(np.int32), typed

    def _sampled(
        self, prompt: np.ndarray, weights: Weights, random: np.random.Generator, limits: tuple[Any, ...]
    ) -> Iterator[np.ndarray]:
        scorer = self.scorer
        state, word = scorer.start, np.array([scorer.first], np.int32)
        if len(prompt):
            state, word = scorer.running(prompt, state)[1], prompt[-1:]
        while True:
            ids, state = self._words(weights, word, state, random.random(_TOKENS_AT_ONCE, np.float32), *limits)
            word = ids.numpy()[-1]
            yield ids.numpy()[:, 0]

    def _until(self, words: int, groups: Iterator[np.ndarray], is_in_word: bool) -> Iterator[np.ndarray]:
        """Stops just before the token that would start one word too many."""
        starts_word, length = self.tokenizer.starts_word(), 1 if is_in_word else _LONGEST_WORD
        for ids in groups:
            for place, index in enumerate(ids):
                if starts_word[index] or length >= _LONGEST_WORD:
                    if not words:
                        yield ids[:place]
                        return
                    words, length = words - 1, 0
                length += 1
            yield ids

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
