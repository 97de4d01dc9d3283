"""catalog_query: print a catalog's records, or expressions of their fields."""

import asyncio
import json

from workyard import jx
from workyard.catalog.client import catalog_hosts, query
from workyard.catalog.dialect import Record
from workyard.model.errors import WorkyardError, printable, say
from workyard.model.units import parse_duration_s
from workyard.workqueue.options import StockParser


def main(argv: list[str]) -> int:
    parser = StockParser("catalog_query", "Print a catalog's records.")
    parser.add_argument("-c", "--catalog", metavar="HOST:PORT", help="default: $CATALOG_HOST")
    parser.add_argument(
        "-w", "--where", default="true", metavar="JX", help="keep the records for which this is true"
    )
    parser.add_argument(
        "-p", "--output", action="append", default=[], metavar="JX", help="print this as a column"
    )
    parser.add_argument("-t", "--timeout", default="60", metavar="TIME")
    parser.add_debug_limit("-O", "--debug-rotate-max")
    args = parser.parse_args(argv)
    try:
        columns = [jx.parse(text, limits=jx.FILTER) for text in args.output]
        timeout_s = parse_duration_s(args.timeout, "--timeout")
        records = asyncio.run(query(catalog_hosts(args.catalog), args.where, timeout_s))
    except (WorkyardError, jx.JxError) as error:
        say(str(error))
        return 1
    if not columns:
        print(json.dumps(records, indent=2, separators=(",", ":")))
        return 0
    for row in [args.output, *([_cell(column, record) for column in columns] for record in records)]:
        print(printable("".join(f"{cell}\t" for cell in row)))
    return 0


def _cell(column: jx.Expression, record: Record) -> str:
    try:
        return jx.dumps(column.evaluate(record))
    except jx.JxError as error:
        return f"error({json.dumps(error.message)})"
