"""Usage: dist-ptb train [FLAGS]

Trains a model. With no flags, it trains the `fast` language model on the Penn Treebank.
`--save_path=RUN` alone resumes a run with its stored settings, and a larger --epochs trains it longer.
`--task=NAME --help` lists another task's flags, and `--flagfile=FILE` reads flags from a file, one on each line.
The defaults shown are those for the Penn Treebank or the chosen task. A preset, or data of another size, changes some.
"""

import sys

from absl import flags

from dist_ptb.commands import cli
from dist_ptb.errors import UserError
from dist_ptb.settings.trainer import Settings
from dist_ptb.tasks import listing

_TASK = {"task": (listing.DEFAULT, "What to learn: language, translate, forecast, or MODULE:NAME of your own.")}
_TUTORIAL = {
    "use_fp16": (False, "The tutorial's name for --precision=float16."),
    "rnn_mode": ("block", "The tutorial's choice of kernel: basic, block or cudnn. All run the same here."),
}


def main() -> None:
    task = _chosen_task()
    options = cli.options_for(listing.settings_class(task).declared)
    if cli.wants_help():
        trainers = {name: option for name, option in options.items() if name in Settings.declared}
        tasks = {name: option for name, option in options.items() if name not in trainers}
        tasks |= _TUTORIAL if task == listing.DEFAULT else {}
        cli.show_help(__doc__, {"The trainer's flags:": _TASK | trainers, f"Flags of --task={task}:": tasks})
    # A stored run may be of any task, and a flag of the wrong one deserves a better message than "unknown".
    for settings, _ in listing.BUILT_IN.values():
        options = cli.options_for(settings.declared) | options
    _, values = cli.parse(__doc__, range(1), **options, **_TASK, **_TUTORIAL)
    if values.rnn_mode.lower() not in ("basic", "block", "cudnn"):
        raise UserError(f"--rnn_mode={values.rnn_mode} is not one of basic, block, cudnn.")
    given = cli.given(values, [*_TASK, *options])
    if values.use_fp16:
        given.setdefault("precision", "float16")

    from dist_ptb import api

    cli.prints_only_progress()
    api.train(**given)


def _chosen_task() -> str:
    """Read before the other flags, since a task brings its own."""
    values = cli.defined(_TASK)
    try:
        values(sys.argv, known_only=True)
    except flags.Error as error:
        raise cli.refusal(error) from None
    return str(values.task)
