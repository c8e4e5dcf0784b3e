"""What every tokenizer does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dist_ptb.text.vocabulary import Encoded, Vocabulary

UNKNOWN_ID, END_ID = 0, 1  # In every vocabulary but that of a language model on words


class Tokenizer(ABC):
    unit: str  # What its tokens are called
    separator = ""  # Between two tokens of a line, when it is written out

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    @abstractmethod
    def encode(self, text: str, starts_line: bool = True) -> Encoded:
        """Each newline becomes the end mark."""

    @abstractmethod
    def decode_stream(self, groups: Iterable[Iterable[int]], starts_line: bool = True) -> Iterator[str]:
        """The text of each group of ids, as they arrive."""

    def decode(self, ids: Iterable[int]) -> str:
        return "".join(self.decode_stream([ids]))

    def stream(self, blocks: Iterable[str]) -> Iterator[Encoded]:
        """Encodes running text, which is cut after a newline or just before white space."""
        starts_line = True
        for block in blocks:
            yield self.encode(block, starts_line)
            starts_line = block.endswith("\n")

    def encode_lines(self, lines: Sequence[str]) -> list[Encoded]:
        """Each with its end mark."""
        return [self.encode(f"{line}\n") for line in lines]

    def tokens(self, text: str, ids: np.ndarray) -> list[str]:
        """The names of the ids that `text` gave."""
        return [self.vocabulary.words[index] for index in ids.tolist()]

    def words(self, text: str, ids: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The words and end marks of `text`, and which of them each of its ids belongs to."""
        return self.tokens(text, ids), np.arange(len(ids))

    def endings(self, text: str) -> list[tuple[np.ndarray, np.ndarray, int]]:
        """The ways in which text that may stop inside a token can go on, if it can stop there.

        Each is the ids of its start, the tokens that begin with the rest, and that rest's length in bytes.
        """
        return []

    def shown_tokens(self) -> list[str]:
        """Each token as a reader would want to see it."""
        return self.vocabulary.words

    def unprintable(self) -> list[int]:
        return [self.vocabulary.unknown]

    def starts_word(self) -> np.ndarray:
        """Whether each token counts towards the length of generated text."""
        return np.ones(len(self.vocabulary), bool)

    def files(self) -> dict[str, bytes]:
        return {"vocab.txt": self.vocabulary.to_bytes()}
