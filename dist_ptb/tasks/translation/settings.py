"""The translator's settings."""

from dist_ptb.settings.by_size import interpolated
from dist_ptb.settings.declaration import setting
from dist_ptb.settings.recurrent import LEGACY_TEXT, MAX_VOCABULARY, TOKENS, RecurrentSettings

# By training pairs. Only Multi30k's size, 29,000, has been measured.
_EPOCHS: dict[float, float] = {640: 60, 5000: 12, 29_000: 9, 300_000: 5}
_DROPOUT: dict[float, float] = {640: 0.2, 5000: 0.25, 29_000: 0.25, 300_000: 0.2}


class TranslationSettings(RecurrentSettings):
    source: str = setting("", "The suffix of the source files, as in train.en, or a column's name or number.")
    target: str = setting("", "The suffix of the target files, as in train.de, or a column's name or number.")
    legacy_text: bool = LEGACY_TEXT
    tokens: str = setting("auto", "The kind of token. auto takes subwords.", choices=TOKENS, automatic="auto")
    vocab_size: int = setting(
        8000, "The largest size of the vocabulary, which both languages share.", low=3, high=MAX_VOCABULARY
    )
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
        epochs, dropout = interpolated(_EPOCHS, pairs), interpolated(_DROPOUT, pairs)
        self.default_to(epochs=float(round(epochs)), dropout=round(dropout, 2))
