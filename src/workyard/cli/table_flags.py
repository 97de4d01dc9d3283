"""The flags that say how to read a table, which `run` and `flow` share."""

import argparse
from typing import Any

from workyard.model.units import whole_number

CHOICES = ("no_header", "header_line", "section", "comments", "separator", "encoding", "commas")
"""The fields of `run.table.layout.Choices`."""


def _line_number(text: str) -> int:
    return whole_number(text, "--header-line", least=1)


def _separator(text: str) -> str:
    if len(character := "\t" if text in ("tab", "\\t") else text) != 1 or character in '" \r\n':
        raise argparse.ArgumentTypeError(f"{text!r} cannot separate cells; give one character, or tab")
    return character


def configure(group: Any, purpose: str) -> None:
    add = group.add_argument
    add("--table", metavar="FILE", help=purpose)
    header = group.add_mutually_exclusive_group().add_argument
    header("--no-header", action="store_const", const=True, help="no row of the table names its columns")
    header("--header-line", type=_line_number, metavar="N", help="the line that names the table's columns")
    add("--section", metavar="NAME", help="read only what is under [NAME] in the table's file")
    add("--comments", choices=("skip", "rows"), help="what the table's lines that start with # are")
    add("--separator", type=_separator, metavar="CHAR", help="what is between the table's cells, or tab")
    add("--encoding", help="the table's encoding, if it is not UTF-8")
    add("--commas", choices=("decimal", "thousands", "text"), help="what a comma in a table's number means")


def chosen(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in CHOICES if (value := getattr(args, name)) is not None}
