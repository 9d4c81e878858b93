"""The commands.

A command is a module with `add_arguments(parser)` and a function of the module's own name. That
takes the parsed arguments, and may return an exit status. Its docstring is the command's help.
"""

import argparse
from typing import Any, NoReturn

from gpuirf._version import __version__

from . import adapt, check, compare, demo, export, fit, info, predict, sweep

COMMANDS = [compare, sweep, fit, predict, check, adapt, export, info, demo]
_DEBUG: dict[str, Any] = {"action": "store_true", "help": "show the traceback of an error"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpuirf: error: {message}. See: {self.prog} --help\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gpuirf", description="Invariant Random Forests.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"gpuirf {__version__}")
    parser.add_argument("--debug", **_DEBUG)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2]
        run = getattr(module, name)
        purpose = (run.__doc__ or name).splitlines()[0]
        brief = purpose[0].lower() + purpose[1:].removesuffix(".")
        command = commands.add_parser(name, help=brief, description=purpose, allow_abbrev=False)
        command.set_defaults(run=run)
        command.add_argument("--debug", **_DEBUG, default=argparse.SUPPRESS)
        module.add_arguments(command)
    return parser
