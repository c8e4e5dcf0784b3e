"""Training a language model on windows of running text."""

import io
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.compiled import Weights, flat
from dist_ptb.nn.layers import Arrays, count_weights
from dist_ptb.nn.softmax import softmax_loss
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.system.shares import share
from dist_ptb.tasks.base import Loss, Outcome, Sums
from dist_ptb.tasks.language.corpus_cache import corpus_files, load_corpus
from dist_ptb.tasks.language.model import LanguageModel
from dist_ptb.tasks.language.network import STATE, Network
from dist_ptb.tasks.language.parent import inherit
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.language.windows import Windows
from dist_ptb.tasks.language.word_sets import WordSets
from dist_ptb.tasks.sparse import SparseTask
from dist_ptb.text.padding import PADDING
from dist_ptb.text.vocabulary import Vocabulary

VALIDATION_ROWS = 20


class LanguageTask(SparseTask):
    Settings = LanguageSettings
    reused_files = ("vocab.txt",)
    data_label = "corpus"
    unit = "words"
    allowed_worsening = 0.02  # About a tenth more perplexity
    measure = training_measure = "perplexity"

    def setup(self) -> None:
        settings = self.settings
        self._parent_weights: Arrays | None = None
        vocabulary = self._inherited_vocabulary() if settings.init_from else None
        self.corpus = corpus = load_corpus(settings, vocabulary, self.data)
        if corpus.overlap and self.stored_files is None:
            raise UserError(corpus.overlap)
        self.sources += tuple(corpus_files(settings).values())
        settings.fit_to_corpus(len(corpus.splits["train"]))
        self.network = Network(settings)
        seed = settings.seed if settings.shift_windows else None
        self.windows = Windows(corpus.splits["train"], settings.batch_size, settings.num_steps, seed)
        self.steps_per_epoch = self.windows.per_epoch
        self._choose_tables()

        self.facts["test_unknown_words"] = corpus.unknown["test"]
        towers = f"{settings.towers} towers of " if settings.towers > 1 else ""
        self.model_description = f"{settings.model}: {towers}{self.network.towers[0].description}"
        sizes = ", ".join(
            f"{split} {len(ids):,} ({corpus.unknown[split] / len(ids):.1%} unknown)"
            for split, ids in corpus.splits.items()
        )
        name = settings.data_path or ("PTB" if self.data is None else "the given lines")
        self.data_description = f"{name}: vocabulary {len(corpus.vocabulary):,}; {sizes}"

    def _inherited_vocabulary(self) -> Vocabulary:
        if self.stored_files is not None:  # From its first checkpoint on, a run no longer needs its parent.
            if "vocab.txt" not in self.stored_files:
                raise UserError("The run's vocab.txt is missing or damaged. Copy it from the run that it started from.")
            return Vocabulary.from_bytes(self.stored_files["vocab.txt"])
        parent = Run(self.settings.init_from)
        vocabulary, self._parent_weights = inherit(self.settings, parent, has_data=self.data is not None)
        self.is_pretrained, self.sources = True, (parent.path / "vocab.txt",)
        self.facts["parent_id"] = parent.record["run_id"]
        return vocabulary

    def _choose_tables(self) -> None:
        """Which weights are read by place in each step's set of words, and which may be sliced."""
        settings, words = self.settings, len(self.corpus.vocabulary)
        self.tables = ("embedding",)
        self._by_row: tuple[str, ...] = () if settings.tied else ("embedding",)
        if settings.sampled_words:
            self.training_measure = "sampled perplexity"  # Lower than the true one
            self.tables = ("embedding",) if settings.tied else ("embedding", "softmax")
            self._by_row = (*self.tables, "softmax_bias")
        elif not settings.tied and 4 * settings.batch_size * settings.num_steps < words:
            # Slices send each word's features and their gradient, which is then less than the table's gradient.
            self.sliceable = "softmax", "softmax_bias"
        if self._by_row:
            steps = self.total_steps if settings.shift_windows else min(self.total_steps, self.steps_per_epoch)
            self.word_sets = WordSets(self.windows, steps, self.corpus.counts, settings.sampled_words)

    def fingerprint(self) -> str:
        return self.corpus.fingerprint

    def footprint(self, rows: int) -> tuple[int, int]:
        settings, words = self.settings, len(self.corpus.vocabulary)
        logits = self.word_sets.size if settings.sampled_words else words
        floats = 2 * logits * min(settings.towers, 2) + settings.towers * self.network.towers[0].floats_per_position()
        return count_weights(self.network.shapes(words)), 4 * rows * settings.num_steps * floats

    def files(self) -> dict[str, bytes]:
        files = {"vocab.txt": self.corpus.vocabulary.to_bytes()}
        for split in "valid", "test":  # So that `evaluate` needs nothing but the run
            np.save(content := io.BytesIO(), self.corpus.splits[split])
            files[f"{split}_ids.npy"] = content.getvalue()
        return files

    def initial_weights(self) -> Arrays:
        return self._parent_weights or self.network.initial_weights(self.random(), self.corpus.counts)

    def initial_state(self) -> Arrays:
        return {STATE: np.zeros((self.network.state_parts, self.settings.hidden_size), np.float32)}

    def sparse_batch(self, step: int) -> tuple[Arrays, Arrays]:
        ids = self.windows[step - 1]
        inputs, targets, touched = ids, ids, {}
        if self._by_row:
            words, inputs = self.word_sets.choose(ids, self.random(step))
            touched = dict.fromkeys(self._by_row, words)
            targets = inputs if "softmax_bias" in touched else ids
        return {"inputs": inputs[:, :-1], "targets": targets[:, 1:]}, touched

    def loss(self, weights: Weights, shard: Any) -> Loss:
        inputs, targets = tf.transpose(shard.rows["inputs"]), shard.rows["targets"]
        state = tuple(tf.unstack(shard.state[STATE], axis=1))
        features, state = self.network.tower_features(weights, inputs, state, shard.noise)
        bias = weights["softmax_bias"]
        if "softmax_bias" in shard.touched:  # A word that is seldom in the set stands for many that are not.
            bias -= tf.gather(self.word_sets.log_chance, shard.touched["softmax_bias"])
        all_slices = None
        if workers := shard.workers:  # This worker scores every row, on its own words.
            features = [workers.gather(tower, 1, self.settings.batch_size) for tower in features]
            targets = shard.all_rows["targets"] - workers.local_part(len(self.corpus.vocabulary)).start
            all_slices = workers.stack
        table = tf.cast(weights[self.network.output_table], features[0].dtype)
        targets = tf.reshape(tf.transpose(targets), [-1])
        towers = zip(features, self.network.columns(table), strict=True)
        total = tf.add_n(
            [softmax_loss(flat(x), columns, bias, targets, all_slices=all_slices) for x, columns in towers]
        )
        # The value is the towers' mean, but each gets the gradient that it would have alone.
        mean = total - tf.stop_gradient(total - total / len(features))
        return Loss(mean, inputs.shape.num_elements(), {STATE: tf.stack(state, 1)})

    def validate(self, weights: Weights, worker: int, workers: int) -> Sums:
        ids, end = self.corpus.splits["valid"], self.corpus.vocabulary.end
        rows = share(range(VALIDATION_ROWS), worker, workers)
        if not rows:
            return {"loss": 0.0, "count": 0}
        length = -(-len(ids) // VALIDATION_ROWS)
        places = np.arange(length)[:, None] + np.array(rows) * length  # [time, rows]
        inputs = np.where(places > 0, ids.take(places - 1, mode="clip"), end)
        targets = np.where(places < len(ids), ids.take(places, mode="clip"), PADDING)
        scores, _ = Scorer(self.network, weights, end).rows(inputs, targets, self.network.zero_state(len(rows)))
        return {"loss": -scores.sum(dtype=np.float64), "count": (targets >= 0).sum()}

    def test(self, best: Checkpoint) -> Outcome:
        scorer, ids = Scorer.of(self.network, best, self.corpus.vocabulary.end), self.corpus.splits["test"]
        perplexity = self.measured(-float(scorer.running(ids, scorer.start)[0].sum(dtype=np.float64)) / len(ids))
        return Outcome({"test_perplexity": perplexity}, f"test perplexity {perplexity:.2f}")

    @classmethod
    def load(cls, run: Run, settings: LanguageSettings, best: Checkpoint) -> LanguageModel:
        return LanguageModel(run, settings, best)
