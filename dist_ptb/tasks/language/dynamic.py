"""Dynamic evaluation (Krause et al. 2018): a copy of the model learns from the text as it reads it.

Each short segment is scored, and only then learned from. A weight's step is divided by the usual size of its gradient.
"""

import numpy as np
import tensorflow as tf

from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import Weights, compiled, flat, graph, wide
from dist_ptb.nn.softmax import softmax_loss
from dist_ptb.tasks.language import bigrams
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.text.padding import PADDING

SEGMENT = 20
_SURVEY_ROWS, _SURVEY_STEPS = 32, 64
_TUNING_WORDS = 8000
_FIRST_RATE, _RATE_FACTOR = 4e-4, 2.0
_FLOOR = 0.3  # Of a tensor's mean gradient size. It bounds the steps of weights that the survey hardly saw.
_DECAY = 6e-3  # The share of the way back to the trained weights, for each segment


class Learner:
    def __init__(self, scorer: Scorer, validation: np.ndarray) -> None:
        """The gradients' sizes come from the end of the validation text, and the rate from its start."""
        self._scorer = scorer
        # The bigram table is large, and a segment reads only a few of its rows.
        self._trained = {name: weight for name, weight in scorer.weights.items() if name != bigrams.TABLE}
        self._weights = {name: tf.Variable(weight) for name, weight in self._trained.items()}
        self._gradients, self._learn = graph(self._segment_gradients), graph(self._score_and_learn)
        self._scales = self._surveyed(validation[len(validation) // 2 :])
        self.restart(self._tuned(validation[: min(_TUNING_WORDS, len(validation) // 2 + 1)]))

    def restart(self, rate: float) -> None:
        for name, variable in self._weights.items():
            variable.assign(self._trained[name])
        self.rate, self._log_prob = rate, 0.0
        self._state, self._unread = self._scorer.start, np.array([self._scorer.first], np.int32)

    def read(self, ids: np.ndarray) -> None:
        """Ids that do not fill a segment wait for the next call, so the result does not depend on the blocks."""
        self._unread = np.concatenate([self._unread, ids], dtype=np.int32)
        while len(self._unread) > SEGMENT:
            nats, self._state = self._learn(self._unread[: SEGMENT + 1, None], self._state, np.float32(self.rate))
            self._log_prob, self._unread = self._log_prob - float(nats), self._unread[SEGMENT:]

    @property
    def log_prob(self) -> float:
        """Of all that has been read."""
        last = np.pad(self._unread, (0, SEGMENT + 1 - len(self._unread)), constant_values=PADDING)
        return self._log_prob - float(self._gradients(last[:, None], self._state)[0])

    def _tuned(self, ids: np.ndarray) -> float:
        """Doubles or halves the rate for as long as that helps."""

        def log_prob(power: int) -> float:
            self.restart(_FIRST_RATE * _RATE_FACTOR**power)
            self.read(ids)
            return float(np.nan_to_num(self.log_prob, nan=-np.inf))

        found = {power: log_prob(power) for power in (0, 1)}
        power, direction = (1, 1) if found[1] > found[0] else (0, -1)
        while abs(power) < 8 and (following := log_prob(power + direction)) > found[power]:
            power += direction
            found[power] = following
        return float(_FIRST_RATE * _RATE_FACTOR**power)

    def _surveyed(self, ids: np.ndarray) -> Weights:
        """One over the size of each weight's gradient in a segment."""
        steps = min(max(len(ids) // (_SURVEY_ROWS * SEGMENT), 1), _SURVEY_STEPS)
        stream = np.resize(ids, (_SURVEY_ROWS, steps * SEGMENT + 1)).T.astype(np.int32)
        state = tuple(tf.tile(part, [_SURVEY_ROWS, 1]) for part in self._scorer.start)
        squares = {name: tf.zeros_like(weight) for name, weight in self._trained.items()}
        for start in range(0, steps * SEGMENT, SEGMENT):
            _, gradients, state = self._gradients(stream[start : start + SEGMENT + 1], state)
            squares = {name: total + tf.square(gradients[name]) for name, total in squares.items()}
        sizes = {name: tf.sqrt(total / (steps * _SURVEY_ROWS)) for name, total in squares.items()}
        return {name: 1 / (size + _FLOOR * tf.reduce_mean(size) + 1e-12) for name, size in sizes.items()}

    def _segment_gradients(self, ids: tf.Tensor, state: State) -> tuple[tf.Tensor, Weights, State]:
        """For ids [1 + time, rows]: the summed nats of all but the first, its gradients, and the next state."""
        network, learned = self._scorer.network, {name: x.value() for name, x in self._weights.items()}
        targets = tf.reshape(ids[1:], [-1])
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(learned)
            weights = self._scorer.weights | learned
            features, state = network.features(weights, tf.maximum(ids[:-1], 0), state)
            table, bias = weights[network.output_table], weights["softmax_bias"]
            nats = softmax_loss(flat(features), table, bias, tf.maximum(targets, 0), wide(targets >= 0))
        return nats, tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(nats, learned)), state

    def _score_and_learn(self, ids: tf.Tensor, state: State, rate: tf.Tensor) -> tuple[tf.Tensor, State]:
        nats, gradients, state = self._segment_gradients(ids, state)
        _update(self._weights, self._trained, self._scales, gradients, rate)
        return nats, state


@compiled
def _update(
    weights: dict[str, tf.Variable], trained: Weights, scales: Weights, gradients: Weights, rate: float
) -> None:
    for name, weight in weights.items():
        step = rate * scales[name] * gradients[name] + _DECAY * (weight - trained[name])
        weight.assign_sub(step, read_value=False)
