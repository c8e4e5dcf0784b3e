"""The translator's settings."""

from dist_ptb.settings.declaration import setting
from dist_ptb.settings.recurrent import LEGACY_TEXT, MAX_VOCABULARY, TOKENS, RecurrentSettings


class TranslationSettings(RecurrentSettings):
    source: str = setting("", "The suffix of the source files, as in train.en.")
    target: str = setting("", "The suffix of the target files, as in train.de.")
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
