"""The tokenizers again as TensorFlow ops, since a server that loads an export runs no Python and no SentencePiece."""

import sys
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from dist_ptb.text.tokenizers import END_ID, SpacedCharacters, Tokenizer
from dist_ptb.text.tokenizers.lossless import FIRST_BYTE, RESERVED, Lossless
from dist_ptb.text.vocabulary import END, SPACE

_SPACES = "".join(rf"\x{{{code:x}}}" for code in range(sys.maxunicode + 1) if chr(code).isspace() and code != 10)
_ABSENT = -1


def id_table(ids: Mapping[Any, int], default: int) -> tf.lookup.StaticHashTable:
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(list(ids), list(ids.values())), default)


class GraphTokenizer(tf.Module):
    """TensorFlow cannot normalise Unicode, so the text has to be in NFC already, as nearly all is."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        self._tokenizer = tokenizer
        ids: dict[Any, int] = dict(tokenizer.vocabulary.ids)
        if isinstance(tokenizer, Lossless):
            ids = {spelling: index for index, spelling in enumerate(tokenizer.spellings) if index >= RESERVED}
            ids[b"\n"] = END_ID
        self.ids = id_table(ids, _ABSENT)

    def __call__(self, texts: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """The ids of each text, and which of them stand for unknown words."""
        texts = tf.strings.regex_replace(tf.strings.regex_replace(texts, r"\x{feff}", ""), r"\r\r?\n", "\n")
        if isinstance(self._tokenizer, Lossless):
            ids = self._lossless(texts, self._tokenizer.line_prefix)
            return ids, ids < 0
        ids = tf.ragged.map_flat_values(self.ids.lookup, self._words(texts))
        unknown = self._tokenizer.vocabulary.unknown
        return ids.with_values(tf.where(ids.values < 0, unknown, ids.values)), ids < 0

    def is_blank(self, texts: tf.Tensor) -> tf.Tensor:
        return tf.strings.regex_full_match(texts, rf"[{_SPACES}\n\x{{feff}}]*")

    def _words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        for pattern, replacement in (f"[{_SPACES}]+", " "), (r" ?\n[ \n]*", "\n"), (r"\A[ \n]+| \z", ""):
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        if isinstance(self._tokenizer, SpacedCharacters):
            found = tf.strings.unicode_split(tf.strings.regex_replace(texts, " ", SPACE), "UTF-8")
            return found.with_values(tf.where(found.values == "\n", END, found.values))
        return tf.strings.split(tf.strings.regex_replace(texts, r"\n", f" {END} "))

    def _lossless(self, texts: tf.Tensor, line_prefix: str) -> tf.RaggedTensor:
        texts = tf.strings.regex_replace(texts, r"(?m)^(.)", line_prefix + r"\1")
        characters = tf.strings.unicode_split(texts, "UTF-8")
        pieces, rows = self._merged(characters.values, characters.value_rowids())
        # A piece without an id is spelt in bytes.
        ids, spelt = self.ids.lookup(pieces), tf.strings.bytes_split(pieces)
        owners = spelt.value_rowids()
        byte_ids = FIRST_BYTE + tf.cast(tf.io.decode_raw(spelt.values, tf.uint8, fixed_length=1)[:, 0], tf.int32)
        is_first = tf.range(tf.size(owners, tf.int64)) == tf.gather(spelt.row_starts(), owners)
        is_spelt = tf.gather(ids, owners) < 0
        found = tf.where(is_spelt, byte_ids, tf.gather(ids, owners)), tf.gather(rows, owners)
        ids, rows = (tf.boolean_mask(tensor, is_spelt | is_first) for tensor in found)
        return tf.RaggedTensor.from_value_rowids(ids, rows, characters.nrows(), validate=False)

    def _merged(self, pieces: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Byte-pair encoding: the neighbours that make the lowest id are joined, leftmost first, until none make any.

        No token holds a space after another character, so every word can take its turn at once.
        """
        starts_word = (rows != _previous(rows, -1)) | ((pieces == " ") & (_previous(pieces, " ") != " "))
        words = tf.cumsum(tf.cast(starts_word, tf.int64))

        def merge(pieces: tf.Tensor, rows: tf.Tensor, words: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor]:
            joined, count = _previous(pieces, "") + pieces, tf.size(pieces, tf.int64)
            ids = tf.cast(self.ids.lookup(joined), tf.int64)
            can_join = (ids >= 0) & (words == _previous(words, -1))
            turns = tf.where(can_join, ids * count + tf.range(count), tf.int64.max)
            joins = can_join & (turns == tf.gather(tf.math.segment_min(turns, words), words))
            is_kept = ~tf.roll(joins, -1, 0)
            kept = (tf.boolean_mask(tensor, is_kept) for tensor in (tf.where(joins, joined, pieces), rows, words))
            return [*kept, tf.reduce_any(joins)]

        shapes = [tf.TensorShape([None])] * 3 + [tf.TensorShape([])]
        pieces, rows, *_ = tf.while_loop(lambda *x: x[-1], merge, [pieces, rows, words, tf.size(pieces) > 1], shapes)
        return pieces, rows


def _previous(values: tf.Tensor, first: Any) -> tf.Tensor:
    return tf.concat([tf.constant([first], values.dtype), values], 0)[:-1]
