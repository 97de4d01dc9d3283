"""workyard top: watch a run in the terminal."""

import argparse
import sys

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=True)


def run(args: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("top needs a terminal", hint="workyard status prints the same once")
    from workyard.observe.runs import open_run
    from workyard.observe.top import Top
    from workyard.observe.watch import RunWatch

    with open_run(args.name, args.catalog) as found:
        found.snapshot(workers=False)
        app = Top(RunWatch(found))
        app.run(mouse=False)
    return app.return_code or 0
