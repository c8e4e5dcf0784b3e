"""The language model's settings: its presets, and how their defaults follow the corpus."""

from typing import Any, ClassVar

from dist_ptb.errors import UserError
from dist_ptb.settings.declaration import setting
from dist_ptb.settings.recurrent import LEGACY_TEXT, MAX_VOCABULARY, TOKENS, RecurrentSettings
from dist_ptb.tasks.language import scaling

NETWORK = (  # What --init_from keeps
    *("tokens", "vocab_size", "min_count"),
    *("cell", "hidden_size", "embedding_size", "num_layers", "towers", "tied"),
    *("bigram_rows", "affix_rows", "shortcut", "context_decay"),
)

_TUTORIAL = scaling.PLAIN_NETWORK | {
    "tied": False,
    "embedding_size": 0,
    "sampled_words": 0,
    "weight_decay": 0.06,  # For another --optimizer
    "batch_size": 20,
    "optimizer": "sgd",
    "learning_rate": 1.0,
    "schedule": "stepwise",
    "loss_per": "row",
    "shift_windows": False,
    "precision": "float32",
}
_COLUMNS = "init_scale hidden_size num_layers num_steps dropout max_grad_norm full_rate_epochs epochs rate_decay"
_TUTORIAL_ROWS = {
    "small": (0.1, 200, 2, 20, 0.0, 5.0, 4, 13.0, 0.5),
    "medium": (0.05, 650, 2, 35, 0.5, 5.0, 6, 39.0, 0.8),
    "large": (0.04, 1500, 2, 35, 0.65, 10.0, 14, 55.0, 1 / 1.15),
    "test": (0.1, 2, 1, 2, 0.0, 1.0, 1, 1.0, 0.5),
}
_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {},
    "quick": {
        "hidden_size": 64,
        "embedding_size": 80,
        "bigram_rows": 1 << 16,
        "affix_rows": 512,
        "sampled_words": 16,
        "epochs": 1.0,
        "dropout": 0.0,
        "learning_rate": 0.012,
        "weight_decay": 0.01,
    },
    "best": {
        **scaling.PLAIN_NETWORK,
        "towers": 10,
        "hidden_size": 320,
        "embedding_size": 160,
        "epochs": 12.0,
        "dropout": 0.25,
        "sampled_words": 1500,
        "learning_rate": 0.012,
        "weight_decay": 0.08,
    },
    **{name: _TUTORIAL | dict(zip(_COLUMNS.split(), row, strict=True)) for name, row in _TUTORIAL_ROWS.items()},
}


class LanguageSettings(RecurrentSettings):
    """The defaults are the `fast` preset."""

    PRESETS = _PRESETS
    DEFAULT_RATES: ClassVar[dict[str, float]] = {"adamw": 0.005, "muon": 0.01, "sgd": 1.0}

    model: str = setting("fast", "A preset. Any setting in it can be overridden by its flag.", choices=tuple(_PRESETS))
    init_from: str = setting(
        "",
        "Fine-tune this run: start from its vocabulary and weights, and by default its data.",
        on_resume="remembered",
        shared=False,
    )
    text_field: str = setting(
        "",
        "The field of JSON Lines, or the column of a table, that holds the text. By default it is `text`.",
        on_resume="remembered",
        shared=False,
    )
    legacy_text: bool = LEGACY_TEXT
    tokens: str = setting(
        "auto",
        "The kind of token. auto takes words if the text is already tokenised with <unk>, and otherwise subwords.",
        choices=TOKENS,
        automatic="auto",
    )
    vocab_size: int = setting(
        50_000,
        "The largest size of the vocabulary. For subwords, the default depends on the corpus.",
        low=3,
        high=MAX_VOCABULARY,
    )
    min_count: int = setting(
        0,
        "Words that occur less often than this become <unk>. With 0, it is 1 if the text has its own <unk>, "
        "and otherwise 2.",
        low=0,
    )
    num_steps: int = setting(35, "The time steps in each window of truncated backpropagation.", low=1, high=10_000)
    shift_windows: bool = setting(True, "Start the rows at a new place in each epoch.")
    towers: int = setting(1, "Train an ensemble of this many networks, and average their logits.", low=1, high=64)
    bigram_rows: int = setting(
        0, "Rows in a table of vectors for hashed pairs of tokens, which are added to the input.", low=0, high=2**26
    )
    affix_rows: int = setting(
        1024, "Rows in a table of vectors that tokens share by their endings and stems.", low=0, high=2**22
    )
    shortcut: bool = setting(True, "Add a linear map of the input vector to the output. It needs --tied.")
    context_decay: float = setting(
        0.98,
        "The decay of a moving average of the inputs, which is added to the output. It needs --tied, and 0 "
        "turns it off.",
        low=0,
        high=0.999,
    )
    tied: bool = setting(True, "Let the softmax share the embedding's weights. The tutorial's presets do not.")
    init_scale: float = setting(
        0.0, "Draw all initial weights uniformly from ± this. With 0, each gets a scale that suits its size.", low=0
    )
    sampled_words: int = setting(
        300,
        "In training, the softmax covers the rows' own words and at least this many sampled ones. With 0, it "
        "covers the whole vocabulary.",
        low=0,
    )
    sampled_rows: int = setting(
        32, "At most this many of the batch's rows share one sample of words. With 0, all of them do.", low=0
    )
    decay_all_rows: bool = setting(
        False,
        "With muon, let a word's vector decay even for the steps that do not use it. Otherwise rare words hardly "
        "decay.",
    )
    hidden_size = 256
    embedding_size = 144
    epochs = 4.0
    dropout = 0.13
    weight_decay = 0.15
    learning_rate = 0.01

    def apply_recipe(self) -> None:
        super().apply_recipe()
        if self.tokens == "auto" and (self.model in _TUTORIAL_ROWS or self.min_count or self.legacy_text):
            self.tokens = "word"
        if self.tokens == "subword" and self.legacy_text:
            raise UserError("Release 0.1.0 had no subwords, so --legacy_text needs --tokens=word or char.")

    def fit_to_corpus(self, tokens: int) -> None:
        """The modern presets are tuned on PTB. This moves what the user left unset to suit another size."""
        if self.model in _TUTORIAL_ROWS:
            return
        scaled = scaling.scaled(self.model, self.preset, tokens, self.tokens == "char")
        scaled |= {name: self.preset[name] for name in ("optimizer", "warmup_steps")}
        self.follow({name: value for name, value in scaled.items() if not (self.init_from and name in NETWORK)})
        if self.init_from:  # Weights that are already trained want a lower rate.
            self.default_to(learning_rate=self.learning_rate / 4)
