"""The two functions of the TensorFlow tutorial's `reader`, on NumPy."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dist_ptb.settings.recurrent import MAX_VOCABULARY
from dist_ptb.tasks.language.corpus_cache import load_corpus
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.language.windows import Windows


def ptb_raw_data(data_path: str | Path | None = None) -> tuple[list[int], list[int], list[int], int]:
    """Returns the training, validation and test ids, and the vocabulary's size. By default they are PTB's."""
    settings = LanguageSettings(data_path=str(data_path or ""), tokens="word", vocab_size=MAX_VOCABULARY, min_count=1)
    corpus = load_corpus(settings)
    train, valid, test = (corpus.splits[split][:].tolist() for split in ("train", "valid", "test"))
    return train, valid, test, len(corpus.vocabulary)


def ptb_producer(raw_data: Sequence[int], batch_size: int, num_steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields one epoch of `(x, y)`, each [batch_size, num_steps]. `y` is `x` moved on by one word."""
    windows = Windows(np.asarray(raw_data, np.int32), batch_size, num_steps)
    return ((windows[index][:, :-1], windows[index][:, 1:]) for index in range(windows.per_epoch))
