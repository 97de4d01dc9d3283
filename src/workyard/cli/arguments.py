"""Arguments that several subcommands take."""

import argparse


def add_run(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="?" if optional else None,
        help="a run's name, its directory, or HOST:PORT",
    )
    parser.add_argument("--catalog", metavar="HOST:PORT", help="look here, and not among your own runs")
