"""How the modern presets follow the size of the corpus. Nothing here knows the worker count."""

from collections.abc import Mapping
from typing import Any

from dist_ptb.settings.by_size import interpolated

PTB_WORDS = 929_589  # The presets themselves are tuned on this many.

# The three additions to the network are left out wherever they have not been tried.
PLAIN_NETWORK: dict[str, Any] = {"affix_rows": 0, "shortcut": False, "context_decay": 0.0}
_LARGE = 2e6  # Tokens
_PARTS_WHEN_LARGE = {
    "fast": PLAIN_NETWORK,
    "quick": {"affix_rows": 0},
    "best": {"affix_rows": 1024, "shortcut": True, "context_decay": 0.98},
}

# Each setting, and the number that it is rounded to a multiple of
_COLUMNS = {
    "towers": 1,
    "num_layers": 1,
    "hidden_size": 32,
    "embedding_size": 16,
    "bigram_rows": 1 << 16,
    "batch_size": 8,
    "num_steps": 1,
    "epochs": 1.0,
    "dropout": 0.01,
    "learning_rate": 0.0001,
    "weight_decay": 0.001,
}
# By training tokens. Between two rows, each setting moves in step with the logarithm of that count.
# docs/text.md says which rows were tuned, and which are extrapolated.
_ROWS: dict[str, dict[float, tuple[float, ...]]] = {
    "fast": {
        2e3: (1, 1, 128, 64, 0, 8, 35, 24, 0.45, 0.007, 0.2),
        2e4: (1, 1, 192, 96, 0, 8, 35, 12, 0.42, 0.007, 0.15),
        2e5: (1, 1, 288, 144, 0, 16, 35, 8, 0.28, 0.008, 0.1),
        3e6: (1, 1, 384, 192, 1 << 17, 64, 28, 2, 0.05, 0.008, 0.04),
        1.5e7: (1, 1, 448, 192, 3 << 16, 128, 28, 1, 0, 0.008, 0.015),
        3e7: (1, 1, 448, 192, 3 << 16, 128, 28, 1, 0, 0.008, 0.015),
        8e7: (1, 1, 448, 192, 3 << 16, 256, 24, 1, 0, 0.007, 0.01),
        1.5e8: (1, 1, 448, 192, 3 << 16, 256, 24, 1, 0, 0.006, 0.008),
        3e8: (1, 1, 1024, 256, 1 << 19, 256, 35, 1, 0, 0.005, 0.008),
        1e9: (1, 1, 1536, 384, 1 << 20, 512, 35, 1, 0, 0.004, 0.005),
    },
    "quick": {
        2e3: (1, 1, 128, 64, 0, 8, 35, 16, 0.3, 0.007, 0.1),
        2e5: (1, 1, 192, 96, 0, 16, 35, 2, 0.1, 0.008, 0.05),
        1.5e7: (1, 1, 160, 96, 1 << 18, 64, 28, 1, 0, 0.007, 0.01),
        1e9: (1, 1, 512, 192, 1 << 20, 512, 35, 1, 0, 0.005, 0.005),
    },
    "best": {
        2e3: (10, 1, 128, 64, 0, 8, 35, 24, 0.45, 0.007, 0.2),
        2e5: (10, 1, 288, 144, 0, 16, 35, 14, 0.35, 0.01, 0.12),
        1.5e7: (1, 2, 448, 256, 0, 128, 28, 2, 0, 0.007, 0.03),
        3e7: (1, 2, 448, 256, 0, 128, 28, 2, 0, 0.007, 0.03),
        1e9: (1, 2, 1408, 512, 1 << 21, 512, 35, 2, 0, 0.003, 0.005),
    },
}
# At PTB's size, characters need a larger recurrent layer than words do.
_CHARACTER_ROWS = {
    "fast": (1, 1, 320, 160, 0, 32, 35, 3, 0.1, 0.01, 0.06),
    "quick": (1, 1, 224, 112, 0, 32, 35, 1, 0, 0.01, 0.01),
}
SUBWORDS = {1e4: 500, 1e5: 1000, 1e6: 4000, 1e7: 16_000, 7e8: 16_000, 4e9: 32_000}  # By bytes of text


def scaled(name: str, preset: Mapping[str, Any], tokens: int, are_characters: bool) -> dict[str, Any]:
    """The preset's settings for a corpus of this many training tokens."""
    own_row = tuple(preset[column] for column in _COLUMNS)
    rows = _ROWS[name] | {PTB_WORDS: _CHARACTER_ROWS.get(name, own_row) if are_characters else own_row}
    values = {}
    for index, (column, unit) in enumerate(_COLUMNS.items()):
        value = interpolated({count: row[index] for count, row in rows.items()}, tokens)
        values[column] = type(unit)(round(round(value / unit) * unit, 6))
    # The tuned batch is one group, and a larger one costs each word no more.
    values["sampled_rows"] = max(values["batch_size"], preset["sampled_rows"])
    if are_characters or tokens >= _LARGE:
        values |= PLAIN_NETWORK if are_characters else _PARTS_WHEN_LARGE[name]
        values["sampled_words"] = 300
    if are_characters:  # There are few of them, a word spans several, and they are slower to overfit.
        values |= {"embedding_size": values["embedding_size"] * 3 // 4, "bigram_rows": 0, "num_steps": 64}
        values["epochs"] = 2 * values["epochs"] - 1
    return values


def subword_count(text_bytes: int, characters: int) -> int:
    """A script with thousands of characters needs room for each."""
    return round(interpolated(SUBWORDS, text_bytes) / 100) * 100 + max(characters - 200, 0) // 100 * 100
