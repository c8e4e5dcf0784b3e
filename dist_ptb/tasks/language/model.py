"""A trained language model, as users call it."""

import io
import math
from collections.abc import Iterable, Iterator
from itertools import batched, tee
from pathlib import Path
from typing import Any

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.exported import Export
from dist_ptb.store.run import Run
from dist_ptb.system.files import location
from dist_ptb.tasks.language import cache as continuous_cache
from dist_ptb.tasks.language.dynamic import Learner
from dist_ptb.tasks.language.export import export
from dist_ptb.tasks.language.generation import Sampler, Sampling
from dist_ptb.tasks.language.network import Network
from dist_ptb.tasks.language.scorer import Scorer
from dist_ptb.tasks.language.scores import Score, bits_per_byte
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.text import reading, records, tokenizers
from dist_ptb.text.vocabulary import Encoded

LINES_AT_ONCE = 8192


def read_tokenizer(run: Run, network: Network, checkpoint: Checkpoint) -> tokenizers.Tokenizer:
    """Also refuses a checkpoint that does not fit it and the network."""
    name = tokenizers.file_of(network.settings.tokens)
    tokenizer = run.parse(name, tokenizers.parser(network.settings.tokens))
    vocabulary = tokenizer.vocabulary
    if not len(vocabulary) == len(vocabulary.ids) == len(checkpoint.weights.get("embedding", ())):
        raise run.damaged(name, "it is not the vocabulary that this run trained with")
    checkpoint.require_weights(network.shapes(len(vocabulary)))
    return tokenizer


