"""The command-line habits that all the drop-in commands share with their stock namesakes."""

import argparse
import shlex
import sys
from typing import Any, NoReturn

from workyard import __version__
from workyard.model.units import parse_size_bytes
from workyard.workqueue.debug_log import debug

STOCK_VERSION = "7.16.4"


class StockParser(argparse.ArgumentParser):
    """Takes `-v` and the debugging flags, and exits 1 on bad usage."""

    command: list[str] = []
    """The drop-in command that this process is, if any. A user's program only has its flags checked."""

    def __init__(self, program: str, description: str, *, debugging: bool = True) -> None:
        super().__init__(prog=self.command[0] if self.command else program, description=description)
        self._version = f"{self.prog} version {STOCK_VERSION} FINAL (workyard {__version__})"
        self.add_argument("-v", "--version", action="version", version=self._version)
        self.set_defaults(debug=[], debug_file=None, debug_limit=0)
        if debugging:
            self.add_argument("-d", "--debug", action="append", metavar="all", help="write a debug log")
            self.add_argument("-o", "--debug-file", metavar="FILE", help="its file (default: :stderr)")

    def add_debug_limit(self, *flags: str) -> None:
        text = "move the debug log to FILE.old at this size"
        self.add_argument(*flags, dest="debug_limit", type=parse_size_bytes, metavar="BYTES", help=text)

    def ignore(self, *flags: str, takes_value: bool = True) -> None:
        """Accept a stock flag that has no effect here."""
        self.add_argument(
            *flags, action="append" if takes_value else "count", help="accepted, with no effect"
        )

    def parse_args(self, *given: Any, **named: Any) -> Any:
        return self._start_debugging(super().parse_args(*given, **named))

    def parse_intermixed_args(self, *given: Any, **named: Any) -> Any:
        return self._start_debugging(super().parse_intermixed_args(*given, **named))

    def _start_debugging(self, args: argparse.Namespace) -> argparse.Namespace:
        if self.command:
            debug.name, debug.limit = self.prog, args.debug_limit
            debug.on = args.debug[-1:] not in ([], ["clear"])
            debug.send_to(args.debug_file or ":stderr")
            if debug.on:
                debug.write(f"{self._version}\nstarted as: {shlex.join(self.command)}")
        return args

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(1, f"{self.prog}: {message}\n")
