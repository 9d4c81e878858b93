"""The command line: run one command, and turn its warnings and errors into single lines."""

import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from tqdm import tqdm

from gpuirf._reader.reading import IN_THE_SHELL

from .forests import in_flags
from .parser import make_parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status."""
    args = make_parser().parse_args(argv)
    said: set[str] = set()

    def say(kind: str, message: object) -> None:
        line = f"gpuirf: {kind}: {' '.join(in_flags(str(message)).splitlines())}"
        if line not in said:
            said.add(line)
            tqdm.write(line, file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", DeprecationWarning)  # those are for programmers
        warnings.showwarning = lambda message, *_, **__: say("warning", message)
        spelling = IN_THE_SHELL.set(True)
        try:
            status = args.run(args)
            sys.stdout.flush()
        except BrokenPipeError:  # as under `| head`; Python would report it again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (Exception, KeyboardInterrupt) as error:
            if args.debug:
                traceback.print_exc()
            if isinstance(error, KeyboardInterrupt):
                say("error", "Interrupted.")
                return 130
            say("error", str(error) or type(error).__name__)
            return 1
        finally:
            IN_THE_SHELL.reset(spelling)
    return status or 0
