"""Training a translator on batches of pairs of like length."""

import hashlib
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config
from dist_ptb.data.pairs import Pairs, Subwords, padded, padded_length, read_pairs
from dist_ptb.errors import UserError
from dist_ptb.nn.cells import State
from dist_ptb.nn.compiled import Weights, flat, graph, wide
from dist_ptb.nn.dropout import Noise
from dist_ptb.nn.layers import Arrays
from dist_ptb.nn.softmax import softmax_loss
from dist_ptb.presets import Settings
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.tasks.base import Batch, Lane, Outcome, Task
from dist_ptb.tasks.translation.model import MAX_SUBWORDS, Translator
from dist_ptb.tasks.translation.network import Network

MAX_TRAINING_SUBWORDS = 200
LABEL_SMOOTHING = 0.1
_MIN_STEPS = 300
_VALIDATION_ROWS = 48

Encoded = list[tuple[list[int], list[int]]]


def create(config: Config, given: Settings) -> "TranslationTask":
    splits = read_pairs(config)
    # A handful of pairs makes a few steps an epoch, which is too few to learn from.
    epochs = max(config.epochs, min(_MIN_STEPS * config.batch_size // len(splits["train"]), 60))
    return TranslationTask(replace(config, epochs=given.get("epochs", float(epochs))), splits)


class TranslationTask(Task):
    tables = ("embedding",)
    varying_length = True
    training_measure = "smoothed perplexity"

    def __init__(self, config: Config, splits: dict[str, Pairs]) -> None:
        self.config, self.splits, self.facts = config, splits, {}
        self.network = Network(config)
        self.subwords = Subwords.learn(splits["train"], config.vocab_size)
        self.train, self.valid = self._encoded("train"), self._encoded("valid")
        self._lengths = padded_length(np.array([[len(side) for side in pair] for pair in self.train]))
        self.steps_per_epoch = -(-len(self.train) // config.batch_size)
        self.fingerprint = hashlib.sha256(repr((sorted(splits.items()), self.subwords.pieces)).encode()).hexdigest()
        self.description = (
            f"{config.data_path}: {config.source} to {config.target}, {len(self.subwords.pieces):,} subwords; "
            f"pairs: train {len(self.train):,} ({len(splits['train']) - len(self.train):,} too long), "
            f"valid {len(self.valid):,}, test {len(splits['test']):,}"
        )
        self._epoch = lru_cache(1)(self._shuffled)
        self._validation_loss = graph(self._nats, reduce_retracing=True)

    def files(self) -> dict[str, bytes]:
        return {"subwords.model": self.subwords.model, "vocab.txt": "\n".join([*self.subwords.pieces, ""]).encode()}

    def initial_weights(self) -> Arrays:
        targets = np.fromiter(chain.from_iterable(target for _, target in self.train), np.int32)
        return self.network.initial_weights(self.random(), np.bincount(targets, minlength=len(self.subwords.pieces)))

    def batch(self, step: int) -> Batch:
        epoch, index = divmod(step - 1, self.steps_per_epoch)
        source, target = _sides([self.train[row] for row in self._epoch(epoch)[index]], self.config.batch_size)
        return Batch({"source": source, "target": target}, int((target >= 0).sum()), {})

    def loss(self, weights: Weights, lane: Lane) -> tuple[tf.Tensor, State]:
        return self._nats(weights, lane.rows["source"], lane.rows["target"], lane.noise), ()

    def validate(self, weights: Weights, worker: int, workers: int) -> tuple[float, float]:
        ordered = sorted(self.valid, key=lambda pair: len(pair[1]))
        starts = range(0, len(ordered), _VALIDATION_ROWS)[worker::workers]
        batches = [_sides(ordered[start : start + _VALIDATION_ROWS], _VALIDATION_ROWS) for start in starts]
        loss = sum(float(self._validation_loss(weights, *batch, None)) for batch in batches)
        return loss, sum(int((target >= 0).sum()) for _, target in batches)

    def finish(self, best: Checkpoint) -> Outcome:
        from sacrebleu import BLEU

        translator = Translator(self.network, self.subwords, best)
        measures = {}
        for split in "valid", "test":
            sources, references = zip(*self.splits[split], strict=True)
            # A line too long to translate counts as translated to nothing.
            fits = (len(ids) <= MAX_SUBWORDS for ids in self.subwords.encode(list(sources)))
            found = translator.translate(source * own for source, own in zip(sources, fits, strict=True))
            for name, tokenize in ("bleu", "13a"), ("bleu_tok_none", "none"):
                measures[f"{split}_{name}"] = (
                    BLEU(force=True, tokenize=tokenize).corpus_score(found, [references]).score
                )
        summary = f"test BLEU {measures['test_bleu']:.2f} ({measures['test_bleu_tok_none']:.2f} with -tok none)"
        return Outcome(measures, summary)

    def _nats(self, weights: Weights, source: tf.Tensor, target: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        features = flat(self.network.features(weights, source, target, noise))
        ids = tf.reshape(tf.transpose(target), [-1])
        table, bias = tf.cast(weights["embedding"], features.dtype), weights["softmax_bias"]
        smoothing = 0.0 if noise is None else LABEL_SMOOTHING
        return softmax_loss(features, table, bias, tf.maximum(ids, 0), wide(ids >= 0), smoothing)

    def _encoded(self, split: str) -> Encoded:
        sides = (self.subwords.encode(list(side)) for side in zip(*self.splits[split], strict=True))
        pairs = [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= MAX_TRAINING_SUBWORDS]
        if not pairs:
            raise UserError(f"Every {split} pair has over {MAX_TRAINING_SUBWORDS} subwords. Give a sentence a line.")
        return pairs

    def _shuffled(self, epoch: int) -> np.ndarray:
        """[steps, batch_size] pairs: grouped by length, and otherwise in random order."""
        random = self.random(0, epoch + 1)
        chosen = np.resize(random.permutation(len(self.train)), self.steps_per_epoch * self.config.batch_size)
        by_length = chosen[np.lexsort(self._lengths[chosen].T)]
        return random.permutation(by_length.reshape(self.steps_per_epoch, -1))


def _sides(pairs: Encoded, rows: int) -> tuple[np.ndarray, np.ndarray]:
    return padded([source for source, _ in pairs], rows), padded([target for _, target in pairs], rows)
