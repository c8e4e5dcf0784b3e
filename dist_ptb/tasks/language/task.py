"""Training a language model on windows of running text."""

import io
import zlib
from dataclasses import replace

import numpy as np
import tensorflow as tf

from dist_ptb.config import Config, differences
from dist_ptb.data.corpus import Corpus
from dist_ptb.data.corpus_cache import load_corpus
from dist_ptb.data.windows import Windows
from dist_ptb.data.word_sets import WordSets
from dist_ptb.errors import UserError
from dist_ptb.nn.cells import State
from dist_ptb.nn.compiled import Weights, flat
from dist_ptb.nn.layers import Arrays
from dist_ptb.nn.softmax import softmax_loss
from dist_ptb.presets import Settings, fit_to_corpus
from dist_ptb.shares import share
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.tasks.base import Batch, Lane, Outcome, Task
from dist_ptb.tasks.language.model import read_vocabulary
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.language.streams import Streams

VALIDATION_ROWS = 20
_INHERITED = (
    "tokens",
    "vocab_size",
    "min_count",
    "cell",
    "hidden_size",
    "embedding_size",
    "num_layers",
    "towers",
    "tied",
)


def create(config: Config, given: Settings) -> "LanguageTask":
    vocabulary = start = None
    if config.init_from:
        run = Run(config.init_from).require("language")
        inherited = {name: getattr(run.config, name) for name in _INHERITED}
        asked = {name: given[name] for name in _INHERITED if name in given}
        if changed := differences(asked, inherited, "now", f"in {run.path}"):
            raise UserError(f"--init_from keeps the network and its vocabulary, but {changed}.")
        config = replace(config, **inherited)
        vocabulary, start = read_vocabulary(run), run.checkpoints.best().weights
    corpus = load_corpus(config, vocabulary)
    return LanguageTask(fit_to_corpus(config, given, len(corpus.splits["train"])), corpus, start)


class LanguageTask(Task):
    def __init__(self, config: Config, corpus: Corpus, start: Arrays | None = None) -> None:
        self.config, self.corpus, self._start = config, corpus, start
        self.network = Network(config)
        self.streams = Streams(self.network)
        self.state_parts = self.network.state_parts
        self.fingerprint = corpus.fingerprint
        if start:
            self.fingerprint += f"+{zlib.crc32(start['embedding'].tobytes()):08x}"
        self.facts = {"test_unknown_words": corpus.unknown["test"]}
        sizes = ", ".join(
            f"{split} {len(ids):,} ({corpus.unknown[split] / len(ids):.1%} unknown)"
            for split, ids in corpus.splits.items()
        )
        self.description = f"{config.data_path or 'PTB'}: vocabulary {len(corpus.vocabulary):,}; {sizes}"

        # The tutorial reads the same windows in every epoch.
        seed = None if config.follows_tutorial else config.seed
        self.windows = Windows(corpus.splits["train"], config.batch_size, config.num_steps, seed)
        self.steps_per_epoch = self.windows.per_epoch

        self.tables = ("embedding",)
        self._by_row: tuple[str, ...] = () if config.tied else ("embedding",)
        if config.sampled_words:
            self.training_measure = "sampled perplexity"  # Lower than the true one
            self.tables = ("embedding",) if config.tied else ("embedding", "softmax")
            self._by_row = (*self.tables, "softmax_bias")
        elif config.follows_tutorial and not config.tied:
            # Slices send each word's features and their gradient, in place of the table's gradient.
            is_cheaper = 4 * config.batch_size * config.num_steps < len(corpus.vocabulary)
            self.sliceable = ("softmax", "softmax_bias") if is_cheaper else ()
        if self._by_row:
            distinct_steps = min(self.total_steps, self.steps_per_epoch) if seed is None else self.total_steps
            batches = (self.windows[index] for index in range(distinct_steps))
            self.word_sets = WordSets(batches, corpus.counts, config.sampled_words)

    def files(self) -> dict[str, bytes]:
        files = {"vocab.txt": self.corpus.vocabulary.to_bytes()}
        for split in "valid", "test":  # So that `evaluate` needs nothing but the run
            np.save(content := io.BytesIO(), self.corpus.splits[split])
            files[f"{split}_ids.npy"] = content.getvalue()
        return files

    def initial_weights(self) -> Arrays:
        return self._start or self.network.initial_weights(self.random(), self.corpus.counts)

    def batch(self, step: int) -> Batch:
        ids = self.windows[step - 1]
        inputs, targets, touched = ids, ids, {}
        if self._by_row:  # These weights are read by place in the step's set of words.
            words, inputs = self.word_sets.choose(ids, self.random(step))
            touched = dict.fromkeys(self._by_row, words)
            targets = inputs if "softmax_bias" in touched else ids
        return Batch({"inputs": inputs[:, :-1], "targets": targets[:, 1:]}, targets[:, 1:].size, touched)

    def loss(self, weights: Weights, lane: Lane) -> tuple[tf.Tensor, State]:
        inputs, targets = tf.transpose(lane.rows["inputs"]), lane.rows["targets"]
        features, state = self.network.tower_features(weights, inputs, lane.state, lane.noise)
        bias = weights["softmax_bias"]
        if "softmax_bias" in lane.touched:  # A word that is seldom in the set stands for many that are not.
            bias -= tf.gather(self.word_sets.log_chance, lane.touched["softmax_bias"])
        all_slices = None
        if peers := lane.peers:  # This worker scores every row, on its own words.
            features = [peers.gather(own, 1, self.config.batch_size) for own in features]
            targets = lane.all_rows["targets"] - peers.own(len(self.corpus.vocabulary)).start
            all_slices = peers.stack
        table = tf.cast(weights[self.network.output_table], features[0].dtype)
        targets = tf.reshape(tf.transpose(targets), [-1])
        towers = zip(features, self.network.columns(table), strict=True)
        total = tf.add_n([softmax_loss(flat(own), part, bias, targets, all_slices=all_slices) for own, part in towers])
        # The value is the towers' mean, but each gets the gradient that it would have alone.
        return total - tf.stop_gradient(total - total / len(features)), state

    def validate(self, weights: Weights, worker: int, workers: int) -> tuple[float, float]:
        ids = self.corpus.splits["valid"]
        mine = share(range(VALIDATION_ROWS), worker, workers)
        if not mine:
            return 0.0, 0
        length = -(-len(ids) // VALIDATION_ROWS)
        places = np.arange(length)[:, None] + np.array(mine) * length  # [time, rows]
        inputs = np.where(places > 0, ids.take(places - 1, mode="clip"), self.corpus.vocabulary.end)
        targets = np.where(places < len(ids), ids.take(places, mode="clip"), -1)
        scores, _ = self.streams.score(weights, inputs, targets, self.network.zero_state(len(mine)))
        return -float(scores.sum(dtype=np.float64)), int((targets >= 0).sum())

    def finish(self, best: Checkpoint) -> Outcome:
        scorer = Scorer(self.streams, self.corpus.vocabulary, best)
        test = self.corpus.splits["test"]
        perplexity = self.measured(-float(scorer.running(test, scorer.start)[0].sum(dtype=np.float64)) / len(test))
        return Outcome({"test_perplexity": perplexity}, f"test perplexity {perplexity:.2f}")
