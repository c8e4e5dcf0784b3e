"""The trainer's own settings, which every task has."""

from typing import Any, ClassVar

from dist_ptb.settings.declaration import Declared, setting


def _remembered(default: Any, help: str, **rules: Any) -> Any:
    return setting(default, help, on_resume="remembered", shared=False, **rules)


def _of_process(default: Any, help: str, shared: bool = False, **rules: Any) -> Any:
    return setting(default, help, on_resume="forgotten", shared=shared, **rules)


class ProcessSettings(Declared):
    """Where and how this process runs. They are known before the run folder is read, and never change the model."""

    save_path: str = _of_process("", "The run folder. A run in it is resumed. Default: a new folder in runs/.")
    max_steps: int = _of_process(0, "Train to this step, save and exit. 0: to the end.", shared=True, low=0)
    strategy: str = _of_process(
        "auto",
        "The engine that sums gradients. auto: from the launcher and the visible GPUs.",
        shared=True,
        choices=("auto", "single", "mirrored", "multi_worker", "horovod", "ring"),
    )
    num_gpus: int = _of_process(-1, "GPUs to use on this host. -1: all.", low=-1)
    require_gpu: bool = _of_process(False, "Refuse to train on the CPU.")
    cpu_replicas: int = _of_process(0, "Replicas on logical CPU devices, in place of GPUs.", shared=True, low=0)
    plan: str = _of_process(
        "auto",
        "How the step is compiled and summed. auto: as suits the device. gpu on a CPU rehearses the GPU's way.",
        choices=("auto", "cpu", "gpu"),
    )
    threads: int = _of_process(0, "Threads for each worker. 0: its share of the cores.", low=0, high=4096)
    compile_cache: str = _of_process("", "A folder in which to keep compiled programs between runs.")
    peer_timeout: float = _of_process(60.0, "Seconds of silence after which another worker is lost.", low=1)
    join_timeout: float = _of_process(600.0, "Seconds to wait for all workers to start.", low=1)
    profile: bool = _of_process(False, "Trace ten steps for TensorBoard's profiler.")


class Settings(ProcessSettings):
    """A task's settings extend these."""

    DEFAULT_RATES: ClassVar[dict[str, float]] = {"adamw": 0.001, "muon": 0.01, "sgd": 0.1}

    data_path: str = _remembered("", "The file, folder or glob that holds the data.")
    batch_size: int = setting(32, "Rows in the global batch, whatever the worker count.", low=1, high=2**20)
    epochs: float = setting(1.0, "Passes over the data. Raise it to train a stored run longer.", low=1e-9, high=1e6)
    optimizer: str = setting("adamw", "The update rule. Each has its own default rate.", choices=tuple(DEFAULT_RATES))
    learning_rate: float = setting(0.001, "The peak rate.", low=0, high=3e38)
    weight_decay: float = setting(0.01, "adamw, muon: decoupled weight decay of matrices.", low=0)
    schedule: str = setting(
        "linear",
        "After the warm-up, linear holds the rate and then lowers it to zero, and constant holds it. "
        "stepwise has no warm-up, and lowers it by --rate_decay each epoch.",
        choices=("linear", "constant", "stepwise"),
    )
    warmup_steps: int = setting(10, "linear, constant: steps over which the rate rises.", low=0)
    full_rate_epochs: int = setting(4, "stepwise: epochs before the rate decays.", low=0)
    rate_decay: float = setting(0.5, "stepwise: the rate's factor for each later epoch.", low=0, high=1)
    loss_per: str = setting(
        "term",
        "The gradient is that of the mean loss of each term, such as a word, or of each row.",
        choices=("term", "row"),
    )
    max_grad_norm: float = setting(1.0, "Clip the global gradient to this norm.", low=1e-9)
    seed: int = setting(0, "Decides every random draw.", low=0, high=2**31 - 1)
    precision: str = setting(
        "float32",
        "Number type of the matrix products. auto: 16 bits where they are faster.",
        choices=("auto", "float32", "bfloat16", "float16"),
        automatic="auto",
    )
    eval_every: int = setting(
        0,
        "Steps between validations, besides each epoch's. 0: about eight in a long run.",
        on_resume="remembered",
        low=0,
    )
    log_every: int = _remembered(10, "Steps between lines of metrics.jsonl.", low=1)
    save_every: float = _remembered(300.0, "Seconds between checkpoints.", low=0)
    keep_checkpoints: int = _remembered(3, "Recent checkpoints to keep, besides the best.", low=2)

    def apply_recipe(self) -> None:
        # A class's own default rate goes with its own default optimizer, and with no other.
        if self.optimizer != self.declared["optimizer"].default or not self._declares_a_rate():
            self.default_to(learning_rate=self.DEFAULT_RATES[self.optimizer])

    def _declares_a_rate(self) -> bool:
        return self.declared["learning_rate"] is not Settings.declared["learning_rate"]
