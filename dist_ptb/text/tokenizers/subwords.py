"""Byte pairs, which SentencePiece learns from the text."""

import io
import re
from collections.abc import Iterable
from itertools import chain
from typing import Self

import numpy as np

from dist_ptb.errors import UserError
from dist_ptb.system.resources import usable_cores
from dist_ptb.text.tokenizers.base import END_ID, UNKNOWN_ID
from dist_ptb.text.tokenizers.lossless import FIRST_BYTE, RESERVED, Lossless
from dist_ptb.text.vocabulary import END, SPACE, Encoded, Vocabulary, visible

MODEL_FILE = "subwords.model"
_LONGEST_PIECE = 16  # Characters
_SENTENCE = re.compile(r"[^\n]{1,1000}(?![^\n ])|[^\n]{1,1000}")  # SentencePiece skips longer ones when it learns.
_SPELT_SPACE_MARK = [FIRST_BYTE + byte for byte in SPACE.encode()]


class Subwords(Lossless):
    unit = "subwords"
    line_prefix = " "  # So that a word is the same token at the start of a line

    def __init__(self, model: bytes) -> None:
        import sentencepiece

        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._threads = usable_cores()
        pieces = self._processor.id_to_piece(list(range(len(self._processor))))
        vocabulary = Vocabulary([visible(piece) for piece in pieces], end=pieces[END_ID])
        super().__init__(vocabulary, [piece.replace(SPACE, " ") for piece in pieces[RESERVED:]])

    @classmethod
    def learn(cls, blocks: Iterable[str], size: int) -> Self:
        import sentencepiece

        sentences = [sentence for block in blocks for sentence in _SENTENCE.findall(block)]
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                allow_whitespace_only_pieces=True,
                max_sentencepiece_length=_LONGEST_PIECE,
                unk_id=UNKNOWN_ID,
                eos_id=END_ID,
                eos_piece=END,
                bos_id=-1,
                num_threads=1,  # The count is written into the model, which must be the same on every host.
                minloglevel=2,
            )
        except RuntimeError, ValueError:
            raise UserError(f"--vocab_size={size} cannot hold the 256 bytes and the text's characters.") from None
        return cls(model.getvalue())

    def encode(self, text: str, starts_line: bool = True) -> Encoded:
        lines = self._encode_exactly(self.prefixed(text.split("\n"), starts_line))
        for line in lines[:-1]:
            line.append(END_ID)
        ids = np.fromiter(chain.from_iterable(lines), np.int32)
        return Encoded(ids, np.zeros(len(ids), bool))

    def endings(self, text: str) -> list[tuple[np.ndarray, np.ndarray, int]]:
        before, newline, last = text.rpartition("\n")
        earlier, (last,) = self.encode(before + newline).ids, self.prefixed([last])
        found = []
        for cut in range(max(len(last) - _LONGEST_PIECE, 0), len(last)):
            rest = last[cut:].encode()
            if tokens := [index for index, spelling in enumerate(self.spellings) if spelling.startswith(rest)]:
                start = np.concatenate([earlier, self._encode_exactly([last[:cut]])[0]]).astype(np.int32)
                found.append((start, np.array(tokens), len(rest)))
        return found

    def starts_word(self) -> np.ndarray:
        return np.array([spelling[:1].isspace() for spelling in self.spellings])

    def files(self) -> dict[str, bytes]:
        return super().files() | {MODEL_FILE: self.model}

    def _encode_exactly(self, texts: list[str]) -> list[list[int]]:
        """On all cores. SentencePiece puts a space before each text, and takes its own mark for another."""
        if any(SPACE in text for text in texts):
            return [self._with_space_marks(text) for text in texts]
        # A tab is in no piece, so it keeps that first space apart from the text, and both can be dropped.
        found = self._processor.encode([f"\t{text}" for text in texts], num_threads=min(self._threads, len(texts)))
        return [ids[2:] for ids in found]

    def _with_space_marks(self, text: str) -> list[int]:
        first, *others = self._encode_exactly(text.split(SPACE))
        return first + [index for ids in others for index in _SPELT_SPACE_MARK + ids]
