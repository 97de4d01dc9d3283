"""How the commands that only read a workflow are told of it."""

import argparse

from workyard.flow.flags import add_format_flags, chosen_format
from workyard.flow.graph import Graph
from workyard.flow.load import evaluate_arguments, load
from workyard.system.collector import collector_paused


def add_workflow_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="./Makeflow")
    add_format_flags(parser)


def read_workflow(args: argparse.Namespace) -> Graph:
    with collector_paused():
        form, arguments = chosen_format(args, "classic"), evaluate_arguments(args.arguments)
        return Graph(load(args.file, form, arguments, as_stock=True))
