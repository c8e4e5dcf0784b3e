"""The encoder-decoder: a two-way encoder, then two decoder stacks that each look at the source.

Attention sits between the stacks and never inside a time loop, so training runs on the tuned layer.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights, dense, wide
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.layers import Arrays, Shapes, Stack, drawn, embed, look_up, vocabulary_weights
from dist_ptb.tasks.translation.settings import TranslationSettings
from dist_ptb.text.tokenizers import END_ID

Run = Callable[[Stack, tf.Tensor, State], tuple[tf.Tensor, State]]  # Takes a stack through some time steps


class Source(NamedTuple):
    memory: tf.Tensor  # [rows, length, hidden]; without attention, the summary alone, with length 1
    penalty: tf.Tensor  # [rows, 1, length]: hugely negative at padding


class Network:
    def __init__(self, settings: TranslationSettings) -> None:
        self.settings = settings
        self.forward, self.backward = Stack("forward", settings), Stack("backward", settings)
        self.decoders = Stack("lower", settings), Stack("upper", settings)

    def shapes(self, words: int) -> Shapes:
        hidden, width = self.settings.hidden_size, self.settings.width
        shapes: Shapes = {
            "embedding": (words, width),
            "softmax_bias": (words,),
            **self.forward.shapes(width),
            **self.backward.shapes(width),
            "summary": (2 * hidden, hidden),
            **self.decoders[0].shapes(width),
            **self.decoders[1].shapes(2 * hidden),
            "projection": (3 * hidden, width),
        }
        if self.settings.attention:
            shapes["memory"] = 2 * hidden + width, hidden
            shapes |= {f"{stack.name}_query": (hidden, hidden) for stack in self.decoders}
        return shapes

    def initial_weights(self, random: np.random.Generator, counts: np.ndarray) -> Arrays:
        weights = vocabulary_weights(random, counts, self.settings.width)
        layers = {name: shape for name, shape in self.shapes(len(counts)).items() if name not in weights}
        return weights | drawn(random, layers, zeros=["projection"])

    def encode(self, weights: Weights, source: tf.Tensor) -> tuple[Source, State]:
        """From padded ids [rows, length] to what the decoder looks at, and the state that it starts in.

        In plain ops, so that no shape has to be compiled.
        """
        inputs = look_up(weights["embedding"], tf.transpose(tf.maximum(source, 0)), normalised=self.settings.width)
        return self._encode(weights, source, inputs, _in_plain_ops(weights))

    def attention(self, weights: Weights, source: list[int], target: list[int]) -> np.ndarray:
        """[stacks, target, source], for one pair."""
        encoded, state = self.encode(weights, tf.constant([source]))
        previous = tf.constant([END_ID, *target[:-1]])[:, None]
        inputs = look_up(weights["embedding"], previous, normalised=self.settings.width)
        looks: list[tf.Tensor] = []
        self._decode(weights, encoded, inputs, state, _in_plain_ops(weights), None, looks)
        return np.concatenate(looks)

    def _encode(self, weights: Weights, source: tf.Tensor, inputs: tf.Tensor, run: Run) -> tuple[Source, State]:
        real, rows = source >= 0, source.shape[0] or tf.shape(source)[0]
        lengths = tf.maximum(tf.reduce_sum(tf.cast(real, tf.int32), 1), 1)

        def reverse(sequence: tf.Tensor) -> tf.Tensor:  # Padding stays at the end, so no real word reads it.
            return tf.reverse_sequence(sequence, lengths, seq_axis=0, batch_axis=1)

        zeros = self.forward.zero_state(rows)
        forward, _ = run(self.forward, inputs, zeros)
        backward = reverse(run(self.backward, reverse(inputs), zeros)[0])
        summary = tf.tanh(dense(tf.concat([reverse(forward)[0], backward[0]], 1), weights["summary"]))
        state = (wide(summary),) * (2 * self.forward.state_parts)
        if not self.settings.attention:
            return Source(summary[:, None], tf.zeros([rows, 1, 1])), state
        memory = _swap(dense(tf.concat([forward, backward, inputs], 2), weights["memory"]))
        return Source(memory, tf.where(real, 0.0, -1e9)[:, None]), state

    def features(self, weights: Weights, source: tf.Tensor, target: tf.Tensor, noise: Noise | None = None) -> tf.Tensor:
        """[length, rows, width], for predicting each word of `target` from those before it."""
        previous = tf.pad(target[:, :-1], [[0, 0], [1, 0]], constant_values=END_ID)

        def run(stack: Stack, inputs: tf.Tensor, stack_state: State) -> tuple[tf.Tensor, State]:
            return stack(weights, inputs, stack_state, noise)

        encoded, state = self._encode(weights, source, self._embed(weights, source, noise, "source"), run)
        return self._decode(weights, encoded, self._embed(weights, previous, noise, "target"), state, run, noise)[0]

    def next_logits(self, weights: Weights, source: Source, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One step for ids [beam, rows], to logits [beam * rows, words]. A sentence's beams share its source."""

        def run(stack: Stack, inputs: tf.Tensor, stack_state: State) -> tuple[tf.Tensor, State]:
            outputs, stack_state = stack.advance(weights, tf.reshape(inputs, [-1, inputs.shape[2]]), stack_state)
            return tf.reshape(outputs, [tf.shape(ids)[0], -1, outputs.shape[1]]), stack_state

        inputs = look_up(weights["embedding"], ids, normalised=self.settings.width)
        features, state = self._decode(weights, source, inputs, state, run, None)
        features = tf.reshape(features, [-1, features.shape[2]])
        products = tf.matmul(features, weights["embedding"], transpose_b=True)
        return tf.nn.bias_add(products, weights["softmax_bias"]), state

    def _decode(
        self,
        weights: Weights,
        source: Source,
        inputs: tf.Tensor,
        state: State,
        run: Run,
        noise: Noise | None,
        looks: list[tf.Tensor] | None = None,
    ) -> tuple[tf.Tensor, State]:
        """Each stack's attention is added to `looks`."""
        contexts: list[tf.Tensor] = []
        last: State = ()
        for stack in self.decoders:
            outputs, stack_state = run(stack, inputs, state[len(last) : len(last) + stack.state_parts])
            context = self._attend(weights.get(f"{stack.name}_query"), outputs, source, [] if looks is None else looks)
            contexts.append(dropout(context, self.settings.dropout, noise, f"{stack.name}_context"))
            inputs = tf.concat([outputs, contexts[-1]], 2)
            last += stack_state
        return dense(tf.concat([outputs, *contexts], 2), weights["projection"]), last

    def _attend(self, query: tf.Tensor | None, outputs: tf.Tensor, source: Source, looks: list[tf.Tensor]) -> tf.Tensor:
        if query is None:
            return _swap(source.memory) + tf.zeros_like(outputs)
        scores = wide(tf.matmul(_swap(dense(outputs, query)), source.memory, transpose_b=True))
        attention = tf.nn.softmax(scores * self.settings.hidden_size**-0.5 + source.penalty)
        looks.append(attention)
        return _swap(tf.matmul(tf.cast(attention, outputs.dtype), source.memory))

    def _embed(self, weights: Weights, ids: tf.Tensor, noise: Noise | None, site: str) -> tf.Tensor:
        dtype = weights["projection"].dtype
        vectors = embed(
            weights["embedding"], tf.transpose(tf.maximum(ids, 0)), normalised=self.settings.width, dtype=dtype
        )
        return dropout(vectors, self.settings.dropout, noise, site)


def _in_plain_ops(weights: Weights) -> Run:
    def run(stack: Stack, inputs: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        outputs, states = tf.scan(lambda last, row: stack.advance(weights, row, last[1]), inputs, (state[0], state))
        return outputs, tuple(part[-1] for part in states)

    return run


def _swap(tensor: tf.Tensor) -> tf.Tensor:
    """Between [time, rows, width] and [rows, time, width]."""
    return tf.transpose(tensor, [1, 0, 2])
