"""What scoring gives for a line, and the figures that compare models."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dist_ptb.text.tokenizers import Tokenizer
from dist_ptb.text.vocabulary import Encoded


class WordScore(NamedTuple):
    """A word, its surprisal in bits, and whether the vocabulary lacks it."""

    word: str
    surprisal: float
    unknown: bool


@dataclass(frozen=True)
class Score:
    """The score of one line. `log_probs` has the natural log-probability of each token, the line's end included."""

    log_probs: np.ndarray
    _text: str = field(repr=False)
    _encoded: Encoded = field(repr=False)
    _tokenizer: Tokenizer = field(repr=False)

    @property
    def tokens(self) -> list[str]:
        """The line's tokens, in the order of `log_probs`."""
        return self._tokenizer.tokens(self._text, self._encoded.ids)

    @property
    def unknown(self) -> np.ndarray:
        return self._encoded.unknown

    @property
    def log_prob(self) -> float:
        """The natural logarithm of the probability of the whole line."""
        return float(self.log_probs.sum(dtype=np.float64))

    @property
    def words(self) -> int:
        """The count of tokens, which perplexity is a mean over."""
        return len(self.log_probs)

    @property
    def unknown_words(self) -> int:
        """How many of the words the vocabulary lacks."""
        return int(self.unknown.sum())

    def per_word(self) -> list[WordScore]:
        """Returns a `WordScore` for each word between white space, summed over its subwords or characters."""
        words, owners = self._tokenizer.words(self._text, self._encoded.ids)
        bits = np.bincount(owners, -self.log_probs / math.log(2), len(words))
        unknown = np.bincount(owners, self.unknown, len(words)) > 0
        return list(map(WordScore, words, bits.tolist(), unknown.tolist(), strict=False))


def bits_per_byte(nats: float, text_bytes: int | None, unknown_words: int) -> dict[str, float]:
    """Nothing if some words are unknown, since their spelling has not been paid for."""
    return {"bits_per_byte": nats / math.log(2) / text_bytes} if text_bytes and not unknown_words else {}
