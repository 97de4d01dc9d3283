"""workyard doctor: what is wrong with a run, and what to do about it."""

import argparse
import json
import os
import shutil
from pathlib import Path

import msgspec

from workyard.catalog import registry
from workyard.model.settings import RUNS
from workyard.observe.doctor import DoctorReport, diagnose, diagnose_record
from workyard.observe.doctor.saved import read_records
from workyard.observe.doctor.text import report_text
from workyard.observe.runs import NoSuchRun, ObservedRun, every_run, open_run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME|FILE", help="a run, a catalog's project, or a saved record"
    )
    parser.add_argument(
        "--catalog", metavar="HOST:PORT", help="look the project up here, and not among your runs"
    )
    parser.add_argument("--json", action="store_true", help="print a list of reports as JSON")
    parser.add_argument(
        "--check", action="store_true", help="exit with status 1 if there is more than a note"
    )
    parser.set_defaults(follows_name=True)


def run(args: argparse.Namespace) -> int:
    reports = _reports(args.name, args.catalog)
    if args.json:
        described = [{**msgspec.to_builtins(report), "healthy": report.healthy} for report in reports]
        print(json.dumps(described, indent=1))
    else:
        width = min(shutil.get_terminal_size((110, 0)).columns, 110)
        print("\n\n".join(report_text(report, max(width, 40)) for report in reports))
    return int(args.check and not all(report.healthy for report in reports))


def _reports(target: str | None, catalog: str | None) -> list[DoctorReport]:
    if catalog and not target:
        runs = every_run(catalog)
        if not runs:
            raise NoSuchRun("the catalog lists no run")
        return [_of_run(listed) for listed in runs]
    if target and not catalog and _is_saved_record(target):
        return [diagnose_record(record) for record in read_records(Path(target))]
    return [_of_run(open_run(target, catalog))]


def _is_saved_record(target: str) -> bool:
    """A run is often named after its program, so a file yields to a run of the same name."""
    if not os.path.exists(target) or os.path.isdir(target):
        return False
    is_live = any(manager.name == target for manager in registry.managers())
    return "/" in target or not (is_live or os.path.isdir(Path(RUNS, target)))


def _of_run(source: ObservedRun) -> DoctorReport:
    with source:
        return diagnose(source.snapshot(), source.state, source.record)
