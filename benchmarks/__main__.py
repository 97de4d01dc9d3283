"""Measure Workyard and its peers in one run, and print a table of ratios."""

import argparse
import fnmatch
import json
import os
import signal
import statistics
import sys
from pathlib import Path

from benchmarks import peers, report, table
from benchmarks.harness import SUBJECT, Row, Trial, all_rows
from benchmarks.trial import TrialFailed, measure


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help="names or patterns, such as 'map.*', or 'breadth' (default: all)",
    )
    parser.add_argument("--list", action="store_true", help="list the rows and their systems")
    parser.add_argument("--only", metavar="SYSTEM,...", help="measure only these systems")
    parser.add_argument("--quick", action="store_true", help="short batches: rough figures, soon")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="take the median of N turns each")
    parser.add_argument(
        "--cores", type=int, default=len(os.sched_getaffinity(0)), help="cores for each system"
    )
    parser.add_argument(
        "--peers", type=Path, default=peers.default_folder(), help="where install.sh put them"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")
    parser.add_argument("--verbose", action="store_true", help="show what the systems print")
    args = parser.parse_args()
    rows = all_rows()
    args.is_table = args.rows[:1] == [table.NAME]
    if args.is_table:
        rows, args.rows = {row.name: row for row in table.rows(rows)}, args.rows[1:]
    for pattern in args.rows:
        if not fnmatch.filter(rows, pattern):
            parser.error(f"no row matches {pattern!r}; see --list")
    names = [name for pattern in args.rows or ["*"] for name in fnmatch.filter(rows, pattern)]
    args.rows = [rows[name] for name in dict.fromkeys(names)]
    known = {system for row in args.rows for system in (*row.systems, *row.references)}
    args.only = set(args.only.split(",")) if args.only else known
    if args.only - known:
        parser.error(f"these rows have the systems {', '.join(sorted(known))}")
    return args


def run_row(row: Row, args: argparse.Namespace) -> report.Result:
    """The systems take turns, so that a change in the machine's load falls on all of them."""
    result, batch_s = report.Result(row), table.BATCH_S if args.is_table else Trial.batch_s
    samples: dict[str, list[float]] = {
        name: [] for name in (*row.systems, *row.references) if name in args.only
    }
    for turn in range(args.repeat):
        for system in _contenders(row, samples) if turn else list(samples):
            try:
                trial = Trial(system, args.quick, args.cores, args.peers.resolve(), batch_s)
                samples[system].append(measure(row, trial, args.verbose))
            except TrialFailed as error:
                print(f"{row.name}: {system} failed:\n{error}", file=sys.stderr)
                result.failed.append(system)
                del samples[system]
    result.figures = {system: statistics.median(values) for system, values in samples.items() if values}
    return result


def _contenders(row: Row, samples: dict[str, list[float]]) -> list[str]:
    """Those that get another turn: Workyard, and the peers that are so far within a fifth of the best."""
    figures = {name: statistics.median(samples[name]) for name in row.systems if name in samples}
    speeds = {name: 1 / it if row.lower_is_better else it for name, it in figures.items() if name != SUBJECT}
    return [name for name in figures if name == SUBJECT or speeds[name] >= 0.8 * max(speeds.values())]


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    args = parse_arguments()
    if args.list:
        for row in args.rows:
            print(f"{row.name:22} {row.title} ({', '.join([*row.systems, *row.references])})")
        return 0
    print(table.HEADER if args.is_table else report.HEADER, flush=True)
    results = []
    for row in args.rows:
        results.append(run_row(row, args))
        print(table.line(results[-1]) if args.is_table else results[-1].line(), flush=True)
        if args.json:
            args.json.write_text(json.dumps({done.row.name: done.figures for done in results}, indent=1))
    if args.is_table:
        print(table.footer())
    return int(any(result.failed or result.met is False for result in results))


if __name__ == "__main__":
    sys.exit(main())