class LanguageModel:
    """What `api.load` returns for a language run or its export."""

    def __init__(self, run: Run, settings: LanguageSettings, checkpoint: Checkpoint) -> None:
        self.run, self.settings, self.network = run, settings, Network(settings)
        self.tokenizer = read_tokenizer(run, self.network, checkpoint)
        self.vocabulary = self.tokenizer.vocabulary
        first = self._fact("first_id", self.vocabulary.end)
        self.scorer = Scorer.of(self.network, checkpoint, self.vocabulary.words, first)
        self._has_lines = first == self.vocabulary.end  # If not, it never learned what an end mark costs.
        self._sampler = Sampler(self.scorer, self.tokenizer)

    def evaluate(
        self,
        file: Any = None,
        encoding: str = "utf-8",
        cache: bool = False,
        text_field: str = "",
        dynamic: bool = False,
    ) -> dict[str, Any]:
        """Reads a file or a list of lines as one stream, or else the run's test split.

        Returns `perplexity`, `bits_per_byte`, `log_prob`, `words` and `unknown_words`. With `cache` or `dynamic`,
        it adds `cache_perplexity` or `dynamic_perplexity`.
        """
        source = None if file is None else reading.as_source(file)
        mixer = continuous_cache.tuned(self.scorer, self._split("valid")) if cache else None
        learner = Learner(self.scorer, self._split("valid")) if dynamic else None
        state, previous = self.scorer.start, self.scorer.first
        words = unknown = text_bytes = 0
        log_prob = cached_log_prob = 0.0
        for ids, unknown_count, size in self._id_blocks(source, encoding, text_field):
            words, unknown, text_bytes = words + len(ids), unknown + unknown_count, text_bytes + size
            if not len(ids):
                continue
            if learner:
                learner.read(ids)
            if mixer:
                scores, mixed, state = mixer.score(ids, state, previous)
                cached_log_prob += float(mixed.sum(dtype=np.float64))
            else:
                scores, state = self.scorer.running(ids, state, previous)
            log_prob, previous = log_prob + float(scores.sum(dtype=np.float64)), ids[-1]
        if not words:
            raise UserError(f"There are 0 words in {reading.name_of(source or '')}: it is empty.")
        return {
            "perplexity": math.exp(-log_prob / words),
            **bits_per_byte(-log_prob, text_bytes, unknown),
            "log_prob": log_prob,
            "words": words,
            "unknown_words": unknown,
            **({"cache_perplexity": math.exp(-cached_log_prob / words)} if mixer else {}),
            **({"dynamic_perplexity": math.exp(-learner.log_prob / words)} if learner else {}),
        }

    def score(self, lines: Iterable[str], context: bool = False) -> Iterator[Score]:
        """Yields a `Score` for each line, read on its own or, with `context`, after the lines before it."""
        groups = map(list, batched([lines] if isinstance(lines, str) else lines, LINES_AT_ONCE, strict=False))
        return (score for group in self.score_groups(groups, context) for score in group)

    def score_groups(self, groups: Iterable[list[str]], context: bool = False) -> Iterator[list[Score]]:
        """Like `score`, but answers each group of lines before it reads the next."""
        state, previous = self.scorer.start, self.scorer.first
        for lines in groups:
            lines = [reading.normalised(line).removesuffix("\n") for line in lines]
            encoded = self.tokenizer.encode_lines(lines)
            for index, (line, (ids, unknown)) in enumerate(zip(lines, encoded, strict=True)):
                kept = 0 if not (context or line.strip()) else len(ids) if self._has_lines else max(len(ids) - 1, 0)
                encoded[index] = Encoded(ids[:kept], unknown[:kept])
            sentences = [ids for ids, _ in encoded if len(ids)]
            scores = np.zeros(0, np.float32)
            if sentences and context:
                scores, state = self.scorer.running(np.concatenate(sentences), state, previous)
                previous = sentences[-1][-1]
            elif sentences:
                scores = np.concatenate(self.scorer.separate(sentences))
            parts = np.split(scores, np.cumsum([len(ids) for ids, _ in encoded])[:-1])
            yield [
                Score(log_probs, f"{line}\n", tokens, self.tokenizer)
                for log_probs, line, tokens in zip(parts, lines, encoded, strict=False)
            ]

    def generate(self, prompt: str = "", words: int = 100, **sampling: Any) -> str:
        """Returns text that goes on from `prompt`, without the prompt. A line end counts as one of the `words`.

        `sampling` takes `temperature` (0 picks the likeliest word), `top_k`, `top_p`, `seed` and `allow_unknown`.
        """
        return "".join(self.generate_pieces(prompt, words, **sampling))

    def generate_pieces(self, prompt: str = "", words: int = 100, **sampling: Any) -> Iterator[str]:
        """Like `generate`, but yields the text as it is made."""
        return self._sampler.text(reading.normalised(prompt), words, Sampling(**sampling))

    def export(self, folder: str | Path) -> None:
        """Writes a SavedModel, the weights, the word vectors and the tokenizer into a new or empty folder."""
        export(self.run, self.scorer, self.tokenizer, location(folder))

    def _split(self, name: str) -> np.ndarray:
        def parse(content: bytes) -> np.ndarray:
            ids = np.load(io.BytesIO(content))
            if not (ids.dtype == np.int32 and 0 <= ids.min() <= ids.max() < len(self.vocabulary)):
                raise ValueError("not this vocabulary's ids")
            return ids

        if isinstance(self.run, Export):
            raise UserError(f"An export has no {name} text. Give its run, or a FILE without --cache and --dynamic.")
        return self.run.parse(f"{name}_ids.npy", parse)

    def _fact(self, name: str, default: int | None = None) -> int:
        value = self.run.record["facts"].get(name, default)
        if not isinstance(value, int) or (name == "first_id" and value not in range(len(self.vocabulary))):
            raise self.run.damaged("config.json", f"{name} is missing or malformed")
        return value

    def _id_blocks(
        self, source: reading.Source | None, encoding: str, text_field: str
    ) -> Iterator[tuple[np.ndarray, int, int]]:
        """Ids, the count of unknown words among them, and the bytes of their text."""
        if source is None:
            has_size = self.run.record["facts"].get("test_bytes") is not None
            yield self._split("test"), self._fact("test_unknown_words"), self._fact("test_bytes") if has_size else 0
            return
        blocks, copies = tee(records.running_text(source, encoding, text_field))
        for block, (ids, unknown) in zip(copies, self.tokenizer.stream(blocks), strict=True):
            yield ids, int(unknown.sum()), len(block.encode())
