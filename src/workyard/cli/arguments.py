"""Arguments that several subcommands take."""

import argparse


def add_run(parser: argparse.ArgumentParser, optional: bool = False, runs_here: bool = False) -> None:
    """Given ssh://HOST/NAME, the whole command runs on HOST, unless it `runs_here`."""
    parser.set_defaults(follows_name=not runs_here)
    parser.add_argument(
        "name",
        metavar="NAME",
        nargs="?" if optional else None,
        help="a run's name, its directory, HOST:PORT, or ssh://HOST/NAME",
    )
    parser.add_argument("--catalog", metavar="HOST:PORT", help="look here, and not among your own runs")
