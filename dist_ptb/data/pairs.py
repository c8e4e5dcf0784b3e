"""Sentence pairs from line-aligned files, and their subwords."""

import io
from pathlib import Path

import numpy as np
import sentencepiece

from dist_ptb.config import Config
from dist_ptb.data.splits import find_splits
from dist_ptb.data.text import read_lines
from dist_ptb.errors import UserError

Pairs = list[tuple[str, str]]
UNKNOWN_ID, END_ID = 0, 1
PADDING = -1
_MAX_HELD_OUT = 1000
_MAX_SUBWORD_PAIRS = 200_000
_LENGTH_STEP = 4  # Each new length is compiled anew.


def read_pairs(config: Config) -> dict[str, Pairs]:
    """By split. A missing split is taken from the end of the training pairs; one with a blank side is left out."""
    folder = Path(config.data_path).expanduser()
    if not (config.data_path and config.source and config.target) or config.source == config.target:
        raise UserError("--task=translate needs --data_path, --source and --target, as in data/train.en and train.de.")
    sources, targets = (find_splits(folder, (f".{suffix.lower()}",)) for suffix in (config.source, config.target))
    if lonely := sources.keys() ^ targets.keys():
        raise UserError(f"{(sources | targets)[min(lonely)]} has no counterpart in the other language.")
    splits = {}
    for split in sources:
        source, target = (_sentences(path[split], config.encoding) for path in (sources, targets))
        if len(source) != len(target):
            raise UserError(
                f"{sources[split]} has {len(source)} lines but {targets[split]} has {len(target)}. They must align."
            )
        splits[split] = [pair for pair in zip(source, target, strict=True) if all(pair)]
    size = min(max(len(splits["train"]) // 20, 1), _MAX_HELD_OUT)
    for split in "test", "valid":
        if split not in splits:
            splits["train"], splits[split] = splits["train"][:-size], splits["train"][-size:]
    for split, pairs in splits.items():
        if not pairs:
            raise UserError(f"{folder} gives 0 sentence pairs for the {split} split.")
    return splits


def _sentences(path: Path, encoding: str) -> list[str]:
    lines = [" ".join(line.split()) for line in read_lines(path, encoding)]
    # Dropped before counting, since a stray blank at the end could hide a line that is missing above it.
    while lines and not lines[-1]:
        lines.pop()
    return lines


class Subwords:
    """One byte-pair vocabulary for both languages. A character it has never seen is spelt in bytes."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.pieces: list[str] = self._processor.id_to_piece(list(range(len(self._processor))))

    @classmethod
    def learn(cls, pairs: Pairs, size: int) -> "Subwords":
        sample = pairs[:: len(pairs) // _MAX_SUBWORD_PAIRS + 1]
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(sentence for pair in sample for sentence in pair),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",
                unk_id=UNKNOWN_ID,
                eos_id=END_ID,
                bos_id=-1,
                num_threads=1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError):
            raise UserError(f"--vocab_size={size} cannot hold the 256 bytes and the text's characters.") from None
        return cls(model.getvalue())

    def encode(self, sentences: list[str]) -> list[list[int]]:
        """Each ends with END_ID."""
        return self._processor.encode(sentences, add_eos=True)

    def decode(self, ids: list[int]) -> str:
        return " ".join(self._processor.decode(ids).split())


def padded_length(length: np.ndarray | int) -> np.ndarray:
    return -(-np.asarray(length) // _LENGTH_STEP) * _LENGTH_STEP


def padded(sentences: list[list[int]], rows: int) -> np.ndarray:
    """[rows, length], with PADDING after each sentence and in the spare rows."""
    ids = np.full((rows, padded_length(max(map(len, sentences)))), PADDING, np.int32)
    for row, sentence in enumerate(sentences):
        ids[row, : len(sentence)] = sentence
    return ids
