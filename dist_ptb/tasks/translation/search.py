"""Beam search over a batch of sentences."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dist_ptb.text.tokenizers import END_ID

# From the last ids [hypotheses, rows], the hypotheses that they extend [hypotheses, rows] and the rows still wanted, to
# the best next ids and their log-probabilities, each [hypotheses, rows, beam + 1].
Expand = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Found(NamedTuple):
    ids: list[int]
    log_prob: float
    score: float  # The log-probability a token


def beam_search(expand: Expand, limits: np.ndarray, beam: int) -> list[list[Found]]:
    """For each sentence, the hypotheses that ended, by falling score. `limits` caps their lengths.

    A sentence leaves the batch when `beam` of its hypotheses have ended, whatever the others do.
    """
    sentences = np.arange(len(limits))
    found: list[list[Found]] = [[] for _ in sentences]
    history = np.full((len(limits), 1, 1), END_ID, np.int32)  # Each starts with one hypothesis.
    scores, parents, kept = np.zeros((len(limits), 1)), np.zeros((len(limits), 1), int), sentences
    while len(sentences):
        length, row = history.shape[2], np.arange(len(sentences))[:, None]
        ids, log_probs = (part.transpose(1, 0, 2) for part in expand(history[:, :, -1].T, parents.T, kept))
        totals = (scores[:, :, None] + log_probs).reshape(len(sentences), -1)
        order = np.argsort(-totals, axis=1, kind="stable")[:, : 2 * beam]
        totals, parents, ids = totals[row, order], order // ids.shape[2], ids.reshape(len(sentences), -1)[row, order]

        ends = (ids == END_ID) | (length >= limits[sentences, None])
        for index, rank in np.argwhere(ends[:, :beam]).tolist():
            words = [*history[index, parents[index, rank], 1:].tolist(), int(ids[index, rank])]
            total = float(totals[index, rank])
            found[sentences[index]].append(Found([word for word in words if word != END_ID], total, total / length))

        kept = np.flatnonzero([len(found[sentence]) < beam for sentence in sentences])
        chosen = kept[:, None], np.argsort(ends[kept], axis=1, kind="stable")[:, :beam]
        sentences, scores, parents = sentences[kept], totals[chosen], parents[chosen]
        history = np.concatenate([history[kept[:, None], parents], ids[chosen][:, :, None]], axis=2)
    return [sorted(own, key=lambda hypothesis: -hypothesis.score) for own in found]
