"""workyard top: watch a run in the terminal."""

import argparse
import sys

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=True, runs_here=True)


def run(args: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("top needs a terminal", hint="workyard status prints the same once")
    from workyard.observe.remote import open_viewer
    from workyard.observe.top import Top
    from workyard.observe.watch import RunWatch

    app = Top(open_viewer(RunWatch, args.name, args.catalog))
    app.run(mouse=False)
    return app.return_code or 0
