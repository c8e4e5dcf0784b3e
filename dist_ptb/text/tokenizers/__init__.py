"""The ways of cutting text into tokens and putting it back together: words, characters and subwords."""

from collections.abc import Callable, Iterable

from dist_ptb.text.tokenizers.base import END_ID, UNKNOWN_ID, Tokenizer
from dist_ptb.text.tokenizers.lossless import BYTE_NAMES, Characters
from dist_ptb.text.tokenizers.subwords import MODEL_FILE, Subwords
from dist_ptb.text.tokenizers.words import SpacedCharacters, Words
from dist_ptb.text.vocabulary import Vocabulary

__all__ = ["END_ID", "UNKNOWN_ID", "Characters", "SpacedCharacters", "Subwords", "Tokenizer", "Words"]

FILES = ("vocab.txt", MODEL_FILE)


def learn(tokens: str, blocks: Iterable[str], size: int, min_count: int = 0) -> Tokenizer:
    """A tokenizer of the kind that --tokens names, with at most `size` tokens."""
    if tokens == "subword":
        return Subwords.learn(blocks, size)
    return (Words if tokens == "word" else Characters).learn(blocks, size, min_count)


def file_of(tokens: str) -> str:
    """The one of a tokenizer's files from which `parser` restores it."""
    return MODEL_FILE if tokens == "subword" else "vocab.txt"


def parser(tokens: str) -> Callable[[bytes], Tokenizer]:
    def parse(content: bytes) -> Tokenizer:
        if tokens == "subword":
            return Subwords(content)
        vocabulary = Vocabulary.from_bytes(content)
        if tokens == "word":
            return Words(vocabulary)
        return Characters(vocabulary) if BYTE_NAMES[0] in vocabulary.ids else SpacedCharacters(vocabulary)

    return parse
