"""work_queue_status: list managers, or ask one about its workers, tasks or categories."""

import argparse
import asyncio
import json
import os
from contextlib import closing, suppress

from workyard.catalog import client, discovery, registry
from workyard.catalog.dialect import Record, to_ascii
from workyard.catalog.filters import RecordFilter
from workyard.catalog.record import category_records, manager_record
from workyard.client.session.connection import AsyncConnection, Target
from workyard.model.errors import Refused, Unreachable, say
from workyard.model.status import Snapshot, TaskStatus
from workyard.model.units import parse_duration_s
from workyard.wire.dial import Address, parse_address
from workyard.wire.requests import GetStatus, ListTasks
from workyard.workqueue import listings
from workyard.workqueue.options import StockParser
from workyard.workqueue.status_tables import table_lines
from workyard.workqueue.wire.stream import client_context

_DIRECT_REQUESTS = {"workers": "worker_status", "tasks": "task_status", "categories": "wable_status"}
_MOST_TASKS = 100_000
_LISTING_S = 5.0


def _parser() -> StockParser:
    parser = StockParser("work_queue_status", "List managers, or describe the one at HOST PORT.")
    add = parser.add_argument
    add("address", nargs="*", metavar="HOST PORT")
    for view, flags, shows in (
        ("queue", ("-Q", "--statistics"), "each manager's counts (the default)"),
        ("workers", ("-W", "--workers"), "one manager's workers"),
        ("tasks", ("-T", "--tasks"), "one manager's unfinished tasks"),
        ("categories", ("-A", "--able-workers"), "one manager's categories"),
        ("resources", ("-R", "--resources"), "each manager's cores, memory and GPUs"),
        ("capacity", ("--capacity",), "how much each manager could keep busy"),
    ):
        add(*flags, dest="view", action="store_const", const=view, default="queue", help=f"show {shows}")
    add("-l", "--verbose", action="store_true", help="print JSON")
    add("-M", "--project-name", metavar="REGEX", help="only the managers whose whole name matches")
    add("--where", metavar="JX", help="only the records for which this is true")
    add("-C", "--catalog", metavar="HOST:PORT", help="list this catalog alone")
    add("-t", "--timeout", default="30", metavar="TIME")
    add("--ssl", action="store_true", help="use TLS to a stock manager")
    parser.ignore("--tls-sni")
    parser.add_debug_limit("-O", "--debug-rotate-max")
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if len(args.address) > 2 or (args.view in _DIRECT_REQUESTS and not args.address):
        parser.error("give the manager's HOST and PORT")
    records = asyncio.run(_records(args))
    if args.verbose:
        print(json.dumps(records, indent=2, separators=(",", ":")))
    else:
        columns = os.environ.get("COLUMNS", "")
        print(
            "\n".join(table_lines(args.view, records, min(int(columns), 1000) if columns.isdecimal() else 80))
        )
    return 0


async def _records(args: argparse.Namespace) -> list[Record]:
    timeout_s = parse_duration_s(args.timeout, "--timeout")
    wanted = RecordFilter(args.where) if args.where else None
    if args.address:
        host, port = [*args.address, "9123"][:2]
        address = parse_address(host if len(args.address) == 1 and ":" in host else f"{host}:{port}")
        records = await _direct(address, args.view, args.ssl, timeout_s)
    else:
        records = await _listed(args.project_name or ".*", args.catalog, timeout_s)
    return wanted.select(records) if wanted else records


async def _listed(pattern: str, catalog: str | None, timeout_s: float) -> list[Record]:
    """The user's own live managers, as they are now, and then the rest of the catalog's."""
    matches = discovery.name_matcher(pattern, regex=True)
    own = [] if catalog else [run for run in registry.managers() if not run.private and matches(run.name)]
    answers = await asyncio.gather(*(_native(run, "queue", min(timeout_s, _LISTING_S)) for run in own))
    records = [record for answer in answers for record in answer or ()]
    if hosts := client.catalog_hosts(catalog):
        known = {(to_ascii(record["project"]), str(record["port"])) for record in records}
        listed = await discovery.manager_records(hosts, pattern, regex=True, timeout_s=timeout_s)
        records += [record for record in listed if (record["project"], str(record.get("port"))) not in known]
    return sorted(records, key=lambda record: (str(record.get("name")).lower(), record["project"]))


async def _direct(address: Address, view: str, tls: bool, timeout_s: float) -> list[Record]:
    """Only the user's own ports are tried with the key, since stock counts a stray call as a lost worker."""
    is_own = any(run.port == address[1] for run in registry.managers())
    records = await _native(f"{address[0]}:{address[1]}", view, timeout_s) if is_own else None
    if records is None:
        try:
            records = await asyncio.wait_for(_stock(address, view, tls), timeout_s)
        except client.NO_ANSWER as error:
            why = client.why_no_answer(error)
            raise Unreachable(
                f"no status from the manager at {client.CatalogHost(*address)}: {why}",
                hint="one that has a password, or is another user's Workyard run, shows only in the catalog",
            ) from None
    return records


async def _stock(address: Address, view: str, tls: bool) -> list[Record]:
    reader, writer = await asyncio.open_connection(*address, ssl=client_context() if tls else None)
    with closing(writer):
        writer.write(f"{_DIRECT_REQUESTS.get(view, 'queue_status')}\n".encode())
        return await client.read_records(reader)


async def _native(target: Target, view: str, timeout_s: float) -> list[Record] | None:
    with suppress(Unreachable, Refused):
        async with await AsyncConnection.open(target, timeout_s=timeout_s) as manager:
            detailed = view in ("workers", "tasks")
            snapshot = await manager.ask(GetStatus(workers=detailed), Snapshot, timeout_s)
            if not detailed:
                return category_records(snapshot) if view == "categories" else [manager_record(snapshot)]
            which = ListTasks(state="running" if view == "workers" else None, limit=_MOST_TASKS)
            tasks = await manager.ask(which, list[TaskStatus], timeout_s)
            if len(tasks) == _MOST_TASKS:
                say(f"only the first {_MOST_TASKS:,} tasks are shown")
            return (listings.worker_records if view == "workers" else listings.task_records)(snapshot, tasks)
    return None
