"""workyard cancel: end tasks, whether they wait or run."""

import argparse

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput, say
from workyard.model.steering import CancelTasks
from workyard.model.task import parse_id
from workyard.model.units import count
from workyard.observe.runs import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="task ids")
    parser.add_argument("--category", action="append", default=[], help="every unfinished task of a category")
    parser.add_argument("--all", action="store_true", help="every unfinished task")


def run(args: argparse.Namespace) -> int:
    ids = [parse_id(task) for task in args.tasks]
    if not (ids or args.category or args.all):
        raise BadInput("say which tasks to cancel", hint="give task ids, --category or --all")
    with open_run(args.name, args.catalog) as found:
        categories = found.categories() if args.all else [found.category(name) for name in args.category]
        queries = [CancelTasks(ids), *(CancelTasks(category=category) for category in categories)]
        cancelled = sum(found.ask(query, int) for query in queries)
    print(f"cancelled {count(cancelled, 'task')}")
    if missed := max(0, len(set(ids)) - cancelled):
        say(f"{missed:,} of those named had already ended, or do not exist")
    return int(missed > 0)
