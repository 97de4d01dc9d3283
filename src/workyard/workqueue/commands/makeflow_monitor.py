"""`makeflow_monitor`: follow workflows through their logs, until all have ended."""

import sys
import time

from workyard.display.text import table_text
from workyard.display.view import Row
from workyard.flow.makeflow_log import MakeflowLog
from workyard.model.units import parse_duration_s, show_duration
from workyard.workqueue.options import StockParser


def _share(log: MakeflowLog) -> float:
    return log.counts[2] / log.counts[5] if log.counts[5] else 0.0


def _row(log: MakeflowLog) -> Row:
    waiting, running, complete, failed, aborted, total = log.counts
    is_running = log.phase in ("", "started")
    # Stock logs COMPLETED whatever became of the rules.
    state = (
        "running" if is_running else "failed" if log.phase == "completed" and complete < total else log.phase
    )
    elapsed_s = (time.time() if is_running else log.last_at) - log.started_at if log.started_at else 0
    counts = {"waiting": waiting, "running": running, "complete": complete, "failed": failed + aborted}
    progress = {
        "total": total,
        "done": f"{int(100 * _share(log))}%",
        "time": show_duration(max(0, elapsed_s)),
    }
    return {"log": log.path, "state": state, **counts, **progress}


def main(argv: list[str]) -> int:
    parser = StockParser("makeflow_monitor", "Show the progress of workflows.")
    parser.add_argument("logs", nargs="+", metavar="LOG")
    parser.add_argument(
        "-t", type=parse_duration_s, default=1.0, metavar="SECONDS", help="time between looks"
    )
    parser.add_argument("-S", action="store_true", help="sort by progress")
    parser.add_argument("-H", action="store_true", help="hide finished workflows")
    args = parser.parse_args(argv)
    while True:
        logs = [MakeflowLog(path).read() for path in args.logs]
        rows = [_row(log) for log in (sorted(logs, key=_share, reverse=True) if args.S else logs)]
        running = [row for row in rows if row["state"] == "running"]
        if shown := running if args.H else rows:
            print("\x1b[H\x1b[J" * sys.stdout.isatty() + table_text(shown), flush=True)
        if not running:
            return 0
        time.sleep(max(0.1, args.t))
