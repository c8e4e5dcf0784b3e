"""A task of your own: a small Transformer language model on PTB. It runs alone or under `dist-ptb horovodrun`.

dist-ptb train --task=examples.transformer_task:Transformer --layers=3
python examples/transformer_task.py RUN [EPOCHS]
"""

import sys

import numpy as np
import tensorflow as tf

from dist_ptb import api
from dist_ptb.reader import ptb_raw_data


class Transformer(api.Task):
    class Settings(api.Settings):
        width: int = api.setting(64, "The width of each word's vector, a multiple of 32.", low=32)
        layers: int = api.setting(2, "Blocks of attention and feed-forward layers.", low=1)
        context: int = api.setting(32, "Words in a row.", low=1)
        dropout: float = api.setting(0.1, "The share of each block's output to drop.", low=0, high=0.9)
        optimizer = "muon"

    measure = training_measure = "perplexity"
    unit = "words"
    tables = ("words", "places")

    def setup(self):
        train, valid, _, self.vocabulary_size = ptb_raw_data(self.settings.data_path)
        self.train, self.valid = np.array(train, np.int32), np.array(valid, np.int32)
        self.steps_per_epoch = len(train) // (self.settings.batch_size * self.settings.context)

    def initial_weights(self):
        width, random = self.settings.width, self.random()
        shapes = {"words": (self.vocabulary_size, width), "places": (self.settings.context, width)}
        for layer in range(self.settings.layers):
            sizes = {"qkv": (1, 3), "mix": (1, 1), "up": (1, 4), "down": (4, 1)}
            shapes |= {f"{layer}/{name}": (n * width, m * width) for name, (n, m) in sizes.items()}
        return {name: 0.05 * random.standard_normal(shape) for name, shape in shapes.items()}

    def batch(self, step):
        starts = self.random(step).integers(len(self.train) - self.settings.context, size=self.settings.batch_size)
        return {"ids": self.train[starts[:, None] + np.arange(self.settings.context + 1)]}

    def validation_batches(self):
        rows = np.lib.stride_tricks.sliding_window_view(self.valid, self.settings.context + 1)[:: self.settings.context]
        return ({"ids": rows[start : start + 64]} for start in range(0, len(rows), 64))

    def loss(self, weights, shard):
        inputs, targets, rate = shard.rows["ids"][:, :-1], shard.rows["ids"][:, 1:], self.settings.dropout
        x = tf.gather(weights["words"], inputs) + weights["places"]
        future = np.triu(np.full([self.settings.context] * 2, -1e9, np.float32), 1)
        for layer in range(self.settings.layers):
            heads = tf.reshape(normalised(x) @ weights[f"{layer}/qkv"], [*inputs.shape, -1, 32])
            queries, keys, values = tf.split(heads, 3, axis=2)
            attention = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", queries, keys) / 32**0.5 + future)
            mixed = tf.reshape(tf.einsum("bhqk,bkhd->bqhd", attention, values), x.shape) @ weights[f"{layer}/mix"]
            x += shard.dropout(mixed, rate, f"{layer}/attention")
            hidden = tf.nn.relu(normalised(x) @ weights[f"{layer}/up"])
            x += shard.dropout(hidden @ weights[f"{layer}/down"], rate, f"{layer}/feed-forward")
        logits = tf.einsum("btd,vd->btv", normalised(x), weights["words"])
        nats = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        return api.Loss(tf.reduce_sum(nats), terms=tf.size(nats))


def normalised(x):
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)


if __name__ == "__main__":
    api.train(task=Transformer, epochs=float(sys.argv[2]) if sys.argv[2:] else 1, save_path=sys.argv[1])
