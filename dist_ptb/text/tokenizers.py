"""The ways of cutting text into tokens, and of putting it back together."""

import io
import unicodedata
from collections.abc import Iterable, Iterator

from dist_ptb.errors import UserError
from dist_ptb.text.vocabulary import END, Vocabulary

SPACE = "▁"  # Stands for white space, so that every token is visible.


class Tokenizer:
    """Words between white space, which the other tokenizers extend."""

    separator = " "  # Between two tokens of a line, when it is written out
    spaces: tuple[str, ...] = ()  # The tokens that a space between two words gives

    def split(self, line: str) -> list[str]:
        return self._cut(unicodedata.normalize("NFC", line))

    def join(self, tokens: Iterable[str]) -> str:
        return self.separator.join(tokens)

    def stream(self, blocks: Iterable[str]) -> Iterator[list[str]]:
        """The tokens of each block of `reading.blocks`, with END after each line that is not blank."""
        line_is_open = False
        for block in blocks:
            *lines, rest = block.split("\n")
            found = list(self.spaces) if line_is_open else []
            for line in lines:
                if tokens := self._cut(line):
                    found += tokens
                    found.append(END)
            found += self._cut(rest)
            line_is_open = bool(rest)
            yield found

    def _cut(self, line: str) -> list[str]:
        return line.split()


class Characters(Tokenizer):
    separator = ""
    spaces = (SPACE,)

    def join(self, tokens: Iterable[str]) -> str:
        return "".join(tokens).replace(SPACE, " ")

    def _cut(self, line: str) -> list[str]:
        return list(SPACE.join(line.split()))


class Subwords(Tokenizer):
    """Byte pairs, learned from the text. A character that it has never seen is spelt in bytes."""

    UNKNOWN_ID, END_ID = 0, 1
    separator = ""

    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces = self._processor.id_to_piece(list(range(len(self._processor))))
        self.vocabulary = Vocabulary(pieces, end=pieces[self.END_ID])

    @classmethod
    def learn(cls, sentences: Iterator[str], size: int) -> "Subwords":
        import sentencepiece

        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=sentences,
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",
                unk_id=cls.UNKNOWN_ID,
                eos_id=cls.END_ID,
                bos_id=-1,
                num_threads=1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError):
            raise UserError(f"--vocab_size={size} cannot hold the 256 bytes and the text's characters.") from None
        return cls(model.getvalue())

    def join(self, tokens: Iterable[str]) -> str:
        return " ".join(self._processor.decode_pieces(list(tokens)).split())

    def encode(self, sentences: list[str]) -> list[list[int]]:
        """Straight to ids, on all cores. Each sentence ends with END_ID."""
        return self._processor.encode(sentences, add_eos=True)

    def _cut(self, line: str) -> list[str]:
        return self._processor.encode(line, out_type=str)


TOKENIZERS = {"word": Tokenizer(), "char": Characters()}
