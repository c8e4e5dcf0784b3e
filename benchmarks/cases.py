"""A training case in a form that every trainer can read, competitors in other environments included."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from dist_ptb.system.runtime import import_tensorflow
from dist_ptb.tasks.language.corpus_cache import load_corpus
from dist_ptb.tasks.language.settings import LanguageSettings
from dist_ptb.tasks.language.windows import Windows
from dist_ptb.tasks.language.word_sets import WordSets

_BATCHES = 50


def make_case(folder: str | Path, file_name: str = "", **settings: Any) -> dict[str, Any]:
    """Competitors get their batches and sampled words ready-made. The product makes its own as it goes."""
    import_tensorflow()
    from dist_ptb.tasks.language import affixes

    config = LanguageSettings(**settings)
    corpus = load_corpus(config)
    windows = Windows(corpus.splits["train"], config.batch_size, config.num_steps)
    batches = [windows[index] for index in range(_BATCHES)]
    sets = WordSets(windows, windows.per_epoch, corpus.counts, config.sampled_words)
    words, places = zip(*(sets.choose(ids, np.random.default_rng(i)) for i, ids in enumerate(batches)), strict=True)
    path = Path(folder) / file_name if file_name else Path(tempfile.mkdtemp(dir=folder)) / "batches.npz"
    spelt = affixes.of_words(corpus.vocabulary.words, config.affix_rows)
    np.savez_compressed(path, ids=batches, words=words, places=places, log_chance=sets.log_chance, affixes=spelt)
    return config.as_json() | {
        "settings": settings,
        "batches": str(path),
        "vocabulary": len(corpus.vocabulary),
        "width": config.width,
        "softmax_words": sets.size,
    }


def flops_a_word(case: dict[str, Any]) -> float:
    """Of the network's matrix products, forward and backward. The optimizer's are not counted."""
    hidden, width = case["hidden_size"], case["width"]
    if not case["tied"]:
        return 6 * hidden * (8 * hidden * case["num_layers"] + case["vocabulary"])
    outputs = hidden + width * case["shortcut"] + case["softmax_words"]
    return 6 * (4 * hidden * (width + hidden) + width * outputs)


def write_zipf_text(path: Path, words: int, vocabulary: int, seed: int = 0) -> Path:
    """Generated text: independent words with a natural spread of frequencies, twenty to a line."""
    random, names = np.random.default_rng(seed), np.array([f"w{index:x}" for index in range(vocabulary)], object)
    cumulative = np.cumsum(1 / np.arange(3, vocabulary + 3))
    with path.open("w") as file:
        for start in range(0, words, 1_000_000):
            ids = np.searchsorted(cumulative, cumulative[-1] * random.random(min(words - start, 1_000_000)))
            file.writelines(" ".join(line) + "\n" for line in names[ids].reshape(-1, 20).tolist())
    return path
