"""A user's own cell and task."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from dist_ptb import api
from dist_ptb.nn.built_in_cells import gru

MY_GRU = api.Cell(lambda projected, state, product: gru(projected, state, product), gates=3)


class Drift(api.Task):
    """Has a scalar, a convolution kernel, a state of rank 3, dropout and a setting of its own."""

    class Settings(api.Settings):
        channels: int = api.setting(3, "Channels of the hidden layer.", low=1)
        batch_size = 7
        learning_rate = 0.02
        log_every = 1

    steps_per_epoch = 10

    def initial_weights(self):
        return {"kernel": 0.3 * self.random().standard_normal((2, 1, self.settings.channels)), "gain": 1.0}

    def initial_state(self):
        return {"mean": np.full((4, self.settings.channels), 0.5)}

    def batch(self, step):
        return {"x": self.random(step).standard_normal((self.settings.batch_size, 5, 1))}

    def validation_batches(self):
        return ({"x": self.random(0, rows).standard_normal((rows, 5, 1))} for rows in (4, 9))

    def loss(self, weights, shard):
        x = shard.rows["x"]
        hidden = shard.dropout(tf.nn.conv1d(x, weights["kernel"], 1, "VALID"), 0.2, "hidden")
        guess = weights["gain"] * tf.reduce_sum(hidden + 0.1 * shard.state["mean"], 2)
        errors = tf.square(guess - x[:, 1:, 0])
        return api.Loss(self.total(errors), tf.size(errors), {"mean": 0.5 * (shard.state["mean"] + hidden)})

    def total(self, errors):
        return tf.reduce_sum(errors)


class Shifted(Drift):
    """Muon moves a matrix that the loss reads by row, so its gradient comes as slices."""

    class Settings(Drift.Settings):
        optimizer = "muon"

    def initial_weights(self):
        return super().initial_weights() | {"shifts": 0.1 * self.random(0).standard_normal((2, 5))}

    def loss(self, weights, shard):
        x = shard.rows["x"]
        shifts = tf.gather(weights["shifts"], tf.cast(x[:, 0, 0] > 0, tf.int32))
        return super().loss(weights, replace(shard, rows={"x": x + shifts[..., None]}))
