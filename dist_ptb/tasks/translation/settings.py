"""The translator's settings."""

import numpy as np

from dist_ptb.settings.declaration import setting
from dist_ptb.settings.recurrent import LEGACY_TEXT, MAX_VOCABULARY, TOKENS, RecurrentSettings

# Epochs and dropout, by training pairs. Only the row for Multi30k's size has been measured.
_ROWS = {640: (60, 0.2), 5000: (12, 0.25), 29_000: (9, 0.25), 300_000: (5, 0.2)}


class TranslationSettings(RecurrentSettings):
    source: str = setting("", "The suffix of the source files, as in train.en, or a column's name or number.")
    target: str = setting("", "The same for the target.")
    legacy_text: bool = LEGACY_TEXT
    tokens: str = setting("auto", "What to cut sentences into. auto: subwords.", choices=TOKENS, automatic="auto")
    vocab_size: int = setting(8000, "The most tokens to keep.", low=3, high=MAX_VOCABULARY)
    attention: bool = setting(True, "Let the decoder attend to the source.")
    hidden_size = 256
    embedding_size = 256
    batch_size = 128
    epochs = 5.0
    dropout = 0.2
    learning_rate = 0.006
    warmup_steps = 100

    def apply_recipe(self) -> None:
        super().apply_recipe()
        if self.tokens == "auto":
            self.tokens = "subword"

    def fit_to_corpus(self, pairs: int) -> None:
        """Between two rows, each setting moves in step with the logarithm of the count."""
        columns = zip(*_ROWS.values(), strict=True)
        epochs, dropout = (float(np.interp(np.log(pairs), np.log(list(_ROWS)), column)) for column in columns)
        self.default_to(epochs=float(round(epochs)), dropout=round(dropout, 2))
