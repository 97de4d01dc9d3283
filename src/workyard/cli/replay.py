"""workyard replay: run one task again, here."""

import argparse

from workyard.cli.arguments import add_run
from workyard.model.task import parse_id


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The run and the task's declared outputs stay as they are. The exit status is 1 if it fails."
    )
    add_run(parser)
    parser.add_argument("task", metavar="TASK", help="its id")
    parser.add_argument(
        "--pdb", action="store_true", help="debug a function where it raises, or at breakpoint()"
    )


def run(args: argparse.Namespace) -> int:
    from workyard.observe.runs import open_run
    from workyard.replay.launch import replay

    task_id = parse_id(args.task)
    with open_run(args.name, args.catalog) as found:
        return int(not replay(found, task_id, args.pdb))
