"""What the three built-in tasks share: presets, a text encoding, and a stack of recurrent layers."""

from typing import Any, ClassVar

from dist_ptb.settings.declaration import setting
from dist_ptb.settings.trainer import Settings

MAX_VOCABULARY = 2_000_000
TOKENS = ("auto", "word", "char", "subword")
LEGACY_TEXT = setting(False, "Read and split text as release 0.1.0 did, as its stored runs still do.")


class RecurrentSettings(Settings):
    PRESETS: ClassVar[dict[str, dict[str, Any]]] = {"fast": {}}  # Each changes the class's own defaults.

    model: str = setting("fast", "A preset. This task has one.", choices=("fast",))
    encoding: str = setting("utf-8", "The encoding of the data files.", on_resume="remembered", shared=False)
    cell: Any = setting(
        "lstm",
        "The recurrent cell, or MODULE:NAME of your own.",
        choices=("lstm", "gru", "elman", "jordan"),
        takes_code=True,
    )
    hidden_size: int = setting(320, "Units in each recurrent layer.", low=1, high=16_384)
    embedding_size: int = setting(
        160, "The width of each input's vector. With 0, it is --hidden_size.", low=0, high=16_384
    )
    num_layers: int = setting(1, "The number of recurrent layers.", low=1, high=32)
    dropout: float = setting(0.1, "The dropout rate of the input vectors and of each layer's output.", low=0, high=0.99)
    optimizer = "muon"
    weight_decay = 0.06
    precision = "auto"

    @property
    def width(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def preset(self) -> dict[str, Any]:
        return {name: declaration.default for name, declaration in self.declared.items()} | self.PRESETS[self.model]

    def apply_recipe(self) -> None:
        self.follow(self.preset)

    def follow(self, preset: dict[str, Any]) -> None:
        """Takes the preset's values, with a rate that suits the user's optimizer and batch."""
        self.default_to(**preset)
        if self.optimizer != preset["optimizer"]:
            self.default_to(learning_rate=self.DEFAULT_RATES[self.optimizer])
        if self.schedule != "stepwise":  # That one is the tutorial's, which has one rate for any batch.
            growth = self.batch_size / preset["batch_size"]
            self.default_to(
                learning_rate=self.learning_rate * growth**0.25, warmup_steps=round(self.warmup_steps / growth**0.5)
            )
