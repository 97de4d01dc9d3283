"""The flags of `run` and `flow` that say how a command is read."""

import argparse


def configure(parser: "argparse._ActionsContainer") -> None:
    add = parser.add_argument
    add("--shell", metavar="PROGRAM", help="the shell for commands (default: bash)")
    add("--no-pipefail", dest="pipefail", action="store_false", help="only a pipeline's last stage counts")
