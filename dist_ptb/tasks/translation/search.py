"""Beam search over a batch of sentences."""

from collections.abc import Callable

import numpy as np

from dist_ptb.text.tokenizers import END_ID

# From the last ids [beam, rows], the beams that they extend [beam, rows] and the rows still wanted, to
# the best next ids and their log-probabilities, each [beam, rows, beam + 1].
Expand = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def beam_search(expand: Expand, limits: np.ndarray, beam: int) -> list[list[int]]:
    """For each sentence, the ids with the highest log-probability a word. `limits` caps their lengths.

    A sentence leaves the batch when `beam` of its hypotheses have ended, whatever the others do.
    """
    sentences = np.arange(len(limits))
    best: list[list[int]] = [[] for _ in sentences]
    best_scores, ended = np.full(len(limits), -np.inf), np.zeros(len(limits), int)
    history = np.full((len(limits), beam, 1), END_ID, np.int32)
    scores = np.where(np.arange(beam) > 0, -np.inf, np.zeros((len(limits), 1)))
    parents, kept = np.zeros((len(limits), beam), int), sentences
    while len(sentences):
        length, row = history.shape[2], np.arange(len(sentences))[:, None]
        ids, log_probs = (part.transpose(1, 0, 2) for part in expand(history[:, :, -1].T, parents.T, kept))
        totals = (scores[:, :, None] + log_probs).reshape(len(sentences), -1)
        order = np.argsort(-totals, axis=1, kind="stable")[:, : 2 * beam]
        totals, parents, ids = totals[row, order], order // ids.shape[2], ids.reshape(len(sentences), -1)[row, order]

        ends = (ids == END_ID) | (length >= limits[sentences, None])
        for index, rank in np.argwhere(ends[:, :beam]):
            sentence = sentences[index]
            ended[sentence] += 1
            if totals[index, rank] / length > best_scores[sentence]:
                best_scores[sentence] = totals[index, rank] / length
                words = [*history[index, parents[index, rank], 1:].tolist(), int(ids[index, rank])]
                best[sentence] = [word for word in words if word != END_ID]

        kept = np.flatnonzero(ended[sentences] < beam)
        chosen = kept[:, None], np.argsort(ends[kept], axis=1, kind="stable")[:, :beam]
        sentences, scores, parents = sentences[kept], totals[chosen], parents[chosen]
        history = np.concatenate([history[kept[:, None], parents], ids[chosen][:, :, None]], axis=2)
    return best
