"""Every setting of a run, with its meaning and its range. Flags and config.json derive from this."""

import math
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from dist_ptb.errors import UserError

MAX_VOCABULARY = 2_000_000


def setting(
    default: Any,
    meaning: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
    free: bool = False,
    local: bool = False,
) -> Any:
    """`free` settings may change when a run resumes. `local` ones may also differ between workers."""
    limits = {"low": low, "high": high, "choices": choices}
    return field(default=default, metadata={"help": meaning, "free": free or local, "local": local, **limits})


@dataclass(frozen=True)
class Config:
    """The defaults are the language task's `fast` preset. Build one with `presets.configure`."""

    model: str = setting(
        "fast",
        "A preset. Any setting in it can be overridden by its own flag.",
        choices=("fast", "quick", "best", "small", "medium", "large", "test"),
    )
    task: str = setting("language", "What to learn.", choices=("language", "translate", "forecast"))
    data_path: str = setting("", "A folder of splits, or one file. Default: the embedded PTB.", local=True)
    save_path: str = setting("", "The run folder; resumes a run in it. Default: new, in runs/.", local=True)
    init_from: str = setting("", "A language run whose vocabulary and weights to start from.", local=True)

    encoding: str = setting("utf-8", "The encoding of the data files.", local=True)
    tokens: str = setting("word", "Split text into words or characters.", choices=("word", "char"))
    vocab_size: int = setting(50_000, "The most words or subwords to keep.", low=3, high=MAX_VOCABULARY)
    min_count: int = setting(0, "Rarer words become <unk>. 0: 1 if the text has <unk>, else 2.", low=0)
    source: str = setting("", "translate: the suffix of the source files, as in train.en.")
    target: str = setting("", "translate: the suffix of the target files, as in train.de.")
    horizon: int = setting(12, "forecast: values ahead.", low=1, high=1000)
    season: int = setting(0, "forecast: values in a season. 0: from the dates.", low=0, high=1000)
    id_column: str = setting("", "forecast: the column that names the series.")
    time_column: str = setting("", "forecast: the column of dates.")
    value_column: str = setting("", "forecast: the column of values.")
    decimal: str = setting("auto", "forecast: the decimal mark.", choices=("auto", "point", "comma"))

    cell: str = setting("lstm", "The recurrent cell.", choices=("lstm", "gru", "elman", "jordan"))
    hidden_size: int = setting(320, "Units in each recurrent layer.", low=1, high=16_384)
    embedding_size: int = setting(160, "Width of a word's vector. 0: hidden_size.", low=0, high=16_384)
    num_layers: int = setting(1, "Recurrent layers.", low=1, high=32)
    towers: int = setting(1, "language: networks trained side by side, whose logits are averaged.", low=1, high=64)
    tied: bool = setting(True, "Tie the softmax to the embedding. Without it: the tutorial's network.")
    attention: bool = setting(True, "translate: let the decoder attend to the source.")
    init_scale: float = setting(0.0, "Start all weights uniform in ± this. 0: by each one's size.", low=0)
    dropout: float = setting(0.1, "Share of embedding and layer outputs to drop.", low=0, high=0.99)
    sampled_words: int = setting(
        300, "Train the softmax on the batch's words and this many more. 0: on all words.", low=0
    )

    batch_size: int = setting(32, "Rows in the global batch, whatever the worker count.", low=1, high=2**20)
    num_steps: int = setting(35, "The window that gradients flow back through.", low=1, high=10_000)
    epochs: float = setting(3.0, "Passes over the data; may be fractional.", low=1e-9, high=1e6)
    optimizer: str = setting("muon", "Muon with RMSProp, or the tutorial's SGD.", choices=("muon", "sgd"))
    learning_rate: float = setting(0.01, "The peak rate.", low=0)
    weight_decay: float = setting(0.06, "muon: decoupled weight decay.", low=0)
    warmup_steps: int = setting(10, "muon: steps over which the rate rises.", low=0)
    full_rate_epochs: int = setting(4, "sgd: epochs before the rate decays.", low=0)
    rate_decay: float = setting(0.5, "sgd: the rate's factor for each later epoch.", low=0, high=1)
    max_grad_norm: float = setting(1.0, "Clip the global gradient to this norm.", low=1e-9)
    seed: int = setting(0, "Decides every random draw.", low=0, high=2**31 - 1)
    precision: str = setting(
        "auto",
        "Number type of the matrix products. auto: 16 bits where they are faster.",
        choices=("auto", "float32", "bfloat16", "float16"),
    )

    strategy: str = setting(
        "auto",
        "The engine. auto: from the launcher and the visible GPUs.",
        choices=("auto", "single", "mirrored", "multi_worker", "horovod"),
        free=True,
    )
    num_gpus: int = setting(-1, "GPUs to use on this host. -1: all.", low=-1, local=True)
    cpu_replicas: int = setting(0, "Replicas on logical CPU devices, in place of GPUs.", low=0, free=True)
    threads: int = setting(0, "Threads a worker. 0: its share of the cores.", low=0, high=4096, local=True)
    max_steps: int = setting(0, "Train to this global step, save and exit. 0: to the end.", low=0, free=True)
    log_every: int = setting(10, "Steps between lines of metrics.jsonl.", low=1, local=True)
    save_every: float = setting(300.0, "Seconds between checkpoints.", low=0, local=True)
    keep_checkpoints: int = setting(3, "Recent checkpoints to keep, besides the best.", low=2, local=True)
    peer_timeout: float = setting(60.0, "Seconds of silence after which a peer is lost.", low=1, local=True)
    join_timeout: float = setting(600.0, "Seconds to wait for all workers to start.", low=1, local=True)
    profile: bool = setting(False, "Trace ten steps for TensorBoard's profiler.", local=True)

    def __post_init__(self) -> None:
        for entry in fields(self):
            value, rules = getattr(self, entry.name), entry.metadata
            kind: Any = type(entry.default)
            if not isinstance(value, (int, float) if kind is float else kind):
                raise UserError(f"--{entry.name} takes a value of type {kind.__name__}, not {value!r}.")
            if rules["choices"] and value not in rules["choices"]:
                raise UserError(f"--{entry.name}={value} is not one of {', '.join(rules['choices'])}.")
            if kind in (int, float) and not (rules["low"] <= value <= rules["high"] and value != math.inf):
                top = f" and at most {rules['high']}" if rules["high"] < math.inf else ", and finite"
                raise UserError(f"--{entry.name}={value} must be at least {rules['low']}{top}.")

    @property
    def width(self) -> int:
        """The width of a word's vector."""
        return self.embedding_size or self.hidden_size

    @property
    def follows_tutorial(self) -> bool:
        """SGD brings the rest of the tutorial's procedure: its schedule, its scale of loss and its fixed windows."""
        return self.optimizer == "sgd"

    def without(self, kind: str) -> dict[str, Any]:
        """The settings that are not marked `kind`: "free" or "local"."""
        values = asdict(self)
        return {entry.name: values[entry.name] for entry in fields(self) if not entry.metadata[kind]}


def differences(ours: dict[str, Any], theirs: dict[str, Any], here: str, there: str) -> str:
    """Names each setting that differs, or is empty."""
    return "; ".join(
        f"--{name} is {value} {here} but {theirs.get(name)} {there}"
        for name, value in ours.items()
        if value != theirs.get(name)
    )
