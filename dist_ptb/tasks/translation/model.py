"""A trained translator, as users call it."""

import copy
import json
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import graph
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.store.run import Run
from dist_ptb.system.files import location, write_within
from dist_ptb.system.resources import usable_cores
from dist_ptb.tasks.team import ALONE, Team
from dist_ptb.tasks.translation import attention
from dist_ptb.tasks.translation.encoded import sentence_ids
from dist_ptb.tasks.translation.lengths import padded
from dist_ptb.tasks.translation.network import Network, Source
from dist_ptb.tasks.translation.pairs import Pairs, from_python, read_pairs, tidied
from dist_ptb.tasks.translation.search import Found, beam_search
from dist_ptb.text.reading import as_source
from dist_ptb.text.tokenizers import END_ID, UNKNOWN_ID, Tokenizer

TEST_FILE = "test_pairs.json"
MAX_SUBWORDS = 1000
MAX_BEAM = 100
_ROWS = 64
_GROUP = 64


def likeliest(logits: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's `count` highest log-probabilities and their ids.

    They lie in the `count` groups with the highest peaks, and top_k is slow, so it sees only those.
    """
    groups = tf.reshape(tf.nn.softmax(logits), [-1, logits.shape[1] // _GROUP, _GROUP])
    _, chosen = tf.math.top_k(tf.reduce_max(groups, 2), min(count, groups.shape[1]))
    candidates = tf.reshape(tf.gather(groups, chosen, batch_dims=1), [-1, chosen.shape[1] * _GROUP])
    probabilities, places = tf.math.top_k(candidates, count)
    return tf.math.log(probabilities), tf.gather(chosen, places // _GROUP, batch_dims=1) * _GROUP + places % _GROUP


class Hypothesis(NamedTuple):
    """A translation, its natural log-probability with the end mark, and that for each token, which ranks it."""

    translation: str
    log_prob: float
    score: float


class Translator:
    """What `api.load` returns for a translation run."""

    def __init__(self, network: Network, tokenizer: Tokenizer, checkpoint: Checkpoint, run: Run | None = None) -> None:
        self.network, self.tokenizer, self._run = network, tokenizer, run
        checkpoint.require_weights(network.shapes(len(tokenizer.vocabulary)))
        arrays = checkpoint.weights
        is_unknown = np.arange(len(tokenizer.vocabulary)) == UNKNOWN_ID
        arrays["softmax_bias"] = np.where(is_unknown, -1e9, arrays["softmax_bias"])
        for name, filler in ("embedding", 0), ("softmax_bias", -1e9):  # Whole groups, for `likeliest`
            spare = [(0, -len(arrays[name]) % _GROUP), (0, 0)][: arrays[name].ndim]
            arrays[name] = np.pad(arrays[name], spare, constant_values=filler)
        self.weights = {name: tf.Variable(array, dtype=tf.float32) for name, array in arrays.items()}
        self._encode = graph(
            lambda ids: network.encode(self._values(), ids), input_signature=[tf.TensorSpec([None, None], tf.int32)]
        )
        self._steps: dict[int, Any] = {}

    def translate(self, lines: Iterable[str], beam: int = 5) -> list[str]:
        """Returns one translation for each line. A blank line gives a blank line."""
        return [best.translation for best, *_ in self.nbest(lines, 1, beam)]

    def nbest(self, lines: Iterable[str], count: int = 5, beam: int = 5) -> list[list[Hypothesis]]:
        """Returns up to `count` different `Hypothesis` for each line, best first. The beam is at least that wide."""
        groups = [[lines] if isinstance(lines, str) else list(lines)]
        return [found for group in self.translate_groups(groups, beam, count) for _, found in group]

    def translate_groups(
        self, groups: Iterable[list[str]], beam: int = 5, count: int = 1
    ) -> Iterator[list[tuple[str, list[Hypothesis]]]]:
        """Answers each group of lines before it reads the next, and all that come before a line that is too long."""
        _require_width(beam=beam, nbest=count)
        answered = 0
        for lines in groups:
            sources = sentence_ids(self.tokenizer, [tidied(line) for line in lines])
            fitting = list(takewhile(lambda ids: len(ids) <= MAX_SUBWORDS, sources))
            if fitting:
                searched = self._search_all(fitting, max(beam, count))
                yield [(line, self._hypotheses(found, count)) for line, found in zip(lines, searched, strict=False)]
            answered += len(fitting)
            if len(fitting) < len(sources):
                limit = f"{MAX_SUBWORDS} {self.tokenizer.unit}"
                raise UserError(f"Line {answered + 1} has over {limit}. Give a sentence a line.")

    def evaluate(
        self, file: Any = None, references: Any = None, beam: int = 5, encoding: str = "utf-8"
    ) -> dict[str, Any]:
        """Returns BLEU and chrF on pairs, on the lines of `file` and `references`, or else on the run's test pairs.

        A source that is too long to translate counts as an empty translation.
        """
        _require_width(beam=beam)
        if not (pairs := self._pairs(file, references, encoding)):
            raise UserError("There are 0 sentence pairs to evaluate.")
        return self.scores(pairs, beam) | {"pairs": len(pairs)}

    def scores(self, pairs: Pairs, beam: int = 5, team: Team = ALONE) -> dict[str, float]:
        from sacrebleu import BLEU, CHRF

        def translated(sources: list[str]) -> list[list[str]]:
            searched = self._search_all(sentence_ids(self.tokenizer, sources), beam)
            return [[self._hypotheses(own, 1)[0].translation for own in searched]]

        sources, wanted = zip(*pairs, strict=True)
        found = team.map(translated, sources)[0].tolist()
        metrics = {"bleu": BLEU(force=True), "bleu_tok_none": BLEU(force=True, tokenize="none"), "chrf": CHRF()}
        return {name: metric.corpus_score(found, [wanted]).score for name, metric in metrics.items()}

    def attention(self, line: str, beam: int = 5, plot: str | Path = "", source_file: str = "") -> np.ndarray:
        """Returns where each decoder stack looks as it translates the line, as [2, target tokens, source tokens].

        `plot` is a PNG file to draw that into, which is no more readable than the `source_file` of the line.
        """
        _require_width(beam=beam)
        if not self.network.settings.attention:
            raise UserError("The run was trained with --noattention, so there is no attention to show.")
        (source,) = sentence_ids(self.tokenizer, [tidied(line)])
        target = [*self._search_all([source], beam)[0][0].ids, END_ID]
        found = self.network.attention(self._values(), source, target)
        if plot:
            words = self.tokenizer.vocabulary.words
            picture = attention.picture([words[index] for index in source], [words[index] for index in target], found)
            write_within(plot, picture, [location(source_file)] if source_file else [])
        return found

    def _pairs(self, file: Any, references: Any, encoding: str) -> Pairs:
        settings = copy.copy(self.network.settings)
        settings.encoding, settings.legacy_text = encoding, False
        if file is None:
            if not (self._run and TEST_FILE in self._run.record["files"]):
                raise UserError(
                    "This run keeps no test pairs. Give a file of pairs, or one of sources and one of references."
                )
            return self._run.parse(TEST_FILE, json.loads)
        if references is not None:
            return read_pairs((as_source(file), as_source(references)), settings)
        if isinstance(file, str | os.PathLike):
            return read_pairs((as_source(file),), settings)
        return from_python(file, settings)

    def _hypotheses(self, searched: list[Found], count: int) -> list[Hypothesis]:
        """Different tokens can spell one text."""
        by_text: dict[str, Hypothesis] = {}
        for ids, log_prob, score in searched:
            if len(by_text) < count and np.isfinite(log_prob):
                text = tidied(self.tokenizer.decode(ids))
                by_text.setdefault(text, Hypothesis(text, log_prob, score))
        return list(by_text.values())

    def _search_all(self, sources: list[list[int]], beam: int) -> list[list[Found]]:
        """A source that is only its end mark, or that is too long, gives nothing."""
        order = [index for index, ids in enumerate(sources) if 1 < len(ids) <= MAX_SUBWORDS]
        order.sort(key=lambda index: -len(sources[index]))
        if beam not in self._steps:
            self._steps[beam] = self._traced_step(beam)
        batches = [[sources[index] for index in order[at : at + _ROWS]] for at in range(0, len(order), _ROWS)]
        with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
            searched = (own for batch in pool.map(lambda batch: self._search(batch, beam), batches) for own in batch)
            found = dict(zip(order, searched, strict=True))
        return [found.get(index, [Found([], 0.0, 0.0)]) for index in range(len(sources))]

    def _search(self, sources: list[list[int]], beam: int) -> list[list[Found]]:
        source, state = self._encode(padded(sources, len(sources)))
        state = tuple(part[None] for part in state)

        def expand(ids: np.ndarray, parents: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nonlocal source, state
            if len(kept) < source.memory.shape[0]:
                source = Source(*(tf.gather(part, kept) for part in source))
            places = np.stack(np.broadcast_arrays(parents, kept), 2).astype(np.int32)
            best, log_probs, state = self._steps[beam](source, tf.constant(ids), tf.constant(places), state)
            return best.numpy(), log_probs.numpy()

        return beam_search(expand, np.array([2 * len(ids) + 10 for ids in sources]), beam)

    def _traced_step(self, beam: int) -> Any:
        hidden = self.network.settings.hidden_size

        def step(source: Source, ids: tf.Tensor, places: tf.Tensor, state: State) -> Any:
            state = tuple(tf.reshape(tf.gather_nd(part, places), [-1, hidden]) for part in state)
            logits, state = self.network.next_logits(self._values(), source, ids, state)
            log_probs, best = likeliest(logits, beam + 1)
            best, log_probs, *parts = (
                tf.reshape(x, [tf.shape(ids)[0], -1, x.shape[1]]) for x in (best, log_probs, *state)
            )
            return best, log_probs, tuple(parts)

        return graph(step).get_concrete_function(
            Source(tf.TensorSpec([None, None, hidden]), tf.TensorSpec([None, 1, None])),
            tf.TensorSpec([None, None], tf.int32),
            tf.TensorSpec([None, None, 2], tf.int32),
            (tf.TensorSpec([None, None, hidden]),) * (2 * self.network.forward.state_parts),
        )

    def _values(self) -> dict[str, tf.Tensor]:
        return {name: variable.value() for name, variable in self.weights.items()}


def _require_width(**widths: int) -> None:
    for flag, width in widths.items():
        if not 1 <= width <= MAX_BEAM:
            raise UserError(f"--{flag}={width} must be between 1 and {MAX_BEAM}.")
