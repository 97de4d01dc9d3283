"""workyard status: list the runs, or describe one."""

import argparse
import contextlib

from workyard.catalog import local_status
from workyard.cli.arguments import add_run
from workyard.observe.states import ENDED_STATES, LIVE_STATES
from workyard.system.collector import collector_paused


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=True)
    tables = parser.add_mutually_exclusive_group()
    for table in ("workers", "categories", "failures", "tasks"):
        tables.add_argument(
            f"--{table}", dest="table", action="store_const", const=table, help=f"list its {table}"
        )
    parser.add_argument(
        "--state", choices=LIVE_STATES + ENDED_STATES, metavar="STATE", help="list such tasks: %(choices)s"
    )
    parser.add_argument("--where", metavar="EXPR", help="list only rows that match, such as 'failed > 0'")
    parser.add_argument(
        "--limit", type=int, metavar="N", help="list at most N rows; 0 for all (tasks: 1,000)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    is_plain = not any((args.catalog, args.table, args.state, args.where, args.limit, args.json))
    if is_plain and args.name and (text := local_status.read(args.name)):
        print(text)
    else:
        with collector_paused() if args.owns_process else contextlib.nullcontext():
            from workyard.observe.status import show

        show(args)
    return 0
