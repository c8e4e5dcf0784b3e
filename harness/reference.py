"""Writes docs/flags.md and docs/python.md from the code: `python -m harness.reference`. A test keeps them current."""

import contextlib
import inspect
import io
import pkgutil
import re
import sys
from typing import Any
from unittest import mock

from dist_ptb import __main__, api
from dist_ptb.system.runtime import start_tensorflow
from dist_ptb.tasks import listing
from harness.jobs import ROOT

_FLAGS = """# Commands and flags

This page shows what `--help` prints for each command. `dist-ptb NAME` and `python -m dist_ptb.NAME` are the same.

Flags follow the conventions of absl-py. `--name=value` and `--name value` both work, and `--noname` turns off a flag
that is on by default. `--flagfile=FILE` reads flags from a file that has one `--name=value` on each line. Blank lines
and lines that start with `#` are skipped, and a flag that comes later on the command line overrides the file's:

```sh
printf '%s\\n' --model=quick --max_steps=20 > trial.flags
dist-ptb train --flagfile=trial.flags --save_path=trial
```
"""
_PYTHON = """# Python reference

This page lists the public names, with their signatures and docstrings. Wherever a function takes `**settings`, those
are the [flags of `train`](flags.md#train) without their dashes. [extending.md](extending.md) and
[keras.md](keras.md) show most of them in use.
"""
_LANGUAGE, _TRANSLATION, _FORECAST = (f"dist_ptb.tasks.{task}" for task in ("language", "translation", "forecast"))
_TASK = (
    "setup initial_weights initial_state batch loss validation_batches measures test test_together load files "
    "fingerprint random"
)
# Each section's names, and for a class the methods that users call or write
_SECTIONS = {
    "Training and loading": {f"dist_ptb.api:{name}": "" for name in ("train", "fit", "start", "load")},
    "A trained language model": {
        f"{_LANGUAGE}.model:LanguageModel": "evaluate score generate generate_pieces export",
        f"{_LANGUAGE}.scores:Score": "log_prob words tokens unknown_words per_word",
        f"{_LANGUAGE}.scores:WordScore": "",
    },
    "A trained translator": {
        f"{_TRANSLATION}.model:Translator": "translate nbest evaluate attention",
        f"{_TRANSLATION}.model:Hypothesis": "",
    },
    "A trained forecaster": {
        f"{_FORECAST}.model:Forecaster": "forecast evaluate",
        f"{_FORECAST}.backtest:Evaluation": "",
    },
    "Your own cell or task": {
        "dist_ptb.api:Cell": "",
        "dist_ptb.api:Task": _TASK,
        "dist_ptb.api:Settings": "default_to",
        "dist_ptb.api:setting": "",
        "dist_ptb.api:Shard": "training dropout",
        **{f"dist_ptb.api:{name}": "" for name in ("Loss", "Outcome", "check")},
    },
    "The tutorial's reader": {f"dist_ptb.reader:{name}": "" for name in ("ptb_raw_data", "ptb_producer")},
    "Errors": {
        f"dist_ptb.errors:{name}": ""
        for name in ("Failure", "UserError", "Diverged", "TemporaryFailure", "PeerLost", "Stopped")
    },
}


def pages() -> dict[str, str]:
    return {"flags.md": flags_page(), "python.md": python_page()}


def flags_page() -> str:
    sections = {command: _help(command) for command in __main__.COMMANDS}
    sections["train"] += "".join(
        "\nFlags of --task=" + _help("train", f"--task={task}").partition("\nFlags of --task=")[2]
        for task in listing.BUILT_IN
        if task != listing.DEFAULT
    )
    return _FLAGS + "".join(f"\n## {command}\n\n```text\n{text}```\n" for command, text in sections.items())


def python_page() -> str:
    start_tensorflow()
    listed = {path for names in _SECTIONS.values() for path in names}
    if missing := {f"dist_ptb.api:{name}" for name in api.__all__} - listed:
        raise LookupError(f"The reference leaves out {missing}.")
    parts = [_PYTHON]
    for title, names in _SECTIONS.items():
        parts.append(f"## {title}\n")
        for path, members in names.items():
            module, name = path.split(":")
            found = pkgutil.resolve_name(path)
            parts.append(_entry("###", name if ".tasks." in module else f"{module.split('.')[1]}.{name}", found))
            parts += [_entry("####", f"{name}.{member}", getattr(found, member)) for member in members.split()]
    return "\n".join(parts)


def _help(*words: str) -> str:
    argv, out = mock.patch.object(sys, "argv", ["dist-ptb", *words, "--help"]), io.StringIO()
    with argv, contextlib.redirect_stdout(out), contextlib.suppress(SystemExit):
        __main__.dispatch()
    return out.getvalue()


def _entry(level: str, name: str, found: Any) -> str:
    if not found.__doc__ or found.__doc__.startswith(f"{name.rpartition('.')[2]}("):  # A dataclass makes one up.
        raise LookupError(f"{name} needs a docstring.")
    has_fields = inspect.isclass(found) and (hasattr(found, "_fields") or hasattr(found, "__dataclass_fields__"))
    signature = ""
    if inspect.isroutine(found) or (has_fields and name != "Score"):
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(found).parameters.values()
            if parameter.name != "self"
        ]
        signature = re.sub("=<factory>", "={}", str(inspect.Signature(parameters)))
    return f"{level} `{name}{signature}`\n\n{inspect.getdoc(found)}\n"


if __name__ == "__main__":
    for file_name, content in pages().items():
        (ROOT / "docs" / file_name).write_text(content, encoding="utf-8")
