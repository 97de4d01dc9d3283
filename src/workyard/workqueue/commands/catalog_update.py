"""catalog_update: send one record about this host, overlaid with a file's fields."""

import asyncio
import getpass
import os
import time
from pathlib import Path

import psutil

from workyard import __version__, jx
from workyard.catalog.client import catalog_hosts, publish
from workyard.catalog.dialect import Record
from workyard.model.errors import BadInput, say
from workyard.workqueue.options import StockParser


def main(argv: list[str]) -> int:
    parser = StockParser("catalog_update", "Send a record about this host to a catalog.")
    parser.add_argument("-c", "--catalog", metavar="HOST:PORT", help="default: $CATALOG_HOST")
    parser.add_argument("-f", "--file", type=Path, help="a JSON object of fields to add")
    args = parser.parse_args(argv)
    try:
        hosts = catalog_hosts(args.catalog)
        if not hosts:
            parser.error("no catalog is named: give --catalog, or set CATALOG_HOST")
        complaints = asyncio.run(publish(hosts, _host_facts() | (_fields(args.file) if args.file else {})))
    except (BadInput, OSError, jx.JxError) as error:
        say(str(error))
        return 1
    for complaint in complaints:
        say(complaint)
    return int(len(complaints) >= len(hosts))


def _fields(path: Path) -> Record:
    fields = jx.parse_data(jx.SourceText(path.read_text(encoding="utf-8-sig", errors="replace"), str(path)))
    if not isinstance(fields, dict):
        raise BadInput(f"{path} must hold one JSON object")
    return fields


def _host_facts() -> Record:
    system, memory = os.uname(), psutil.virtual_memory()
    return {
        "type": "node",
        "version": __version__,
        "cpu": system.machine,
        "opsys": system.sysname.lower(),
        "opsysversion": system.release,
        **{
            f"load{minutes}": round(load, 2)
            for minutes, load in zip((1, 5, 15), os.getloadavg(), strict=True)
        },
        "memory_total": memory.total,
        "memory_avail": memory.available,
        "cpus": os.cpu_count(),
        "uptime": int(time.time() - psutil.boot_time()),
        "owner": getpass.getuser(),
    }
