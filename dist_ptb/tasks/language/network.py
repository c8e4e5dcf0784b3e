"""The language model's network: embedding, recurrent layers, and the factors of the logits."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights, compiled, dense, graph
from dist_ptb.nn.dropout import Noise, dropout
from dist_ptb.nn.layers import Arrays, Shapes, Stack, drawn, embed, look_up, uniform, vocabulary_weights
from dist_ptb.tasks.language import affixes, bigrams, context
from dist_ptb.tasks.language.settings import LanguageSettings

STATE = "recurrent"  # The name of the carried state, [rows, parts, hidden]
# The shortcut's inputs are larger than the projection's, so at the full rate it would make the output noisy.
_SHORTCUT_SCALE = 0.2


class Network:
    """Tied, the top layer is projected onto the embedding's own vectors. Untied, it is the tutorial's.

    Several towers each have their own layers and their own columns of the tables. Each is trained to
    predict alone, and the model's logits are the mean of theirs: an ensemble with one softmax.
    """

    def __init__(self, settings: LanguageSettings) -> None:
        self.settings = settings
        self.towers = [Stack(f"tower{tower}/layer" if tower else "layer", settings) for tower in range(settings.towers)]
        self.output_table = "embedding" if settings.tied else "softmax"
        self._has_shortcut = settings.tied and settings.shortcut
        self._context_decay = settings.context_decay if settings.tied else 0
        self.state_parts = settings.towers * self.towers[0].state_parts
        self._recurrent_parts = self.state_parts  # The context's come after them.
        if self._context_decay:
            self.state_parts += context.parts(settings.towers * settings.width, settings.hidden_size)
        self._normalised = settings.width if settings.tied else 0
        # Kept here, so that every validation and scorer shares what has been compiled
        self.compiled_features, self.traced_advance = compiled(self.features), graph(self.advance)

    def shapes(self, words: int) -> Shapes:
        settings = self.settings
        shapes: Shapes = {"embedding": (words, settings.towers * settings.width), "softmax_bias": (words,)}
        for tower in self.towers:
            shapes |= tower.shapes(settings.width)
            if settings.tied:
                shapes[_named(tower, "projection")] = settings.hidden_size, settings.width
            if self._has_shortcut:
                shapes[_named(tower, "shortcut")] = settings.width, settings.width
            if self._context_decay:
                shapes[_named(tower, "context_gate")] = (settings.hidden_size + 1,)
        if settings.affix_rows:
            shapes[affixes.TABLE] = settings.affix_rows, settings.towers * settings.width
        if settings.bigram_rows:
            shapes[bigrams.TABLE] = settings.bigram_rows + 1, settings.width
        return shapes | ({} if settings.tied else {"softmax": (words, settings.towers * settings.hidden_size)})

    def initial_weights(self, random: np.random.Generator, counts: np.ndarray) -> Arrays:
        settings, shapes = self.settings, self.shapes(len(counts))
        weights = vocabulary_weights(random, counts, shapes["embedding"][1])
        layers = {name: shape for name, shape in shapes.items() if name not in (*weights, "softmax")}
        # All that leads to the output starts at zero, so that the model starts as the unigram model.
        to_output = [_named(tower, matrix) for tower in self.towers for matrix in ("projection", "shortcut")]
        weights |= drawn(random, layers, zeros=[bigrams.TABLE, affixes.TABLE, *to_output])
        if not settings.tied:
            weights["softmax"] = uniform(random, *shapes["softmax"][::-1]).T.copy()
        if scale := settings.init_scale:
            for name in (name for name in weights if name != bigrams.TABLE):
                weights[name] = (2 * random.random(shapes[name], np.float32) - 1) * scale
        return weights

    def zero_state(self, rows: int) -> State:
        return self.running_state(self.towers[0].zero_state(rows)[:1] * self.state_parts)

    def running_state(self, recurrent: State) -> State:
        """Outside training, bigrams need one more part, which remembers the last id."""
        return (*recurrent, tf.zeros_like(recurrent[0])) if self.settings.bigram_rows else recurrent

    def tower_features(
        self, weights: Weights, ids: tf.Tensor, state: State, noise: Noise | None, pairs: tf.Tensor | None = None
    ) -> tuple[list[tf.Tensor], State]:
        """From ids [time, rows], and the rows of their bigrams, to each tower's [time, rows, width]."""
        added, dtype = self._bigram_vectors(weights, pairs), weights["layer0/input"].dtype
        vectors = embed(weights["embedding"], ids, *added, normalised=self._normalised, dtype=dtype)
        return self._each_tower(weights, vectors, state, noise, lambda tower, *given: tower(weights, *given, noise))

    def features(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """From ids [time, rows] to the vectors whose product with the output table is the logits."""
        pairs, memory = self._pairs(ids, state)
        features, state = self.tower_features(weights, ids, state, None, pairs)
        return _averaged(features), state + memory

    def advance(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One step of `features`, from ids [rows], in plain ops."""

        def run(tower: Stack, inputs: tf.Tensor, tower_state: State) -> tuple[tf.Tensor, State]:
            outputs, tower_state = tower.advance(weights, inputs[0], tower_state)
            return outputs[None], tower_state

        pairs, memory = self._pairs(ids[None], state)
        added = self._bigram_vectors(weights, pairs)
        vectors = look_up(weights["embedding"], ids[None], *added, normalised=self._normalised)
        features, state = self._each_tower(weights, vectors, state, None, run)
        return _averaged(features)[0], state + memory

    def next_logits(self, weights: Weights, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        features, state = self.advance(weights, ids, state)
        return tf.matmul(features, weights[self.output_table], transpose_b=True) + weights["softmax_bias"], state

    def _pairs(self, ids: tf.Tensor, state: State) -> tuple[tf.Tensor | None, State]:
        if not self.settings.bigram_rows:
            return None, ()
        pairs, memory = bigrams.following(state[-1], ids, self.settings.bigram_rows)
        return pairs, (memory,)

    def _bigram_vectors(self, weights: Weights, pairs: tf.Tensor | None) -> list[tf.Tensor]:
        return [] if pairs is None else [bigrams.vectors(weights, pairs, len(self.towers))]

    def _each_tower(
        self,
        weights: Weights,
        vectors: tf.Tensor,
        state: State,
        noise: Noise | None,
        run: Callable[[Stack, tf.Tensor, State], tuple[tf.Tensor, State]],
    ) -> tuple[list[tf.Tensor], State]:
        recent, remembered = vectors, state[self._recurrent_parts : self.state_parts]
        if self._context_decay:
            recent, remembered = context.averages(vectors, remembered, self._context_decay)
        features = []
        last: State = ()
        for tower, inputs, average in zip(self.towers, self.columns(vectors), self.columns(recent), strict=True):
            inputs = dropout(inputs, self.settings.dropout, noise, f"{tower.name} input")
            outputs, tower_state = run(tower, inputs, state[len(last) : len(last) + tower.state_parts])
            found = dense(outputs, weights[_named(tower, "projection")]) if self.settings.tied else outputs
            if self._has_shortcut:
                found += dense(inputs, _SHORTCUT_SCALE * weights[_named(tower, "shortcut")])
            if self._context_decay:
                found += context.gated(average, outputs, weights[_named(tower, "context_gate")])
            features.append(found)
            last += tower_state
        return features, last + remembered

    def columns(self, table: tf.Tensor) -> list[tf.Tensor]:
        return tf.split(table, len(self.towers), axis=-1) if len(self.towers) > 1 else [table]


def _named(tower: Stack, weight: str) -> str:
    return tower.name.replace("layer", weight)


def _averaged(features: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat(features, -1) / len(features) if len(features) > 1 else features[0]
