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
from dist_ptb.tasks.language import affixes, bigrams
from dist_ptb.tasks.language.corpus_cache import corpus_files, load_corpus
from dist_ptb.tasks.language.model import LanguageModel
from dist_ptb.tasks.language.network import STATE, Network
from dist_ptb.tasks.language.parent import inherit
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.language.scores import bits_per_byte
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.language.shared_stream import shared_nats
from dist_ptb.tasks.language.windows import Windows
from dist_ptb.tasks.language.word_sets import GroupSets, WordSets
from dist_ptb.tasks.sparse import Runs, SparseTask
from dist_ptb.tasks.team import Team
from dist_ptb.text import tokenizers
from dist_ptb.text.padding import PADDING
from dist_ptb.text.vocabulary import SPACE

VALIDATION_ROWS = 20
_SETS = "word sets"  # Among the touched rows: the places in them of each group's words
_LONGEST_LINES = 2000  # Tokens. Text with fewer end marks than that cannot teach where a line ends.


class LanguageTask(SparseTask):
    Settings = LanguageSettings
    reused_files = tokenizers.FILES
    data_label = "corpus"
    unit = "words"
    allowed_worsening = 0.02  # About a tenth more perplexity
    measure = training_measure = "perplexity"

    def setup(self) -> None:
        settings = self.settings
        self._parent_weights: Arrays | None = None
        self.corpus = corpus = load_corpus(settings, self._known_tokenizer(), self.data)
        if corpus.overlap and self.stored_files is None:
            raise UserError(corpus.overlap)
        documents = corpus_files(settings)
        self.sources += tuple(documents.all)
        settings.fit_to_corpus(len(corpus.splits["train"]))
        self.network = Network(settings)
        seed = settings.seed if settings.shift_windows else None
        self.windows = Windows(corpus.splits["train"], settings.batch_size, settings.num_steps, seed)
        self.steps_per_epoch = self.windows.per_epoch
        self._choose_tables()

        self.unit, self._first = corpus.tokenizer.unit, self._first_id()
        self.facts |= {
            "test_unknown_words": corpus.unknown["test"],
            "test_bytes": corpus.sizes.get("test"),
            "first_id": self._first,
        }
        towers = f"{settings.towers} towers of " if settings.towers > 1 else ""
        self.model_description = f"{settings.model}: {towers}{self.network.towers[0].description}"
        can_be_unknown = isinstance(corpus.tokenizer, tokenizers.Words)
        sizes = ", ".join(
            f"{split} {len(ids):,}" + (f" ({corpus.unknown[split] / len(ids):.1%} unknown)" if can_be_unknown else "")
            for split, ids in corpus.splits.items()
        )
        name = settings.data_path or ("PTB" if self.data is None else "the given lines")
        self.data_description = (
            f"{name}{documents.description}: vocabulary {len(corpus.vocabulary):,} {self.unit}; {sizes}"
        )

    def _known_tokenizer(self) -> tokenizers.Tokenizer | None:
        """That of the stored run, or of the one that it starts from."""
        settings, name = self.settings, tokenizers.file_of(self.settings.tokens)
        if self.stored_files is None and settings.init_from:
            parent = Run(settings.init_from)
            tokenizer, self._parent_weights = inherit(settings, parent, has_data=self.data is not None)
            self.is_pretrained, self.sources = True, (parent.path / "vocab.txt",)
            self.facts["parent_id"] = parent.record["run_id"]
            return tokenizer
        stored = (self.stored_files or {}).get(name)
        if settings.init_from and not stored:  # From its first checkpoint on, a run no longer needs its parent.
            raise UserError(f"The run's {name} is missing or damaged. Copy it from the run that it started from.")
        if settings.legacy_text and not settings.init_from:  # Its vocabulary has no checksum, but can be made again.
            return None
        return tokenizers.parser(settings.tokens)(stored) if stored else None

    def _first_id(self) -> int:
        """What a text is taken to follow: an end mark or, if training text has no lines, a space or its last token."""
        train, end = self.corpus.splits["train"], self.corpus.vocabulary.end
        if self.corpus.counts[end] > max(len(train) // _LONGEST_LINES, 1):
            return end
        if self.settings.tokens == "char" and SPACE in self.corpus.vocabulary.ids:
            return self.corpus.vocabulary.ids[SPACE]
        return next((int(index) for index in train[-3:][::-1] if index != end), end)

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
        if settings.decay_all_rows:
            self.catching_up = self.tables
        if settings.affix_rows:
            self.tables += (affixes.TABLE,)
            self._affixes = affixes.of_words(self.corpus.vocabulary.words, settings.affix_rows)
        if settings.bigram_rows:
            self.tables += (bigrams.TABLE,)
            self.large_tables = {bigrams.TABLE: settings.bigram_rows * settings.width}
        if self._by_row:
            steps = self.total_steps if settings.shift_windows else min(self.total_steps, self.steps_per_epoch)
            survey = self.windows, steps, self.corpus.counts, settings.sampled_words
            rows = range(settings.batch_size)
            count = -(-len(rows) // settings.sampled_rows) if settings.sampled_words and settings.sampled_rows else 1
            groups = [share(rows, group, count) for group in range(count)]
            self.word_sets: WordSets | GroupSets = GroupSets(*survey, groups) if count > 1 else WordSets(*survey)

    def group_runs(self, rows: range) -> Runs:
        if not (self._by_row and isinstance(self.word_sets, GroupSets)):
            return ()
        counts = (min(rows.stop, group.stop) - max(rows.start, group.start) for group in self.word_sets.groups)
        return tuple((group, count) for group, count in enumerate(counts) if count > 0)

    def fingerprint(self) -> str:
        return self.corpus.fingerprint

    def footprint(self, rows: int) -> tuple[int, int]:
        settings, words = self.settings, len(self.corpus.vocabulary)
        logits = self.word_sets.size if settings.sampled_words else words
        floats = 2 * logits * min(settings.towers, 2) + settings.towers * self.network.towers[0].floats_per_position()
        return count_weights(self.network.shapes(words)), 4 * rows * settings.num_steps * floats

    def files(self) -> dict[str, bytes]:
        files = self.corpus.tokenizer.files()
        for split in "valid", "test":  # So that `evaluate` needs nothing but the run
            np.save(content := io.BytesIO(), self.corpus.splits[split])
            files[f"{split}_ids.npy"] = content.getvalue()
        return files

    def initial_weights(self) -> Arrays:
        return self._parent_weights or self.network.initial_weights(self.random(), self.corpus.counts)

    def initial_state(self) -> Arrays:
        return {STATE: np.zeros((self.network.state_parts, self.settings.hidden_size), np.float32)}

    def sparse_batch(self, step: int) -> tuple[Arrays, Arrays]:
        longer = self.windows.with_previous(step - 1)
        ids = longer[:, 1:]
        inputs, targets, touched = ids, ids, {}
        if self._by_row:
            words, inputs, *by_group = self.word_sets.choose(ids, self.random(step))
            touched = dict.fromkeys(self._by_row, words)
            targets = inputs if "softmax_bias" in touched else ids
            if by_group:
                touched[_SETS], targets = by_group
        rows = {"inputs": inputs[:, :-1], "targets": targets[:, 1:]}
        if self.settings.bigram_rows:
            touched[bigrams.TABLE], rows["pairs"] = bigrams.touched(longer[:, :-1], self.settings.bigram_rows)
        return rows, touched

    def loss(self, weights: Weights, shard: Any) -> Loss:
        inputs, targets = tf.transpose(shard.rows["inputs"]), shard.rows["targets"]
        state = tuple(tf.unstack(shard.state[STATE], axis=1))
        pairs = tf.transpose(shard.rows["pairs"]) if "pairs" in shard.rows else None
        if self.settings.affix_rows:
            words = shard.touched.get("embedding")
            spelt = tf.constant(self._affixes) if words is None else tf.gather(self._affixes, words)
            weights = weights | {"embedding": affixes.added(weights["embedding"], weights[affixes.TABLE], spelt)}
        features, state = self.network.tower_features(weights, inputs, state, shard.noise, pairs)
        bias = weights["softmax_bias"]
        if "softmax_bias" in shard.touched:  # A word that is seldom in the set stands for many that are not.
            bias -= tf.gather(self.word_sets.log_chance, shard.touched["softmax_bias"])
        all_slices = None
        if workers := shard.workers:  # This worker scores every row, on its own words.
            features = [workers.gather(tower, 1, self.settings.batch_size) for tower in features]
            targets = shard.all_rows["targets"] - workers.local_part(len(self.corpus.vocabulary)).start
            all_slices = workers.stack
        table = tf.cast(weights[self.network.output_table], features[0].dtype)
        losses, start = [], 0
        for group, count in shard.runs or [(None, targets.shape[0])]:
            rows, start = slice(start, start + count), start + count
            group_table, group_bias = table, bias
            if group is not None:
                group_table, group_bias = (tf.gather(x, shard.touched[_SETS][group]) for x in (table, bias))
            group_targets = tf.reshape(tf.transpose(targets[rows]), [-1])
            for x, columns in zip(features, self.network.columns(group_table), strict=True):
                x = x if count == targets.shape[0] else x[:, rows]
                losses.append(softmax_loss(flat(x), columns, group_bias, group_targets, all_slices=all_slices))
        total = tf.add_n(losses)
        # The value is the towers' mean, but each gets the gradient that it would have alone.
        mean = total - tf.stop_gradient(total - total / len(features))
        return Loss(mean, inputs.shape.num_elements(), {STATE: tf.stack(state, 1)})

    def validate(self, weights: Weights, worker: int, workers: int) -> Sums:
        ids = self.corpus.splits["valid"]
        rows = share(range(VALIDATION_ROWS), worker, workers)
        if not rows:
            return {"loss": 0.0, "count": 0}
        length = -(-len(ids) // VALIDATION_ROWS)
        places = np.arange(length)[:, None] + np.array(rows) * length  # [time, rows]
        inputs = np.where(places > 0, ids.take(places - 1, mode="clip"), self._first)
        targets = np.where(places < len(ids), ids.take(places, mode="clip"), PADDING)
        scorer = Scorer(self.network, affixes.merged(weights, self.corpus.vocabulary.words), self._first)
        scores, _ = scorer.rows(inputs, targets, self.network.zero_state(len(rows)))
        return {"loss": -scores.sum(dtype=np.float64), "count": (targets >= 0).sum()}

    def measures(self, sums: Sums) -> dict[str, float]:
        return self._measures("valid", float(sums["loss"]))

    def test_together(self, best: Checkpoint, team: Team) -> Outcome:
        scorer = Scorer.of(self.network, best, self.corpus.vocabulary.words, self._first)
        measures = self._measures("test", shared_nats(scorer, self.corpus.splits["test"][:], team))
        bits = f", {measures['bits_per_byte']:.3f} bits per byte" if "bits_per_byte" in measures else ""
        summary = f"test perplexity {measures['perplexity']:.2f}{bits}"
        return Outcome({f"test_{name}": value for name, value in measures.items()}, summary)

    def _measures(self, split: str, nats: float) -> dict[str, float]:
        corpus = self.corpus
        perplexity = self.measured(nats / len(corpus.splits[split]))
        return {"perplexity": perplexity} | bits_per_byte(nats, corpus.sizes.get(split), corpus.unknown[split])

    @classmethod
    def load(cls, run: Run, settings: LanguageSettings, best: Checkpoint) -> LanguageModel:
        return LanguageModel(run, settings, best)
