"""The flags by which a task of `run` or `flow` can save its work."""

import argparse


def configure(parser: "argparse._ActionsContainer") -> None:
    add = parser.add_argument
    add("--grace", metavar="TIME", help="how long a task has to stop after SIGTERM (default: 3s)")
    add("--checkpoint", action="store_true", help="$WORKYARD_CHECKPOINT follows a task to its next attempt")
