"""workyard block: give no more tasks to a host."""

import argparse

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput, printable, say
from workyard.model.steering import Block
from workyard.model.units import parse_duration_s
from workyard.observe.runs import open_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("host", metavar="HOST|WORKER", nargs="?", help="a host, or a worker for its host")
    parser.add_argument("--for", dest="time", metavar="TIME", help="lift the block after this long")
    parser.add_argument("--undo", action="store_true", help="lift the block; without a host, every block")


def run(args: argparse.Namespace) -> int:
    if args.host is None and not args.undo:
        raise BadInput("name the host to block", hint=f"workyard status {args.name} --workers")
    seconds = None if args.time is None else parse_duration_s(args.time, "--for")
    with open_run(args.name, args.catalog) as found:
        found.ask(Block(args.host, seconds, args.undo))
        snapshot = found.snapshot()
    if not args.undo and all(args.host not in (it.offer.host, it.offer.worker) for it in snapshot.workers):
        say(f"no worker is connected from {args.host}; the block holds for any that comes")
    print(printable(f"blocked hosts: {', '.join(snapshot.blocked_hosts) or 'none'}"))
    return 0
