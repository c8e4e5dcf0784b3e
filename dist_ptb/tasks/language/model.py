"""A trained language model, as users call it."""

import io
import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dist_ptb.data import text
from dist_ptb.data.vocabulary import Vocabulary
from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.tasks.language import cache as continuous_cache
from dist_ptb.tasks.language.export import export
from dist_ptb.tasks.language.generation import Sampler
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.language.streams import Streams

_LINES_AT_ONCE = 8192


@dataclass(frozen=True)
class Score:
    """One line's tokens, with its end mark. A blank line has none."""

    tokens: list[str]
    log_probs: np.ndarray  # Natural logarithms
    unknown: np.ndarray

    @property
    def log_prob(self) -> float:
        return float(self.log_probs.sum(dtype=np.float64))

    @property
    def words(self) -> int:
        return len(self.tokens)


def load(run: Run, checkpoint: Checkpoint) -> "LanguageModel":
    return LanguageModel(run, checkpoint)


def read_vocabulary(run: Run) -> Vocabulary:
    return Vocabulary.from_bytes(run.read("vocab.txt"))


class LanguageModel:
    def __init__(self, run: Run, checkpoint: Checkpoint) -> None:
        self.run, self.vocabulary = run, read_vocabulary(run)
        if len(self.vocabulary) != len(checkpoint.weights["embedding"]):
            raise UserError(f"{run.path / 'vocab.txt'} is not the vocabulary that this run trained with.")
        self.scorer = Scorer(Streams(Network(run.config)), self.vocabulary, checkpoint)
        self._sampler = Sampler(self.scorer)

    def evaluate(self, file: str | Path | None = None, encoding: str = "utf-8", cache: bool = False) -> dict[str, Any]:
        """The perplexity of a file as one stream. Default: the run's test split."""
        mixer = continuous_cache.tuned(self.scorer, self._split("valid")) if cache else None
        state, previous = self.scorer.start, self.vocabulary.end
        words = unknown = 0
        log_prob = cached_log_prob = 0.0
        for ids, unknown_count in self._id_blocks(file, encoding):
            if mixer:
                scores, mixed, state = mixer.score(ids, state, previous)
                cached_log_prob += mixed.sum(dtype=np.float64)
            else:
                scores, state = self.scorer.running(ids, state, previous)
            log_prob += scores.sum(dtype=np.float64)
            words, unknown, previous = words + len(ids), unknown + unknown_count, ids[-1]
        if not words:
            raise UserError(f"{'Standard input' if file == '-' else file} is empty: it has 0 words.")
        result = {"perplexity": math.exp(-log_prob / words), "words": words, "unknown_words": unknown}
        return result | ({"cache_perplexity": math.exp(-cached_log_prob / words)} if mixer else {})

    def score(self, lines: Iterable[str], context: bool = False) -> Iterator[Score]:
        """Scores each line on its own or, with `context`, after the lines before it."""
        remaining = iter([lines] if isinstance(lines, str) else lines)
        groups = iter(lambda: list(islice(remaining, _LINES_AT_ONCE)), [])
        return (score for group in self.score_groups(groups, context) for score in group)

    def score_groups(self, groups: Iterable[list[str]], context: bool = False) -> Iterator[list[Score]]:
        """Like `score`, but answers each group of lines before it reads the next."""
        state = self.scorer.start
        for lines in groups:
            split = (text.split(line, self.run.config.tokens) for line in lines)
            tokens = [[*own, text.END] if own else [] for own in split]
            ids, unknown = self.vocabulary.encode([token for own in tokens for token in own])
            ends = np.cumsum([len(own) for own in tokens])[:-1]
            scores = np.zeros(0, np.float32)
            if len(ids) and context:
                scores, state = self.scorer.running(ids, state)
            elif len(ids):
                scores = np.concatenate(self.scorer.separate([own for own in np.split(ids, ends) if len(own)]))
            yield list(map(Score, tokens, np.split(scores, ends), np.split(unknown, ends)))

    def generate(self, prompt: str = "", words: int = 100, **sampling: Any) -> str:
        """Goes on from `prompt`, which it does not repeat. An end mark counts as a word, and ends a line.

        `sampling` takes `temperature` (0 picks the likeliest word), `top_k`, `top_p` and `seed`.
        """
        return "".join(self.generate_pieces(prompt, words, **sampling))

    def generate_pieces(self, prompt: str = "", words: int = 100, **sampling: Any) -> Iterator[str]:
        """Like `generate`, but yields the text as it is made."""
        kind = self.run.config.tokens
        tokens = [
            token for block in text.token_stream(iter([unicodedata.normalize("NFC", prompt)]), kind) for token in block
        ]
        separator = " " if kind == "word" else ""
        starts_line = True
        for ids in self._sampler.sample(self.vocabulary.encode(tokens)[0], words, **sampling):
            pieces = []
            for word in (self.vocabulary.words[index] for index in ids):
                pieces.append("\n" if word == text.END else ("" if starts_line else separator) + word)
                starts_line = word == text.END
            yield "".join(pieces) if separator else "".join(pieces).replace(text.SPACE, " ")

    def export(self, folder: str | Path) -> None:
        """Writes saved_model/, weights.safetensors, embeddings.txt and vocab.txt into a new or empty folder."""
        export(self.scorer, Path(folder))

    def _split(self, name: str) -> np.ndarray:
        return np.load(io.BytesIO(self.run.read(f"{name}_ids.npy")))

    def _id_blocks(self, file: str | Path | None, encoding: str) -> Iterator[tuple[np.ndarray, int]]:
        if file is None:
            yield self._split("test"), self.run.record["facts"]["test_unknown_words"]
            return
        for tokens in text.token_stream(text.blocks(file, encoding, whole_lines=False), self.run.config.tokens):
            if tokens:
                ids, unknown = self.vocabulary.encode(tokens)
                yield ids, int(unknown.sum())
