"""The language model's network: embedding, recurrent layers, and the factors of the logits."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.nn.cells import State
from dist_ptb.nn.compiled import Weights, dense
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.layers import Arrays, Stack, embed, look_up, uniform, vocabulary_weights


class Network:
    """Tied, the top layer is projected onto the embedding's own vectors. Untied, it is the tutorial's.

    Several towers each have their own layers and their own columns of the tables. Each is trained to
    predict alone, and the model's logits are the mean of theirs: an ensemble with one softmax.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.towers = [Stack(f"tower{tower}/layer" if tower else "layer", config) for tower in range(config.towers)]
        self.output_table = "embedding" if config.tied else "softmax"
        self.state_parts = config.towers * self.towers[0].state_parts
        self._normalised = config.width if config.tied else 0

    def initial_weights(self, random: np.random.Generator, counts: np.ndarray) -> Arrays:
        config, words = self.config, len(counts)
        weights = vocabulary_weights(random, counts, config.towers * config.width)
        for tower in self.towers:
            weights |= tower.initial_weights(random, config.width)
            if config.tied:  # From zero, so that the model starts as the unigram model
                weights[_projection(tower)] = np.zeros((config.hidden_size, config.width), np.float32)
        if not config.tied:
            weights["softmax"] = uniform(random, config.towers * config.hidden_size, words).T.copy()
        if scale := config.init_scale:
            return {name: (2 * random.random(w.shape, np.float32) - 1) * scale for name, w in weights.items()}
        return weights

    def zero_state(self, rows: int) -> State:
        return self.towers[0].zero_state(rows) * len(self.towers)

    def tower_features(
        self, weights: Weights, ids: tf.Tensor, state: State, noise: Noise | None
    ) -> tuple[list[tf.Tensor], State]:
        """From ids [time, rows] to each tower's [time, rows, width]."""

        def run(tower: Stack, inputs: tf.Tensor, own: State) -> tuple[tf.Tensor, State]:
            return tower(weights, dropout(inputs, self.config.dropout, noise, f"{tower.name} input"), own, noise)

        vectors = embed(weights["embedding"], ids, normalised=self._normalised, dtype=weights["layer0/input"].dtype)
        return self._each_tower(weights, vectors, state, run)

    def features(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """From ids [time, rows] to the vectors whose product with the output table is the logits."""
        features, state = self.tower_features(weights, ids, state, None)
        return _averaged(features), state

    def advance(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One step of `features`, from ids [rows], in plain ops."""
        vectors = look_up(weights["embedding"], ids, normalised=self._normalised)
        features, state = self._each_tower(weights, vectors, state, lambda tower, *own: tower.advance(weights, *own))
        return _averaged(features), state

    def next_logits(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        features, state = self.advance(weights, ids, state)
        return tf.matmul(features, weights[self.output_table], transpose_b=True) + weights["softmax_bias"], state

    def _each_tower(
        self,
        weights: Weights,
        vectors: tf.Tensor,
        state: State,
        run: Callable[[Stack, tf.Tensor, State], tuple[tf.Tensor, State]],
    ) -> tuple[list[tf.Tensor], State]:
        features = []
        last: State = ()
        for tower, inputs in zip(self.towers, self.columns(vectors), strict=True):
            outputs, own = run(tower, inputs, state[len(last) : len(last) + tower.state_parts])
            features.append(dense(outputs, weights[_projection(tower)]) if self.config.tied else outputs)
            last += own
        return features, last

    def columns(self, table: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(table, len(self.towers), axis=-1) if len(self.towers) > 1 else [table]


def _projection(tower: Stack) -> str:
    return tower.name.replace("layer", "projection")


def _averaged(features: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat(features, -1) / len(features) if len(features) > 1 else features[0]
