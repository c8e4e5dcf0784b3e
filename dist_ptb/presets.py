"""Recipes: the named presets, and how their defaults follow the batch and the corpus."""

import math
from dataclasses import fields, replace
from typing import Any

from dist_ptb.config import Config
from dist_ptb.errors import UserError

Settings = dict[str, Any]

_TUTORIAL: Settings = {
    "tied": False,
    "embedding_size": 0,
    "num_layers": 2,
    "sampled_words": 0,
    "batch_size": 20,
    "optimizer": "sgd",
    "learning_rate": 1.0,
    "precision": "float32",
}
_TUTORIAL_COLUMNS = (
    "init_scale hidden_size num_layers num_steps dropout max_grad_norm full_rate_epochs epochs rate_decay"
)
_TUTORIAL_ROWS = {
    "small": (0.1, 200, 2, 20, 0.0, 5.0, 4, 13.0, 0.5),
    "medium": (0.05, 650, 2, 35, 0.5, 5.0, 6, 39.0, 0.8),
    "large": (0.04, 1500, 2, 35, 0.65, 10.0, 14, 55.0, 1 / 1.15),
    "test": (0.1, 2, 1, 2, 0.0, 1.0, 1, 1.0, 0.5),
}

PRESETS: dict[str, dict[str, Settings]] = {
    "language": {
        "fast": {},
        "quick": {"hidden_size": 224, "embedding_size": 112, "epochs": 1.0, "dropout": 0.0, "weight_decay": 0.01},
        "best": {
            "towers": 10,
            "epochs": 12.0,
            "dropout": 0.25,
            "sampled_words": 1500,
            "learning_rate": 0.012,
            "weight_decay": 0.08,
        },
        **{
            name: _TUTORIAL | dict(zip(_TUTORIAL_COLUMNS.split(), row, strict=True))
            for name, row in _TUTORIAL_ROWS.items()
        },
    },
    "translate": {
        "fast": {
            "hidden_size": 256,
            "embedding_size": 256,
            "vocab_size": 8000,
            "batch_size": 128,
            "epochs": 5.0,
            "dropout": 0.2,
            "learning_rate": 0.006,
            "warmup_steps": 100,
        }
    },
    "forecast": {
        # No clipping, which would let one of its two networks affect the other.
        "fast": {
            "hidden_size": 96,
            "embedding_size": 96,
            "batch_size": 96,
            "num_steps": 8,
            "epochs": 1.0,
            "dropout": 0.1,
            "learning_rate": 0.003,
            "max_grad_norm": 1e9,
            "precision": "float32",
        }
    },
}

PTB_WORDS = 929_589


def configure(given: Settings) -> Config:
    """The preset that `given` names, overridden by the rest of `given`."""
    if unknown := set(given) - {entry.name for entry in fields(Config)}:
        raise UserError(f"Unknown setting: {', '.join(sorted(unknown))}.")
    chosen = Config(**given)
    if chosen.model not in PRESETS[chosen.task]:
        raise UserError(f"--model={chosen.model} is a language preset; leave it out for --task={chosen.task}.")
    if chosen.init_from and chosen.task != "language":
        raise UserError("--init_from is for --task=language.")
    preset = Config(**PRESETS[chosen.task][chosen.model])
    config = replace(preset, **given)
    if config.follows_tutorial:
        return config
    growth = config.batch_size / preset.batch_size
    scaled = {
        "learning_rate": preset.learning_rate * growth**0.25,
        "warmup_steps": round(preset.warmup_steps / growth**0.5),
    }
    return replace(config, **scaled | given)


def fit_to_corpus(config: Config, given: Settings, words: int) -> Config:
    """The modern presets are tuned on PTB. This moves what the user left unset to suit another size."""
    if config.follows_tutorial:
        return config
    shortage = PTB_WORDS / words
    fitted = {
        # A small corpus needs more passes and more dropout. A large one needs neither.
        "epochs": float(max(1, round(config.epochs * shortage ** (0.1 if shortage > 1 else 0.33)))),
        "dropout": round(min(max(config.dropout + 0.07 * math.log(shortage), 0), 0.6), 3),
        # Long runs want a lower rate, and so do weights that are already trained.
        "learning_rate": config.learning_rate * min(1, shortage**0.25) * (0.25 if config.init_from else 1),
        "weight_decay": config.weight_decay * min(1, shortage**0.5),
    }
    return replace(config, **fitted | given)
