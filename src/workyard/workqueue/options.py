"""The command-line habits that all the drop-in commands share with their stock namesakes."""

import argparse
import sys
from typing import NoReturn

from workyard import __version__

STOCK_VERSION = "7.16.4"


class StockParser(argparse.ArgumentParser):
    """Takes `-v`, accepts the debugging flags `-d` and `-o`, and exits 1 on bad usage."""

    def __init__(self, program: str, description: str, *, debugging: bool = True) -> None:
        super().__init__(prog=program, description=description)
        version = f"{program} version {STOCK_VERSION} FINAL (workyard {__version__})"
        self.add_argument("-v", "--version", action="version", version=version)
        if debugging:
            self.ignore("-d", "--debug")
            self.ignore("-o", "--debug-file")

    def ignore(self, *flags: str, takes_value: bool = True) -> None:
        """Accept a stock flag that has no effect here."""
        self.add_argument(
            *flags, action="append" if takes_value else "count", help="accepted, with no effect"
        )

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(1, f"{self.prog}: {message}\n")
