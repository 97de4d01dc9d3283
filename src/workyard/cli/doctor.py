"""workyard doctor: what is wrong with a run, and what to do about it."""

import argparse
import asyncio
import json
import os
import shutil
from pathlib import Path

import msgspec

from workyard.catalog.client import catalog_hosts
from workyard.catalog.discovery import manager_records
from workyard.model.errors import Unreachable
from workyard.observe.doctor import Report, diagnose_record
from workyard.observe.doctor.saved import read_records
from workyard.observe.doctor.text import report_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", nargs="?", metavar="NAME|FILE", help="a run, a catalog's project, or a saved record"
    )
    parser.add_argument(
        "--catalog", metavar="HOST:PORT", help="look the project up here, and not among your runs"
    )
    parser.add_argument("--json", action="store_true", help="print a list of reports as JSON")
    parser.add_argument(
        "--check", action="store_true", help="exit with status 1 if there is more than a note"
    )


def run(args: argparse.Namespace) -> int:
    reports = _reports(args.target, args.catalog)
    if args.json:
        described = [{**msgspec.to_builtins(report), "healthy": report.healthy} for report in reports]
        print(json.dumps(described, indent=1))
    else:
        width = min(shutil.get_terminal_size((110, 0)).columns, 110)
        print("\n\n".join(report_text(report, max(width, 40)) for report in reports))
    return int(args.check and not all(report.healthy for report in reports))


def _reports(target: str | None, catalog: str | None) -> list[Report]:
    if catalog:
        return _from_catalog(target, catalog)
    if target and os.path.exists(target) and not os.path.isdir(target):
        return [diagnose_record(record) for record in read_records(Path(target))]
    return _from_catalog(target, None)


def _from_catalog(project: str | None, catalog: str | None) -> list[Report]:
    hosts = catalog_hosts(catalog)
    records = asyncio.run(manager_records(hosts, project or ".*", regex=not project))
    if not records:
        raise Unreachable(
            f"the catalog lists no project{f' called {project}' if project else ''}",
            hint="workyard status lists them",
        )
    return [diagnose_record(record) for record in records]
