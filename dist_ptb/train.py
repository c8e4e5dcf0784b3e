"""Usage: dist-ptb train [FLAGS]

Trains a model, or resumes the run in --save_path. With no flags: the `fast` language model on PTB.
The defaults shown are that run's; other presets, tasks and corpus sizes have their own.
"""

from dataclasses import fields

from dist_ptb import cli
from dist_ptb.config import Config
from dist_ptb.errors import UserError


def main() -> None:
    settings = {}
    for entry in fields(Config):
        choices = f" One of: {', '.join(entry.metadata['choices'])}." if entry.metadata["choices"] else ""
        settings[entry.name] = entry.default, entry.metadata["help"] + choices
    _, flags = cli.parse(
        __doc__,
        range(1),
        **settings,
        use_fp16=(False, "The tutorial's name for --precision=float16."),
        rnn_mode=("block", "The tutorial's choice of kernel: basic, block or cudnn. All run the same here."),
    )
    if flags.rnn_mode.lower() not in ("basic", "block", "cudnn"):
        raise UserError(f"--rnn_mode={flags.rnn_mode} is not one of basic, block, cudnn.")
    given = {name: flags[name].value for name in settings if flags[name].present}
    if flags.use_fp16:
        given.setdefault("precision", "float16")

    from dist_ptb.api import train

    train(**given)


if __name__ == "__main__":
    cli.run(main)
