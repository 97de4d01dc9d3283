"""workyard logs: a task's stdout and stderr."""

import argparse
import codecs
import sys

from workyard.cli.arguments import add_run
from workyard.model.errors import printable
from workyard.model.task import parse_id
from workyard.observe.logs import OutputReader
from workyard.observe.runs import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", metavar="TASK", help="its id")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the task ends")


def run(args: argparse.Namespace) -> int:
    files = {"stdout": sys.stdout, "stderr": sys.stderr}
    decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in files}
    with open_run(args.name, args.catalog) as found:
        for stream, data in OutputReader(found, parse_id(args.task)).pieces(args.follow):
            if files[stream].isatty():
                # A carriage return can harm nothing but its own line, and progress meters need it.
                files[stream].write("\r".join(map(printable, decoders[stream].decode(data).split("\r"))))
            else:
                files[stream].buffer.write(data)
            files[stream].flush()
    return 0
