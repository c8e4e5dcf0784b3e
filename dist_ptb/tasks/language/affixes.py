"""Vectors that tokens share by their spelling, so that a rare word starts from what its ending and stem suggest.

Training adds them to the tokens' own vectors at every step. Everything else is given the sum, as the embedding.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from dist_ptb.nn.compiled import Weights, fused

TABLE = "affixes"
_SCALE = 0.25  # The table's share of the learning rate, as for bigrams
_FEWEST_WORDS = 4


def of_words(words: Sequence[str], rows: int) -> np.ndarray:
    """[words, 4]: the rows of each word's three endings and its stem, or `rows` where too few words share one.

    Stored runs depend on this numbering.
    """
    spelt = [((1, word[-1:]), (2, word[-2:]), (3, word[-3:]), (0, word[:5].rstrip("s"))) for word in words]
    commonest = Counter(affix for own in spelt for affix in own).most_common(rows)
    numbers = {affix: row for row, (affix, count) in enumerate(commonest) if count >= _FEWEST_WORDS}
    return np.array([[numbers.get(affix, rows) for affix in own] for own in spelt], np.int32)


def merged(weights: Weights, words: Sequence[str]) -> Weights:
    """The weights with the affixes added into the embedding, and their table gone."""
    if TABLE not in weights:
        return weights
    rest = {name: weight for name, weight in weights.items() if name != TABLE}
    rows = of_words(words, weights[TABLE].shape[0])
    return rest | {"embedding": _added(tf.convert_to_tensor(weights["embedding"]), weights[TABLE], rows)}


def _added(vectors: tf.Tensor, table: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    padded = tf.pad(_SCALE * table, [(0, 1), (0, 0)])
    return sum((tf.gather(padded, column) for column in tf.unstack(rows, axis=1)), start=vectors)


added = fused(_added)
