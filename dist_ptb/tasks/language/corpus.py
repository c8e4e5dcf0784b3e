"""Turns text into ids: chooses and learns a tokenizer, then encodes each split."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from dist_ptb.tasks.language import legacy_text, scaling
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.text import reading, tokenizers
from dist_ptb.text.splits import SPLITS
from dist_ptb.text.spool import Spool
from dist_ptb.text.tokenizers import SpacedCharacters, Tokenizer, Words
from dist_ptb.text.vocabulary import UNKNOWN, Vocabulary

_SUBWORD_SAMPLE, _SMALL_SAMPLE = 8_000_000, 500_000  # Bytes
_TOKENISED_UNKNOWNS = 0.001  # WikiText-103's share is four times this. Prose about <unk> has less.


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    splits: dict[str, Any]  # Ids: arrays, or `StoredIds` for a long training split
    counts: np.ndarray  # Of each id in the training split
    sizes: dict[str, int]  # Bytes of each split's text, where they are known
    unknown: dict[str, int]  # Tokens of each split that became <unk>
    fingerprint: str  # Of the vocabulary and the ids, so the way a file was saved does not matter
    overlap: str  # Says which splits are the same, if any are

    @classmethod
    def from_index(cls, tokenizer: Tokenizer, splits: dict[str, Any], index: dict[str, Any]) -> Corpus:
        rest = (index[name] for name in ("sizes", "unknown", "fingerprint", "overlap"))
        return cls(tokenizer, splits, np.array(index["counts"]), *rest)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.tokenizer.vocabulary


class Encoder:
    """Reads the text only once it is needed."""

    def __init__(
        self, sources: Mapping[str, Sequence[reading.Source]], settings: LanguageSettings, scratch: BinaryIO
    ) -> None:
        self.sources, self.settings, self._scratch = sources, settings, scratch

    @cached_property
    def _text(self) -> Spool:
        settings, spool = self.settings, Spool(self._scratch)
        if settings.legacy_text:
            legacy_text.fill(spool, self.sources, settings.encoding, settings.tokens)
        else:
            spool.fill(self.sources, settings.encoding, settings.text_field)
        return spool

    def learn(self) -> tuple[dict[str, Any], Tokenizer]:
        """The tokenizer, and the settings that were chosen for it."""
        settings, text = self.settings, self._text
        tokens, size, blocks = settings.tokens, settings.vocab_size, text.blocks("train")
        if tokens == "auto":
            words = " ".join(text.sample(_SMALL_SAMPLE)).split()
            tokens = "word" if words.count(UNKNOWN) > _TOKENISED_UNKNOWNS * len(words) else "subword"
        if tokens == "subword":
            sample = list(text.sample(_SUBWORD_SAMPLE))
            blocks = iter(sample)
            if "vocab_size" not in settings.given:
                size = scaling.subword_count(text.size("train"), characters=len(set().union(*sample)))
        tokenizer = tokenizers.learn("word" if settings.legacy_text else tokens, blocks, size, settings.min_count)
        if settings.legacy_text and tokens == "char":
            tokenizer = SpacedCharacters(tokenizer.vocabulary)
        return {"tokens": tokens, "vocab_size": size}, tokenizer

    def encode(self, tokenizer: Tokenizer, out: BinaryIO) -> dict[str, Any]:
        """Writes int32 ids for each split, and returns the index that describes them."""
        text, is_legacy = self._text, self.settings.legacy_text
        tokenizer = Words(tokenizer.vocabulary) if is_legacy else tokenizer
        digest = hashlib.sha256(tokenizer.vocabulary.to_bytes())
        counts, unknown, ranges = np.zeros(len(tokenizer.vocabulary), np.int64), dict.fromkeys(SPLITS, 0), {}
        for split in SPLITS:
            digest.update(split.encode())
            start = out.tell() // 4
            for ids, is_unknown in tokenizer.stream(text.blocks(split)):
                out.write(content := ids.tobytes())
                digest.update(content)
                unknown[split] += int(is_unknown.sum())
                if split == "train":
                    counts += np.bincount(ids, minlength=len(counts))
            ranges[split] = start, out.tell() // 4
        return {
            "ranges": ranges,
            "counts": counts.tolist(),
            "sizes": {} if is_legacy else {split: text.size(split) for split in SPLITS},
            "unknown": unknown,
            "fingerprint": digest.hexdigest(),
            "overlap": text.overlap,
        }
