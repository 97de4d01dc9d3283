"""workyard wait: until tasks have ended."""

import argparse

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput, say
from workyard.model.places import is_ssh
from workyard.model.task import parse_id, show_id
from workyard.model.units import count
from workyard.observe.runs import open_run
from workyard.observe.waiting import Waiter


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 0 if all succeeded, and otherwise 1."
    add_run(parser, runs_here=True)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="task ids (default: the whole run)")
    parser.add_argument(
        "--poll",
        action="store_true",
        help="do not wait, but print each one's state: "
        "waiting, running, succeeded, failed, cancelled or stopped",
    )


def run(args: argparse.Namespace) -> int:
    ids = [parse_id(task) for task in args.tasks]
    if args.poll and not ids:
        raise BadInput("--poll needs task ids", hint=f"workyard status {args.name} describes the whole run")
    if is_ssh(args.name):
        from workyard.cli import over_ssh

        flags = ["--poll"] * args.poll + [f"--catalog={args.catalog}"] * bool(args.catalog)
        return over_ssh.wait(["wait", *flags, args.name, *args.tasks], args.name, ids, args.catalog)
    with open_run(args.name, args.catalog) as found:
        waiter = Waiter(found)
        if args.poll:
            print(*waiter.states(ids), sep="\n")
            return 0
        tally = waiter.for_tasks(ids) if ids else waiter.for_all()
    if tally.counts.keys() <= {"succeeded"} and not tally.is_damaged:
        return 0
    parts = ", ".join(f"{number:,} {ending}" for ending, number in sorted(tally.counts.items(), reverse=True))
    text = f"{count(sum(tally.counts.values()), 'task')}: {parts}"
    if "unfinished" in tally.counts:
        log = found.directory and found.directory.log
        look = f"see why in {log}" if log and log.exists() else f"workyard status {args.name}"
        text += f". The run has stopped.\n  next: {look}, and then resume it"
    elif tally.failed:
        text += f"\n  next: workyard explain {args.name} {show_id(tally.failed[0])}"
    say(text)
    return 1
