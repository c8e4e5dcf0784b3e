"""Training a translator on batches of pairs of like length."""

import hashlib
from contextlib import suppress
from functools import lru_cache
from itertools import chain

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights, flat, graph, wide
from dist_ptb.nn.dropout import Noise
from dist_ptb.nn.layers import Arrays, count_weights
from dist_ptb.nn.softmax import softmax_loss
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.tasks.base import Loss, Outcome, Shard, Sums, Task
from dist_ptb.tasks.translation.lengths import Shape, fewest_shapes, padded_length
from dist_ptb.tasks.translation.model import Translator, sentence_ids
from dist_ptb.tasks.translation.network import Network
from dist_ptb.tasks.translation.pairs import given_pairs, pair_files, with_held_out
from dist_ptb.tasks.translation.settings import TranslationSettings
from dist_ptb.text import tokenizers
from dist_ptb.text.padding import padded_rows
from dist_ptb.text.splits import identical_splits
from dist_ptb.text.vocabulary import END, UNKNOWN, Vocabulary

MAX_TRAINING_SUBWORDS = 200
LABEL_SMOOTHING = 0.1
_MIN_STEPS = 300
_MAX_SUBWORD_PAIRS = 200_000
_VALIDATION_ROWS = 48

Encoded = list[tuple[list[int], list[int]]]


