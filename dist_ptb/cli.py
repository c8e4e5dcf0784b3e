"""What all commands share: flags, help, and turning failures into one line and an exit code."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from absl import flags

from dist_ptb.errors import Failure, UserError

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
ENCODING = ("utf-8", "The file's encoding.")


def parse(usage: str, arguments: range, **options: tuple[Any, str]) -> tuple[list[str], Any]:
    """Reads the command line. `options` holds each flag's default and meaning; `arguments` counts the rest."""
    values = flags.FlagValues()
    for name, (default, meaning) in options.items():
        _DEFINE[type(default)](name, default, meaning, flag_values=values)
    if not {"-h", "-help", "--help", "--helpshort", "--helpfull"}.isdisjoint(sys.argv):
        print(usage.strip(), end="\n\n")
        for name, (default, meaning) in options.items():
            print(f"  --{name}={default}\n      {meaning}")
        raise SystemExit(0)
    try:
        rest = values(sys.argv)[1:]
    except flags.Error as error:
        raise UserError(f"{' '.join(str(error).split()).rstrip('.?')}. See --help.") from None
    if len(rest) not in arguments:
        problem = f"Unexpected argument {rest[-1]!r}" if len(rest) > arguments.start else "Missing argument"
        raise UserError(f"{problem}. {usage.splitlines()[0]}")
    return rest, values


def run(main: Callable[[], None]) -> NoReturn:
    code = 0
    try:
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
        main()
        sys.stdout.flush()
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(bool(stop.code))
    except Failure as failure:
        print(failure, file=sys.stderr)
        code = failure.exit_code
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        pass
    except (OSError, MemoryError) as error:
        print(f"The system refused: {error!r}", file=sys.stderr)
        code = 1
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except Exception:
        traceback.print_exc()
        code = 1
    with suppress(OSError):
        sys.stderr.flush()
        sys.stdout.flush()
    # The engines' exit handlers wait for peers that may be gone, and TensorFlow's own take a second.
    (os._exit if "tensorflow" in sys.modules else sys.exit)(code)
