"""workyard explain: why a task waits, or how its attempts went."""

import argparse

from workyard.cli.arguments import add_run
from workyard.display import view
from workyard.display.text import failure_texts
from workyard.model.task import parse_id
from workyard.observe.explain import report_task, report_text
from workyard.observe.listing import json_text
from workyard.observe.runs import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "task", metavar="TASK", nargs="?", help="its id; without one, each way that tasks failed"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    with open_run(args.name, args.catalog) as found:
        if args.task is not None:
            report = report_task(found, parse_id(args.task))
            print(json_text(report) if args.json else report_text(report))
        elif args.json:
            print(json_text(view.failure_rows(found.snapshot(workers=False))))
        else:
            print("\n\n".join(failure_texts(found.snapshot(workers=False), 50)) or "No attempt has failed.")
    return 0
