"""What all commands share: flags, help, and turning failures into one line and an exit code."""

import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from absl import flags

from dist_ptb.errors import Failure, UserError
from dist_ptb.settings.declaration import Setting
from dist_ptb.system.streams import Forgiving, discard, reopen_closed_streams

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
Options = dict[str, tuple[Any, str]]  # Each flag's default and meaning
ENCODING = ("utf-8", "The file's encoding.")
TEXT_FIELD = ("", "The field of JSON Lines, or the column of a table, that holds the text. By default it is `text`.")
BEAM = (5, "The width of the beam search.")
CELL = ("", "MODULE:NAME of the run's cell, if it is your own.")


def parse(usage: str, arguments: range, **options: tuple[Any, str]) -> tuple[list[str], Any]:
    """Reads the command line. `arguments` is how many words it may have besides flags."""
    if wants_help():
        show_help(usage, {"": options})
    values = defined(options)
    try:
        rest = values(sys.argv)[1:]
    except flags.Error as error:
        raise refusal(error) from None
    if len(rest) not in arguments:
        problem = f"Unexpected argument {rest[-1]!r}" if len(rest) > arguments.start else "Missing argument"
        raise UserError(f"{problem}. {usage.splitlines()[0]}")
    return rest, values


def defined(options: Options) -> flags.FlagValues:
    values = flags.FlagValues()
    for name, (default, meaning) in options.items():
        _DEFINE[type(default)](name, default, meaning or name, flag_values=values)
    return values


def options_for(declared: dict[str, Setting]) -> Options:
    def meaning(setting: Setting) -> str:
        choices = ", ".join(filter(None, setting.choices))
        return f"{setting.help} One of: {choices}." if choices else setting.help

    return {name: (setting.default, meaning(setting)) for name, setting in declared.items()}


def given(values: flags.FlagValues, names: Any) -> dict[str, Any]:
    """Those of the named flags that are on the command line."""
    return {name: values[name].value for name in names if values[name].present}


def refusal(error: flags.Error) -> UserError:
    return UserError(f"{' '.join(str(error).split()).rstrip('.?')}. See --help.")


def wants_help() -> bool:
    return not {"-h", "-help", "--help", "--helpshort", "--helpfull"}.isdisjoint(sys.argv)


def show_help(usage: str, sections: dict[str, Options]) -> NoReturn:
    print(usage.strip())
    for title, options in sections.items():
        print(f"\n{title}".rstrip(" "), end="\n" if title else "")
        for name, (default, meaning) in options.items():
            print(f"  --{name}={default}")
            for line in textwrap.wrap(meaning, 110, break_on_hyphens=False):
                print(f"      {line}")
    raise SystemExit(0)


def prints_only_progress() -> None:
    """For a command whose results go elsewhere, so that it loses nothing if its output cannot be written."""
    sys.stdout = Forgiving(sys.stdout)


def run(main: Callable[[], None]) -> NoReturn:
    reopen_closed_streams()
    streams = sys.stdout, sys.stderr
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    sys.stderr = Forgiving(sys.stderr)
    code = _exit_code(main)
    for stream in streams:
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and change the code.
            discard(stream.fileno())
    # The engines' exit handlers wait for workers that may be gone, and TensorFlow's own take a second.
    (os._exit if "tensorflow" in sys.modules else sys.exit)(code)


def _exit_code(main: Callable[[], None]) -> int:
    try:
        main()
        sys.stdout.flush()
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(bool(stop.code))
    except Failure as failure:
        print(failure, file=sys.stderr)
        return failure.exit_code
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        pass
    except (OSError, MemoryError) as error:
        print(f"The system refused: {error!r}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception:
        traceback.print_exc()
        return 1
    return 0
