"""The SavedModel of an export. It has plain TensorFlow ops only, so that any runtime can load it."""

from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights, dense, graph
from dist_ptb.tasks.language.graph_tokenizer import GraphTokenizer, id_table
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.text.tokenizers import Tokenizer

NEXT_WORDS = 10


class Served(tf.Module):
    def __init__(self, scorer: Scorer, tokenizer: Tokenizer) -> None:
        super().__init__()
        vocabulary = tokenizer.vocabulary
        self.weights = {name: tf.Variable(weight) for name, weight in scorer.weights.items()}
        self.ids = id_table(vocabulary.ids, vocabulary.unknown)
        self.encoder = GraphTokenizer(tokenizer)
        self._network, self._first, self._start = scorer.network, scorer.first, tf.stack(scorer.start, 1).numpy()
        self._has_lines = scorer.first == vocabulary.end
        self._spellings = np.array(tokenizer.shown_tokens(), object)
        self._is_printable = np.isin(range(len(vocabulary)), tokenizer.unprintable(), invert=True)

        words = tf.TensorSpec([None, None], tf.string, "words")
        state = tf.TensorSpec([None, *self._start.shape[1:]], name="state")
        text = tf.TensorSpec([None], tf.string, "text")
        self.predict = graph(self._predict, input_signature=[words, state])
        self.start = graph(self._start_state, input_signature=[tf.TensorSpec([], tf.int32, "rows")])
        self.score = graph(self._score, input_signature=[text])
        self.next_words = graph(self._next_words, input_signature=[text])

    def by_signature(self) -> dict[str, Any]:
        return {
            "serving_default": self.predict,
            "start": self.start,
            "score": self.score,
            "next_words": self.next_words,
        }

    def _start_state(self, rows: tf.Tensor) -> dict[str, Any]:
        """[rows, parts, hidden]"""
        return {"state": tf.repeat(self._start, rows, 0)}

    def _predict(self, words: tf.Tensor, state: tf.Tensor) -> dict[str, Any]:
        """From words [rows, time] to log_probs [rows, time, vocabulary] of the word after each."""
        weights = self._values()
        features, states = self._read(weights, self.ids.lookup(words), state)
        logits = dense(features, tf.transpose(weights[self._network.output_table]))
        return {
            "log_probs": tf.nn.log_softmax(logits + weights["softmax_bias"]),
            "state": tf.stack([part[-1] for part in states], 1),
        }

    def _score(self, text: tf.Tensor) -> dict[str, Any]:
        """What `dist-ptb score --json` gives for each line."""
        ids, unknown = self.encoder(text + "\n")
        lengths = ids.row_lengths() - (0 if self._has_lines else 1)
        lengths = tf.where(self.encoder.is_blank(text), tf.zeros_like(lengths), lengths)
        weights, targets = self._values(), ids.to_tensor()
        is_counted = tf.sequence_mask(lengths, tf.shape(targets)[1])
        features = tf.boolean_mask(self._after_first(weights, targets)[:, :-1], is_counted)
        log_probs = self._log_probabilities(weights, features, tf.boolean_mask(targets, is_counted))
        return {
            "log_prob": tf.reduce_sum(tf.RaggedTensor.from_row_lengths(log_probs, lengths, validate=False), 1),
            "words": lengths,
            "unknown_words": tf.reduce_sum(tf.cast(unknown, tf.int64), 1),
        }

    def _next_words(self, text: tf.Tensor) -> dict[str, Any]:
        """The likeliest tokens after each text, as `words` and `log_probs` [rows, 10]."""
        weights, ids = self._values(), self.encoder(text)[0]
        features = tf.gather(self._after_first(weights, ids.to_tensor()), ids.row_lengths(), batch_dims=1)
        log_probs = tf.nn.log_softmax(self._logits(weights, features))
        count = min(NEXT_WORDS, int(self._is_printable.sum()))
        log_probs, best = tf.math.top_k(tf.where(self._is_printable, log_probs, -np.inf), count)
        return {"words": tf.gather(self._spellings, best), "log_probs": log_probs}

    def _log_probabilities(self, weights: Weights, features: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """A block at a time, so that a long request never holds all its logits."""
        block = 256
        spare = -tf.size(targets) % block + block * tf.cast(tf.size(targets) == 0, tf.int32)
        blocks = (
            tf.reshape(tf.pad(features, [[0, spare], [0, 0]]), [-1, block, features.shape[1]]),
            tf.reshape(tf.pad(targets, [[0, spare]]), [-1, block]),
        )

        def scored(part: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            return tf.gather(tf.nn.log_softmax(self._logits(weights, part[0])), part[1], batch_dims=1)

        return tf.reshape(tf.map_fn(scored, blocks, fn_output_signature=tf.float32), [-1])[: tf.size(targets)]

    def _after_first(self, weights: Weights, ids: tf.Tensor) -> tf.Tensor:
        """The features [rows, 1 + time, width] before the ids [rows, time], and after each."""
        inputs = tf.pad(ids, [[0, 0], [1, 0]], constant_values=self._first)
        return self._read(weights, inputs, self._start_state(tf.shape(ids)[0])["state"])[0]

    def _read(self, weights: Weights, ids: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, State]:
        width = weights[self._network.output_table].shape[1]
        first = tf.zeros([tf.shape(ids)[0], width]), tuple(tf.unstack(state, axis=1))
        features, states = tf.scan(
            lambda last, row: self._network.advance(weights, row, last[1]), tf.transpose(ids), first
        )
        return tf.transpose(features, [1, 0, 2]), states

    def _logits(self, weights: Weights, features: tf.Tensor) -> tf.Tensor:
        return tf.matmul(features, weights[self._network.output_table], transpose_b=True) + weights["softmax_bias"]

    def _values(self) -> Weights:
        return {name: variable.value() for name, variable in self.weights.items()}
