"""The trainer's own settings, which every task has."""

from typing import Any, ClassVar

from dist_ptb.settings.declaration import Declared, setting


def _remembered(default: Any, help: str, **rules: Any) -> Any:
    return setting(default, help, on_resume="remembered", shared=False, **rules)


def _of_process(default: Any, help: str, shared: bool = False, **rules: Any) -> Any:
    return setting(default, help, on_resume="forgotten", shared=shared, **rules)


class ProcessSettings(Declared):
    """Where and how this process runs. They are known before the run folder is read, and never change the model."""

    save_path: str = _of_process(
        "", "The run folder. If it already holds a run, that run resumes. By default a new folder is made in runs/."
    )
    max_steps: int = _of_process(
        0, "Train up to this step, then save and exit. With 0, train to the end.", shared=True, low=0
    )
    strategy: str = _of_process(
        "auto",
        "The engine that sums the replicas' gradients. auto picks one to suit the launcher and the GPUs.",
        shared=True,
        choices=("auto", "single", "mirrored", "multi_worker", "horovod", "ring"),
    )
    num_gpus: int = _of_process(-1, "How many of this host's GPUs to use. With -1, all are used.", low=-1)
    require_gpu: bool = _of_process(False, "Refuse to train on the CPU.")
    cpu_replicas: int = _of_process(
        0, "Run this many replicas on logical CPU devices, in place of GPUs.", shared=True, low=0
    )
    plan: str = _of_process(
        "auto",
        "How a step is compiled and exchanged. auto suits the device, and gpu rehearses the GPU's way on a CPU.",
        choices=("auto", "cpu", "gpu"),
    )
    threads: int = _of_process(
        0, "Threads for each worker. With 0, a host's cores are divided equally among its workers.", low=0, high=4096
    )
    compile_cache: str = _of_process("", "A folder in which to keep compiled programs between runs.")
    peer_timeout: float = _of_process(60.0, "Another worker counts as lost after this many seconds of silence.", low=1)
    join_timeout: float = _of_process(600.0, "Seconds to wait for all workers to start.", low=1)
    profile: bool = _of_process(False, "Trace ten steps for TensorBoard's profiler.")


class Settings(ProcessSettings):
    """The trainer's settings. A task's own `Settings` extends this class, and declares more with `api.setting`."""

    DEFAULT_RATES: ClassVar[dict[str, float]] = {"adamw": 0.001, "muon": 0.01, "sgd": 0.1}

    data_path: str = _remembered("", "The file, folder or glob that holds the data.")
    batch_size: int = setting(
        32, "Rows in the global batch, which is divided among all the workers.", low=1, high=2**20
    )
    epochs: float = setting(1.0, "Passes over the data. Raise it to train a stored run longer.", low=1e-9, high=1e6)
    optimizer: str = setting(
        "adamw", "The optimizer. Each has its own default learning rate.", choices=tuple(DEFAULT_RATES)
    )
    learning_rate: float = setting(0.001, "The peak learning rate.", low=0, high=3e38)
    weight_decay: float = setting(0.01, "The decoupled weight decay of matrices, with adamw and muon.", low=0)
    schedule: str = setting(
        "linear",
        "After the warm-up, linear holds the learning rate and then lowers it to zero, and constant holds it. "
        "stepwise has no warm-up, and lowers it by --rate_decay each epoch.",
        choices=("linear", "constant", "stepwise"),
    )
    warmup_steps: int = setting(
        10, "Steps over which the learning rate rises, with the linear and constant schedules.", low=0
    )
    full_rate_epochs: int = setting(
        4, "Epochs before the learning rate starts to fall, with the stepwise schedule.", low=0
    )
    rate_decay: float = setting(
        0.5, "The stepwise schedule multiplies the learning rate by this in each later epoch.", low=0, high=1
    )
    loss_per: str = setting(
        "term",
        "Whether the loss is averaged over its terms, such as words, or over the batch's rows.",
        choices=("term", "row"),
    )
    max_grad_norm: float = setting(1.0, "Clip the global gradient to this norm.", low=1e-9)
    seed: int = setting(0, "The seed of every random draw.", low=0, high=2**31 - 1)
    precision: str = setting(
        "float32",
        "The number type of matrix products. auto uses 16 bits where they are faster.",
        choices=("auto", "float32", "bfloat16", "float16"),
        automatic="auto",
    )
    eval_every: int = setting(
        0,
        "Steps between validations. Each epoch also ends with one. With 0, a long run gets about eight.",
        on_resume="remembered",
        low=0,
    )
    log_every: int = _remembered(10, "Steps between lines of metrics.jsonl.", low=1)
    save_every: float = _remembered(300.0, "Seconds between checkpoints.", low=0)
    keep_checkpoints: int = _remembered(3, "How many recent checkpoints to keep, besides the best one.", low=2)

    def apply_recipe(self) -> None:
        # A class's own default rate goes with its own default optimizer, and with no other.
        if self.optimizer != self.declared["optimizer"].default or not self._declares_a_rate():
            self.default_to(learning_rate=self.DEFAULT_RATES[self.optimizer])

    def _declares_a_rate(self) -> bool:
        return self.declared["learning_rate"] is not Settings.declared["learning_rate"]
