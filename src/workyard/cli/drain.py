"""workyard drain: let workers finish their tasks and exit."""

import argparse

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput
from workyard.model.steering import Drain
from workyard.model.units import count
from workyard.observe.runs import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("worker", metavar="WORKER|HOST", help="one worker, or every worker on a host")
    parser.add_argument("--undo", action="store_true", help="give it tasks again")


def run(args: argparse.Namespace) -> int:
    with open_run(args.name, args.catalog) as found:
        workers = found.ask(Drain(args.worker, args.undo), int)
    if not workers:
        raise BadInput(
            f"no worker or host is called {args.worker!r}", f"workyard status {found.name} --workers"
        )
    print(f"{count(workers, 'worker')} {'back in use' if args.undo else 'will finish and exit'}")
    return 0