class TranslationTask(Task):
    Settings = TranslationSettings
    reused_files = tokenizers.FILES
    tables = ("embedding",)
    varying_length = True
    data_label = "corpus"
    unit = "words"
    allowed_worsening = 0.02  # About a tenth more perplexity
    measure = "perplexity"
    training_measure = "smoothed perplexity"

    def setup(self) -> None:
        settings = self.settings
        given = given_pairs(settings, self.data)
        self.splits = splits = with_held_out(given)
        if self.stored_files is None and (overlap := identical_splits(given)):
            raise UserError(overlap)
        if self.data is None:
            self.sources = tuple(chain.from_iterable(pair_files(settings).values()))
        # A handful of pairs makes a few steps an epoch, which is too few to learn from.
        settings.default_to(
            epochs=max(settings.epochs, min(_MIN_STEPS * settings.batch_size // len(splits["train"]), 60))
        )

        self.network = Network(settings)
        self.tokenizer = self._tokenizer()
        self.train, self.valid = self._encoded("train"), self._encoded("valid")
        self._lengths = padded_length(np.array([[len(side) for side in pair] for pair in self.train]))
        self._shapes: list[Shape] = []  # Unless there are any, each batch takes the least that holds it.
        self.steps_per_epoch = -(-len(self.train) // settings.batch_size)
        self._epoch = lru_cache(1)(self._shuffled)
        self._validation_loss = graph(self._nats, reduce_retracing=True)

        self.model_description = f"{settings.model}: {self.network.forward.description}"
        name = (
            f"{settings.data_path}: {settings.source} to {settings.target}" if self.data is None else "the given pairs"
        )
        self.data_description = (
            f"{name}, {len(self.tokenizer.vocabulary):,} {self.tokenizer.unit}; "
            f"pairs: train {len(self.train):,} ({len(splits['train']) - len(self.train):,} too long), "
            f"valid {len(self.valid):,}, test {len(splits['test']):,}"
        )

    def _tokenizer(self) -> tokenizers.Tokenizer:
        """One for both languages: the stored run's, or else a new one."""
        settings, pairs = self.settings, self.splits["train"]
        if stored := (self.stored_files or {}).get(tokenizers.file_of(settings.tokens)):
            with suppress(RuntimeError, UserError):  # Format 1 has no checksums, so it may be damaged.
                return tokenizers.parser(settings.tokens)(stored)
        sample = (f"{source}\n{target}\n" for source, target in pairs[:: len(pairs) // _MAX_SUBWORD_PAIRS + 1])
        tokenizer = tokenizers.learn(settings.tokens, ["".join(sample)], settings.vocab_size)
        if settings.tokens == "word":  # The network and the search know these two by their ids.
            return tokenizers.Words(Vocabulary([UNKNOWN, END, *tokenizer.vocabulary.ordinary]))
        return tokenizer

    def fingerprint(self) -> str:
        return hashlib.sha256(repr((sorted(self.splits.items()), self.tokenizer.vocabulary.words)).encode()).hexdigest()

    def footprint(self, rows: int) -> tuple[int, int]:
        words, (source, target) = len(self.tokenizer.vocabulary), self._lengths.max(0).tolist()
        floats = 2 * (source + target) * self.network.forward.floats_per_position() + 2 * target * words
        return count_weights(self.network.shapes(words)), 4 * rows * floats

    def limit_shapes(self, most: int) -> None:
        typical = self._lengths[self._epoch(0)].max(1).tolist()
        longest = np.maximum(self._lengths.max(0), _shape_of(self.valid)).tolist()
        self._shapes = fewest_shapes(list(map(tuple, typical)), tuple(longest), most)

    def files(self) -> dict[str, bytes]:
        return self.tokenizer.files()

    def initial_weights(self) -> Arrays:
        targets = np.fromiter(chain.from_iterable(target for _, target in self.train), np.int32)
        counts = np.bincount(targets, minlength=len(self.tokenizer.vocabulary))
        return self.network.initial_weights(self.random(), counts)

    def batch(self, step: int) -> Arrays:
        epoch, index = divmod(step - 1, self.steps_per_epoch)
        return self._padded([self.train[row] for row in self._epoch(epoch)[index]], self.settings.batch_size)

    def loss(self, weights: Weights, shard: Shard) -> Loss:
        source, target = shard.rows["source"], shard.rows["target"]
        return Loss(self._nats(weights, source, target, shard.noise), tf.reduce_sum(wide(target >= 0)))

    def validate(self, weights: Weights, worker: int, workers: int) -> Sums:
        ordered = sorted(self.valid, key=lambda pair: len(pair[1]))
        starts = range(0, len(ordered), _VALIDATION_ROWS)[worker::workers]
        batches = [self._padded(ordered[start : start + _VALIDATION_ROWS], _VALIDATION_ROWS) for start in starts]
        return {
            "loss": sum(float(self._validation_loss(weights, *batch.values(), None)) for batch in batches),
            "count": sum((batch["target"] >= 0).sum() for batch in batches),
        }

    def test(self, best: Checkpoint) -> Outcome:
        from sacrebleu import BLEU

        translator = Translator(self.network, self.tokenizer, best)
        measures = {}
        for split in "valid", "test":
            sources, references = zip(*self.splits[split], strict=True)
            found = translator.translate_ids(sentence_ids(self.tokenizer, sources))
            for name, tokenize in ("bleu", "13a"), ("bleu_tok_none", "none"):
                bleu = BLEU(force=True, tokenize=tokenize)
                measures[f"{split}_{name}"] = bleu.corpus_score(found, [references]).score
        summary = f"test BLEU {measures['test_bleu']:.2f} ({measures['test_bleu_tok_none']:.2f} with -tok none)"
        return Outcome(measures, summary)

    @classmethod
    def load(cls, run: Run, settings: TranslationSettings, best: Checkpoint) -> Translator:
        tokenizer = run.parse(tokenizers.file_of(settings.tokens), tokenizers.parser(settings.tokens))
        return Translator(Network(settings), tokenizer, best)

    def _padded(self, pairs: Encoded, rows: int) -> Arrays:
        needed = _shape_of(pairs)
        shape = next((shape for shape in self._shapes if shape[0] >= needed[0] and shape[1] >= needed[1]), needed)
        sources, targets = zip(*pairs, strict=True)
        return {"source": padded_rows(sources, rows, shape[0]), "target": padded_rows(targets, rows, shape[1])}

    def _nats(self, weights: Weights, source: tf.Tensor, target: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        features = flat(self.network.features(weights, source, target, noise))
        ids = tf.reshape(tf.transpose(target), [-1])
        table, bias = tf.cast(weights["embedding"], features.dtype), weights["softmax_bias"]
        smoothing = 0.0 if noise is None else LABEL_SMOOTHING
        return softmax_loss(features, table, bias, tf.maximum(ids, 0), wide(ids >= 0), smoothing)

    def _encoded(self, split: str) -> Encoded:
        sides = (sentence_ids(self.tokenizer, side) for side in zip(*self.splits[split], strict=True))
        pairs = [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= MAX_TRAINING_SUBWORDS]
        if not pairs:
            limit = f"{MAX_TRAINING_SUBWORDS} {self.tokenizer.unit}"
            raise UserError(f"Every {split} pair has over {limit}. Give a sentence a line.")
        return pairs

    def _shuffled(self, epoch: int) -> np.ndarray:
        """[steps, batch_size] pairs: grouped by length, and otherwise in random order."""
        random = self.random(0, epoch + 1)
        chosen = np.resize(random.permutation(len(self.train)), self.steps_per_epoch * self.settings.batch_size)
        by_length = chosen[np.lexsort(self._lengths[chosen].T)]
        return random.permutation(by_length.reshape(self.steps_per_epoch, -1))


def _shape_of(pairs: Encoded) -> Shape:
    source, target = (int(padded_length(max(map(len, side)))) for side in zip(*pairs, strict=True))
    return source, target
