"""workyard ticket"""

import argparse
import sys
from pathlib import Path

from workyard.auth import tickets
from workyard.auth.keys import write_private
from workyard.catalog import registry
from workyard.model.errors import BadInput, say
from workyard.model.settings import check_name
from workyard.model.units import count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the run that the ticket lets a worker join")
    parser.add_argument("-o", "--output", metavar="FILE", help="write it to a private file instead of stdout")
    parser.add_argument(
        "--revoke",
        nargs="?",
        const=True,
        metavar="FILE",
        help="revoke the ticket in FILE, or every ticket made so far for NAME",
    )


def run(args: argparse.Namespace) -> int:
    name = check_name(args.name)
    live = [manager for manager in registry.managers() if manager.name == name and not manager.private]
    if args.revoke:
        _revoke(name, None if args.revoke is True else args.revoke, bool(live))
        return 0
    addresses = [(host, manager.port) for manager in live[:1] for host in manager.addresses or [manager.host]]
    text = tickets.issue_ticket(name, addresses).text()
    if args.output:
        write_private(Path(args.output), text)
    else:
        sys.stdout.write(text)
    if not live:
        say(
            f"{name} is not running, so the ticket holds no address. Give its workers HOST:PORT or --catalog."
        )
    return 0


def _revoke(name: str, source: str | None, live: bool) -> None:
    ticket = tickets.read_ticket(source) if source else None
    if ticket and ticket.name != name:
        raise BadInput(f"that ticket is for {ticket.name!r}, not {name!r}")
    tickets.revoke(name, ticket.serial if ticket else None)
    dropped = 0
    if live:
        from workyard.client.session.connection import Connection
        from workyard.wire.requests import CheckTickets

        with Connection(name) as connection:
            dropped = connection.ask(CheckTickets(), int)
    say(f"revoked; {count(dropped, 'worker')} disconnected")
