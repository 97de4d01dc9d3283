"""workyard reopen: let a halted category run again."""

import argparse

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput, printable
from workyard.model.steering import Reopen
from workyard.observe.runs import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "category", metavar="CATEGORY", nargs="?", help="by default, every one that is not open"
    )


def run(args: argparse.Namespace) -> int:
    with open_run(args.name, args.catalog) as found:
        if not found.live:
            raise BadInput(f"{found.name} is not running", hint="start it again with --resume or resume=True")
        names = found.categories() if args.category is None else [found.category(args.category)]
        reopened = [name for name in names if found.ask(Reopen(name), bool)]
    print(printable(f"reopened {', '.join(reopened)}") if reopened else "nothing was halted")
    return 0
