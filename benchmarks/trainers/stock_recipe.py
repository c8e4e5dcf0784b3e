"""The default recipe on stock Horovod: Keras's LSTM under XLA, then `hvd.grouped_allreduce`.

The update rules are the product's own, and the touched rows travel as a dense block, so that only the
network's kernels and the exchange differ.
"""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.trainers import repeating
from benchmarks.trainers.stock_tensorflow import hvd
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.training.optimizers import Muon, is_refresh_step, rule_for


def build(case: dict[str, Any]) -> Callable[[int], float]:
    keras.mixed_precision.set_global_policy("float32" if case["precision"] == "float32" else "mixed_bfloat16")
    arrays, rows, width = np.load(case["batches"]), case["batch_size"] // hvd.size(), case["width"]
    places = arrays["places"][:, hvd.rank() * rows : (hvd.rank() + 1) * rows]
    batches = itertools.cycle([tuple(map(tf.constant, own)) for own in zip(arrays["words"], places, strict=True)])
    log_chance, terms = tf.constant(arrays["log_chance"]), case["batch_size"] * case["num_steps"]

    norm, dropout = keras.layers.LayerNormalization(center=False, scale=False), keras.layers.Dropout(case["dropout"])
    lstm = keras.layers.LSTM(case["hidden_size"], return_sequences=True, return_state=True)
    projection = keras.layers.Dense(width, use_bias=False)
    projection(lstm(norm(tf.zeros((1, 1, width))))[0])  # Makes the weights.
    shortcut = keras.layers.Dense(width, use_bias=False)
    shortcut.build((None, width))
    affixes, gate = tf.Variable(tf.zeros((case["affix_rows"] + 1, width))), tf.Variable(tf.zeros(lstm.units + 1))
    spelt, times, decay = tf.constant(arrays["affixes"]), np.arange(case["num_steps"]), case["context_decay"]
    shares = np.float32(np.tril(decay ** np.abs(times[:, None] - times)) * np.sqrt(1 - decay**2))
    fading = np.float32(decay ** (times[:, None] + 1))
    tables = [tf.Variable(0.05 * tf.random.normal((len(log_chance), *rest))) for rest in ([width], [])]
    dense = [affixes, gate, *(weight.value for layer in (lstm, projection, shortcut) for weight in layer.weights)]
    config, dtype = LanguageSettings(**case["settings"]), tf.as_dtype(case["precision"])
    rules = [rule_for(config, tuple(w.shape), index < 3, dtype) for index, w in enumerate(tables + dense)]
    slots = [
        {name: tf.Variable(start) for name, start in rule.slots(tuple(weight.shape)).items()}
        for rule, weight in zip(rules, tables + dense, strict=True)
    ]
    state = [tf.zeros((rows, case["hidden_size"]), dtype)] * 2 + [tf.zeros((rows, width))]

    @tf.function(jit_compile=True)
    def differentiate(words: tf.Tensor, places: tf.Tensor, state: Any) -> Any:
        table, bias = (tf.gather(own, words) for own in tables)
        with tf.GradientTape() as tape:
            tape.watch([table, bias])
            vectors = table + 0.25 * tf.reduce_sum(tf.gather(affixes, tf.gather(spelt, words)), 1)
            inputs = norm(tf.gather(vectors, places[:, :-1]))
            averages = tf.stop_gradient(shares @ tf.cast(inputs, tf.float32) + fading * state[2][:, None])
            inputs = dropout(inputs, training=True)
            outputs, *state = lstm(inputs, initial_state=state[:2])
            outputs, state = dropout(outputs, training=True), [*state, averages[:, -1]]
            amount = 0.1 * gate[-1] + 0.002 * tf.cast(outputs, tf.float32) @ gate[:-1, None]
            features = projection(outputs) + 0.2 * shortcut(inputs) + tf.cast(amount * averages, dtype)
            features = tf.reshape(features, [-1, width])
            logits = tf.cast(tf.matmul(features, tf.cast(vectors, dtype), transpose_b=True), tf.float32)
            logits += bias - tf.gather(log_chance, words)
            nats = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.reshape(places[:, 1:], [-1]), logits)
            loss = tf.reduce_sum(nats) / terms
        return loss, state, list(map(tf.convert_to_tensor, tape.gradient(loss, [table, bias, *dense])))

    @tf.function(jit_compile=True)
    def update(words: tf.Tensor, gradients: list[tf.Tensor], step: tf.Tensor) -> None:
        gradients, _ = tf.clip_by_global_norm(gradients, case["max_grad_norm"])
        for index, (weight, rule, own, gradient) in enumerate(
            zip(tables + dense, rules, slots, gradients, strict=True)
        ):
            variables = own | {"weight": weight}
            old = {name: tf.gather(x, words) if index < 2 else x.value() for name, x in variables.items()}
            direction, new = rule.direction(gradient, old, step)
            new["weight"] = old["weight"] - case["learning_rate"] * (direction + rule.decay * old["weight"])
            for name, x in new.items():
                variables[name].scatter_update(tf.IndexedSlices(x, words)) if index < 2 else variables[name].assign(x)

    @tf.function
    def train(words: tf.Tensor, places: tf.Tensor, state: Any, step: tf.Tensor) -> Any:
        loss, state, gradients = differentiate(words, places, state)
        compression = getattr(hvd.Compression, case["compression"])
        update(words, hvd.grouped_allreduce(gradients, op=hvd.Sum, compression=compression), step)
        return loss, state

    @tf.function
    def refresh() -> None:
        for rule, own in zip(rules, slots, strict=True):
            if isinstance(rule, Muon):
                for name, value in rule.refresh({name: slot.value() for name, slot in own.items()}).items():
                    own[name].assign(value)

    steps = itertools.count(1)

    def step() -> float:
        nonlocal state
        number = next(steps)
        loss, state = train(*next(batches), state, tf.constant(float(number)))
        if is_refresh_step(number):
            refresh()
        return float(loss)

    return repeating(step)
