"""A trained translator, as users call it."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import Any

import numpy as np
import tensorflow as tf

from dist_ptb.errors import UserError
from dist_ptb.nn.cell import State
from dist_ptb.nn.compiled import graph
from dist_ptb.store.checkpoints import Checkpoint
from dist_ptb.system.resources import usable_cores
from dist_ptb.tasks.translation.lengths import padded
from dist_ptb.tasks.translation.network import Network, Source
from dist_ptb.tasks.translation.pairs import tidied
from dist_ptb.tasks.translation.search import beam_search
from dist_ptb.text.tokenizers import END_ID, UNKNOWN_ID, Tokenizer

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


def sentence_ids(tokenizer: Tokenizer, sentences: Sequence[str]) -> list[list[int]]:
    """Each ends with the end mark, and has no other."""
    found = (ids[ids != END_ID] for ids, _ in tokenizer.encode_lines(sentences))
    return [[*ids.tolist(), END_ID] for ids in found]


class Translator:
    def __init__(self, network: Network, tokenizer: Tokenizer, checkpoint: Checkpoint) -> None:
        self.network, self.tokenizer = network, tokenizer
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
        """One translation for each line. A blank line gives a blank line."""
        groups = [[lines] if isinstance(lines, str) else list(lines)]
        return [translation for group in self.translate_groups(groups, beam) for translation in group]

    def translate_groups(self, groups: Iterable[list[str]], beam: int = 5) -> Iterator[list[str]]:
        """Answers each group of lines before it reads the next, and all that come before a line that is too long."""
        if not 1 <= beam <= MAX_BEAM:
            raise UserError(f"--beam={beam} must be between 1 and {MAX_BEAM}.")
        answered = 0
        for lines in groups:
            sources = sentence_ids(self.tokenizer, [tidied(line) for line in lines])
            fitting = list(takewhile(lambda ids: len(ids) <= MAX_SUBWORDS, sources))
            if fitting:
                yield self.translate_ids(fitting, beam)
            answered += len(fitting)
            if len(fitting) < len(sources):
                limit = f"{MAX_SUBWORDS} {self.tokenizer.unit}"
                raise UserError(f"Line {answered + 1} has over {limit}. Give a sentence a line.")

    def translate_ids(self, sources: list[list[int]], beam: int = 5) -> list[str]:
        """A source that is only its end mark, or that is too long, gives nothing."""
        order = [index for index, ids in enumerate(sources) if 1 < len(ids) <= MAX_SUBWORDS]
        order.sort(key=lambda index: -len(sources[index]))
        if beam not in self._steps:
            self._steps[beam] = self._traced_step(beam)
        batches = [[sources[index] for index in order[at : at + _ROWS]] for at in range(0, len(order), _ROWS)]
        with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
            found = (ids for batch in pool.map(lambda batch: self._search(batch, beam), batches) for ids in batch)
            translations = {i: tidied(self.tokenizer.decode(ids)) for i, ids in zip(order, found, strict=True)}
        return [translations.get(index, "") for index in range(len(sources))]

    def _search(self, sources: list[list[int]], beam: int) -> list[list[int]]:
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
            best, log_probs = (tf.reshape(part, [beam, -1, beam + 1]) for part in (best, log_probs))
            return best, log_probs, tuple(tf.reshape(part, [beam, -1, hidden]) for part in state)

        return graph(step).get_concrete_function(
            Source(tf.TensorSpec([None, None, hidden]), tf.TensorSpec([None, 1, None])),
            tf.TensorSpec([beam, None], tf.int32),
            tf.TensorSpec([beam, None, 2], tf.int32),
            (tf.TensorSpec([None, None, hidden]),) * (2 * self.network.forward.state_parts),
        )

    def _values(self) -> dict[str, tf.Tensor]:
        return {name: variable.value() for name, variable in self.weights.items()}
