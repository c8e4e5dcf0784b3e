"""Training a translator on batches of pairs of like length."""

import hashlib
import json
from collections.abc import Iterator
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
from dist_ptb.tasks.team import Team
from dist_ptb.tasks.translation.encoded import EncodedPairs
from dist_ptb.tasks.translation.held_out import with_held_out
from dist_ptb.tasks.translation.lengths import Shape, fewest_shapes, padded_length
from dist_ptb.tasks.translation.model import TEST_FILE, Translator
from dist_ptb.tasks.translation.network import Network
from dist_ptb.tasks.translation.pairs import Pairs, given_pairs, pair_files
from dist_ptb.tasks.translation.settings import TranslationSettings
from dist_ptb.text import tokenizers
from dist_ptb.text.padding import padded_rows
from dist_ptb.text.splits import identical_splits
from dist_ptb.text.vocabulary import END, UNKNOWN, Vocabulary

MAX_TRAINING_SUBWORDS = 200
LABEL_SMOOTHING = 0.1
_MAX_SUBWORD_PAIRS = 200_000
_VALIDATION_ROWS = 48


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
        if self.stored_files is None and (overlap := identical_splits(given)):
            raise UserError(overlap)
        splits = with_held_out(given, settings.legacy_text)
        if self.data is None:
            self.sources = tuple(chain.from_iterable(pair_files(settings).values()))
        settings.fit_to_corpus(len(splits["train"]))

        self.network = Network(settings)
        self.tokenizer = self._tokenizer(splits["train"])
        self.train, self.valid = (self._encoded(split, splits[split]) for split in ("train", "valid"))
        self.held_out = {split: splits[split] for split in ("valid", "test")}  # The training text is not kept.
        self._fingerprint = _digest(splits, self.tokenizer.vocabulary.words)
        self._lengths = padded_length(self.train.lengths)
        self._shapes: list[Shape] = []  # Unless there are any, each batch takes the least that holds it.
        self.steps_per_epoch = -(-len(self.train) // settings.batch_size)
        self._epoch = lru_cache(1)(self._shuffled)
        self._validation_loss = graph(self._nats, reduce_retracing=True)

        self.model_description = f"{settings.model}: {self.network.forward.description}"
        name = settings.data_path if self.data is None else "the given pairs"
        source, target = (side[:30] for side in given["train"][0])
        self.data_description = (
            f"{name}: from {source!r} to {target!r}, {len(self.tokenizer.vocabulary):,} {self.tokenizer.unit}; "
            f"pairs: train {len(self.train):,} ({len(splits['train']) - len(self.train):,} too long), "
            f"valid {len(self.valid):,}, test {len(splits['test']):,}"
        )

    def _tokenizer(self, pairs: Pairs) -> tokenizers.Tokenizer:
        """One for both languages: the stored run's, or else a new one."""
        settings = self.settings
        if stored := (self.stored_files or {}).get(tokenizers.file_of(settings.tokens)):
            with suppress(RuntimeError, UserError):  # Format 1 has no checksums, so it may be damaged.
                return tokenizers.parser(settings.tokens)(stored)
        sample = (f"{source}\n{target}\n" for source, target in pairs[:: len(pairs) // _MAX_SUBWORD_PAIRS + 1])
        tokenizer = tokenizers.learn(settings.tokens, ["".join(sample)], settings.vocab_size)
        if settings.tokens == "word":  # The network and the search know these two by their ids.
            return tokenizers.Words(Vocabulary([UNKNOWN, END, *tokenizer.vocabulary.ordinary]))
        return tokenizer

    def fingerprint(self) -> str:
        return self._fingerprint

    def footprint(self, rows: int) -> tuple[int, int]:
        words, (source, target) = len(self.tokenizer.vocabulary), self._lengths.max(0).tolist()
        floats = 2 * (source + target) * self.network.forward.floats_per_position() + 2 * target * words
        return count_weights(self.network.shapes(words)), 4 * rows * floats

    def limit_shapes(self, most: int) -> None:
        typical = self._lengths[self._epoch(0)].max(1).tolist()
        longest = np.maximum(self._lengths.max(0), padded_length(self.valid.lengths.max(0))).tolist()
        self._shapes = fewest_shapes(list(map(tuple, typical)), tuple(longest), most)

    def files(self) -> dict[str, bytes]:
        return self.tokenizer.files() | {TEST_FILE: json.dumps(self.held_out["test"]).encode()}

    def initial_weights(self) -> Arrays:
        return self.network.initial_weights(self.random(), self.train.target_counts)

    def batch(self, step: int) -> Arrays:
        epoch, index = divmod(step - 1, self.steps_per_epoch)
        return self._padded(self.train, self._epoch(epoch)[index], self.settings.batch_size)

    def loss(self, weights: Weights, shard: Shard) -> Loss:
        source, target = shard.rows["source"], shard.rows["target"]
        return Loss(self._nats(weights, source, target, shard.noise), tf.reduce_sum(wide(target >= 0)))

    def validate(self, weights: Weights, worker: int, workers: int) -> Sums:
        ordered = np.argsort(self.valid.lengths[:, 1], kind="stable")
        starts = range(0, len(ordered), _VALIDATION_ROWS)[worker::workers]
        batches = [self._padded(self.valid, ordered[start:][:_VALIDATION_ROWS], _VALIDATION_ROWS) for start in starts]
        return {
            "loss": sum(float(self._validation_loss(weights, *batch.values(), None)) for batch in batches),
            "count": sum((batch["target"] >= 0).sum() for batch in batches),
        }

    def test_together(self, best: Checkpoint, team: Team) -> Outcome:
        translator = Translator(self.network, self.tokenizer, best)
        measures: dict[str, float] = {}
        for split, pairs in self.held_out.items():
            measures |= {f"{split}_{name}": x for name, x in translator.scores(pairs, team=team).items()}
        bleu, untokenised, chrf = (measures[f"test_{name}"] for name in ("bleu", "bleu_tok_none", "chrf"))
        summary = f"test BLEU {bleu:.2f} ({untokenised:.2f} with -tok none), chrF {chrf:.2f}"
        return Outcome(measures, summary)

    @classmethod
    def load(cls, run: Run, settings: TranslationSettings, best: Checkpoint) -> Translator:
        tokenizer = run.parse(tokenizers.file_of(settings.tokens), tokenizers.parser(settings.tokens))
        return Translator(Network(settings), tokenizer, best, run)

    def _padded(self, pairs: EncodedPairs, chosen: np.ndarray, rows: int) -> Arrays:
        needed = padded_length(pairs.lengths[chosen].max(0)).tolist()
        shape = next((shape for shape in self._shapes if shape[0] >= needed[0] and shape[1] >= needed[1]), needed)
        sources, targets = pairs.side(0, chosen), pairs.side(1, chosen)
        return {"source": padded_rows(sources, rows, shape[0]), "target": padded_rows(targets, rows, shape[1])}

    def _nats(self, weights: Weights, source: tf.Tensor, target: tf.Tensor, noise: Noise | None) -> tf.Tensor:
        features = flat(self.network.features(weights, source, target, noise))
        ids = tf.reshape(tf.transpose(target), [-1])
        table, bias = tf.cast(weights["embedding"], features.dtype), weights["softmax_bias"]
        smoothing = 0.0 if noise is None else LABEL_SMOOTHING
        return softmax_loss(features, table, bias, tf.maximum(ids, 0), wide(ids >= 0), smoothing)

    def _encoded(self, split: str, sentences: Pairs) -> EncodedPairs:
        pairs = EncodedPairs(self.tokenizer, sentences, MAX_TRAINING_SUBWORDS)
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


def _digest(splits: dict[str, Pairs], words: list[str]) -> str:
    """Of `repr((sorted(splits.items()), words))`, which stored runs have, without holding all that text."""

    def pieces() -> Iterator[str]:
        for place, (split, pairs) in enumerate(sorted(splits.items())):
            yield f"{', ' if place else '(['}({split!r}, ["
            yield from (", " * bool(at) + repr(pairs[at : at + 1000])[1:-1] for at in range(0, len(pairs), 1000))
            yield "])"
        yield f"], {words!r})"

    hashed = hashlib.sha256()
    for piece in pieces():
        hashed.update(piece.encode())
    return hashed.hexdigest()
