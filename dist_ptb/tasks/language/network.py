"""The language model's network: embedding, recurrent layers, and the factors of the logits."""

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.nn.cells import State
from dist_ptb.nn.compiled import Weights, dense
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.layers import Arrays, Stack, embed, look_up, uniform


class Network:
    """Tied, the top layer is projected onto the embedding's own vectors. Untied, it is the tutorial's."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.stack = Stack("layer", config)
        self.output_table = "embedding" if config.tied else "softmax"

    def initial_weights(self, random: np.random.Generator, counts: np.ndarray) -> Arrays:
        config, words = self.config, len(counts)
        weights = {
            "embedding": 0.05 * random.standard_normal((words, config.width), np.float32),
            "softmax_bias": np.log((counts + 1) / (counts + 1).sum()).astype(np.float32),
            **self.stack.initial_weights(random, config.width),
        }
        if config.tied:  # From zero, so that the model starts as the unigram model
            weights["projection"] = np.zeros((config.hidden_size, config.width), np.float32)
        else:
            weights["softmax"] = uniform(random, config.hidden_size, words).T.copy()
        if scale := config.init_scale:
            return {name: (2 * random.random(w.shape, np.float32) - 1) * scale for name, w in weights.items()}
        return weights

    def features(
        self, weights: Weights, ids: tf.Tensor, state: State, noise: Noise | None = None
    ) -> tuple[tf.Tensor, State]:
        """From ids [time, rows] to [time, rows, width], whose product with the output table is the logits."""
        dtype = weights["layer0/input"].dtype
        inputs = embed(weights["embedding"], ids, normalised=self.config.tied, dtype=dtype)
        outputs, state = self.stack(weights, dropout(inputs, self.config.dropout, noise, "embedding"), state, noise)
        return self._project(weights, outputs), state

    def advance(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One step of `features`, from ids [rows], in plain ops."""
        inputs = look_up(weights["embedding"], ids, normalised=self.config.tied)
        outputs, state = self.stack.advance(weights, inputs, state)
        return self._project(weights, outputs), state

    def next_logits(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        features, state = self.advance(weights, ids, state)
        return tf.matmul(features, weights[self.output_table], transpose_b=True) + weights["softmax_bias"], state

    def _project(self, weights: Weights, outputs: tf.Tensor) -> tf.Tensor:
        return dense(outputs, weights["projection"]) if self.config.tied else outputs
