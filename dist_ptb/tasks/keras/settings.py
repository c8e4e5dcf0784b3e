"""The settings that `api.fit` adds to the trainer's."""

from dist_ptb.settings.declaration import setting
from dist_ptb.settings.trainer import Settings


class KerasSettings(Settings):
    row_groups: int = setting(
        0,
        "The batch is cut into this many groups, each one call of the model. It is also the most replicas that "
        "the run can have. With 0, it is between 4 and 8, depending on the batch size.",
        low=0,
        automatic=0,
    )
    steps_per_epoch: int = setting(
        0,
        "It must be given when the data is a function. With 0, an epoch is one pass over the rows.",
        low=0,
        automatic=0,
    )
    shuffle: bool = setting(True, "Take the rows in a new order in each epoch.")
    jit_compile: str = setting(
        "auto",
        "Whether XLA compiles the model. auto does so on a GPU, and on a CPU unless the model has convolutions.",
        choices=("auto", "on", "off"),
        on_resume="remembered",
    )
    weight_decay = 0.004  # As in Keras's AdamW
