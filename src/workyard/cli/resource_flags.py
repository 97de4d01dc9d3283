"""The flags for named resources and pinning that `run`, `flow` and `serve` share."""

import argparse


def add_pool_flag(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--pool-resource",
        dest="pool_resources",
        action="append",
        default=[],
        metavar="NAME=N",
        help="a resource of the whole run, such as licences",
    )


def configure(parser: "argparse._ActionsContainer") -> None:
    add_pool_flag(parser)
    parser.add_argument(
        "--local-resource",
        dest="local_resources",
        action="append",
        default=[],
        metavar="NAME=N|A,B",
        help="a resource that the worker on this machine offers",
    )
    parser.add_argument("--pin", action="store_true", help="give each task CPUs of its own")
