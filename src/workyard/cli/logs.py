"""workyard logs: a task's stdout and stderr."""

import argparse
import sys

from workyard.cli.arguments import add_run
from workyard.model.task import parse_id
from workyard.observe.logs import OutputReader, OutputWriter
from workyard.observe.runs import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", metavar="TASK", help="its id")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the task ends")


def run(args: argparse.Namespace) -> int:
    writers = {"stdout": OutputWriter(sys.stdout), "stderr": OutputWriter(sys.stderr)}
    with open_run(args.name, args.catalog) as found:
        for stream, data in OutputReader(found, parse_id(args.task)).pieces(args.follow):
            writers[stream].write(data)
    return 0
