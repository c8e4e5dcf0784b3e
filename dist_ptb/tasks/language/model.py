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

from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.system.files import local_path
from dist_ptb.tasks.language import cache as continuous_cache
from dist_ptb.tasks.language.export import export
from dist_ptb.tasks.language.generation import Sampler
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.text import reading
from dist_ptb.text.tokenizers import TOKENIZERS
from dist_ptb.text.vocabulary import END, Vocabulary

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


def read_vocabulary(run: Run, network: Network, checkpoint: Checkpoint) -> Vocabulary:
    """Also refuses a checkpoint that does not fit it and the network."""
    vocabulary = run.parse("vocab.txt", Vocabulary.from_bytes)
    if not len(vocabulary) == len(vocabulary.ids) == len(checkpoint.weights.get("embedding", ())):
        raise run.damaged("vocab.txt", "it is not the vocabulary that this run trained with")
    checkpoint.require_weights(network.shapes(len(vocabulary)))
    return vocabulary


class LanguageModel:
    def __init__(self, run: Run, settings: LanguageSettings, checkpoint: Checkpoint) -> None:
        self.run, self.settings, self.network = run, settings, Network(settings)
        self.tokenizer, self.vocabulary = TOKENIZERS[settings.tokens], read_vocabulary(run, self.network, checkpoint)
        self.scorer = Scorer.of(self.network, checkpoint, self.vocabulary.end)
        self._sampler = Sampler(self.scorer)

    def evaluate(self, file: Any = None, encoding: str = "utf-8", cache: bool = False) -> dict[str, Any]:
        """The perplexity of a file, or of a list of lines, as one stream. Default: the run's test split."""
        source = None if file is None else reading.as_source(file)
        mixer = continuous_cache.tuned(self.scorer, self._split("valid")) if cache else None
        state, previous = self.scorer.start, self.vocabulary.end
        words = unknown = 0
        log_prob = cached_log_prob = 0.0
        for ids, unknown_count in self._id_blocks(source, encoding):
            if mixer:
                scores, mixed, state = mixer.score(ids, state, previous)
                cached_log_prob += mixed.sum(dtype=np.float64)
            else:
                scores, state = self.scorer.running(ids, state, previous)
            log_prob += scores.sum(dtype=np.float64)
            words, unknown, previous = words + len(ids), unknown + unknown_count, ids[-1]
        if not words:
            raise UserError(f"There are 0 words in {reading.name_of(source or '')}: it is empty.")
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
            tokens = [[*line, END] if line else [] for line in map(self.tokenizer.split, lines)]
            ids, unknown = self.vocabulary.encode([token for line in tokens for token in line])
            ends = np.cumsum([len(line) for line in tokens])[:-1]
            scores = np.zeros(0, np.float32)
            if len(ids) and context:
                scores, state = self.scorer.running(ids, state)
            elif len(ids):
                scores = np.concatenate(self.scorer.separate([line for line in np.split(ids, ends) if len(line)]))
            yield list(map(Score, tokens, np.split(scores, ends), np.split(unknown, ends)))

    def generate(self, prompt: str = "", words: int = 100, **sampling: Any) -> str:
        """Goes on from `prompt`, which it does not repeat. An end mark counts as a word, and ends a line.

        `sampling` takes `temperature` (0 picks the likeliest word), `top_k`, `top_p` and `seed`.
        """
        return "".join(self.generate_pieces(prompt, words, **sampling))

    def generate_pieces(self, prompt: str = "", words: int = 100, **sampling: Any) -> Iterator[str]:
        """Like `generate`, but yields the text as it is made."""
        (tokens,) = self.tokenizer.stream([unicodedata.normalize("NFC", prompt)])
        starts_line = True
        for ids in self._sampler.sample(self.vocabulary.encode(tokens)[0], words, **sampling):
            pieces = []
            for token in (self.vocabulary.words[index] for index in ids):
                gap = "" if starts_line else self.tokenizer.separator
                pieces.append("\n" if token == END else gap + self.tokenizer.join([token]))
                starts_line = token == END
            yield "".join(pieces)

    def export(self, folder: str | Path) -> None:
        """Writes saved_model/, weights.safetensors, embeddings.txt and vocab.txt into a new or empty folder."""
        export(self.scorer, self.vocabulary, local_path(folder), self.run.path / "vocab.txt")

    def _split(self, name: str) -> np.ndarray:
        def parse(content: bytes) -> np.ndarray:
            ids = np.load(io.BytesIO(content))
            if not (ids.dtype == np.int32 and 0 <= ids.min() <= ids.max() < len(self.vocabulary)):
                raise ValueError("not this vocabulary's ids")
            return ids

        return self.run.parse(f"{name}_ids.npy", parse)

    def _id_blocks(self, source: reading.Source | None, encoding: str) -> Iterator[tuple[np.ndarray, int]]:
        if source is None:
            if not isinstance(unknown_words := self.run.record["facts"].get("test_unknown_words"), int):
                raise self.run.damaged("config.json", "test_unknown_words is missing")
            yield self._split("test"), unknown_words
            return
        for tokens in self.tokenizer.stream(reading.blocks(source, encoding, whole_lines=False)):
            if tokens:
                ids, unknown = self.vocabulary.encode(tokens)
                yield ids, int(unknown.sum())
