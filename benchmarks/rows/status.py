"""Asking how a run is going, beside `work_queue_status` and a stock manager.

One Work Queue program keeps stock workers busy, with more tasks waiting. Whole commands are timed.
The references part the command's start-up from the manager's answer: `stock_client` is `work_queue_status`
asking a Workyard manager, `bare_python` is an interpreter that does nothing, and `bare_imports` only loads
the libraries for the command line, TLS and the messages, as a listing must. A summary needs only the first.
"""

import functools
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import SUBJECT, WORKYARD, Row, expect, median_s, wait_for_port

PORT = 9123
_FLAGS = {
    "summary": ([], []),
    "tasks": (["--tasks", "--limit=0"], ["-T"]),
}


def _program(system, workers, tasks):
    if system == "work_queue":
        from ndcctools import work_queue
    else:
        from workyard.workqueue import api as work_queue
    queue = work_queue.WorkQueue(PORT, name="bench")
    for number in range(int(tasks)):
        task = work_queue.Task(f"sleep {1000 + number}")
        task.specify_cores(1)
        queue.submit(task)
    while queue.stats.tasks_running < int(workers):
        queue.wait(1)
    Path("ready").touch()
    while True:
        queue.wait(1)


def _asking(trial, view):
    ours, theirs = _FLAGS[view]
    if trial.system == SUBJECT:
        return [*WORKYARD, "status", "bench", *ours]
    return [trial.stock("work_queue_status"), *theirs, "127.0.0.1", str(PORT)]


def _bare(program, trial):
    return 1000 * median_s(trial, lambda: subprocess.check_output([sys.executable, "-c", program]))


_BARE = {
    "bare_python": functools.partial(_bare, ""),
    "bare_imports": functools.partial(_bare, "import argparse, msgspec, os, ssl; os._exit(0)"),
}


def _row(name, title, view, workers, tasks):
    def measure(trial):
        os.environ.update(WORKYARD_INSECURE="1", CATALOG_HOST="127.0.0.1:9" * (trial.system == "work_queue"))
        program = [sys.executable, "-m", __name__, trial.system, *map(str, (workers, tasks))]
        worker = [trial.stock("work_queue_worker"), "--cores=1", "127.0.0.1", str(PORT)]
        least_lines = {"summary": 2, "tasks": tasks}[view]

        def ask():
            expect(subprocess.check_output(_asking(trial, view)).count(b"\n") >= least_lines, True)

        # They all end with the trial's namespace, much sooner than stock workers do when asked.
        subprocess.Popen(program)
        wait_for_port(PORT)
        for _ in range(workers):
            subprocess.Popen(worker)
        while not os.path.exists("ready"):
            time.sleep(0.05)
        return 1000 * median_s(trial, ask)

    systems = dict.fromkeys((SUBJECT, "work_queue"), measure)
    return Row(
        f"status.{name}",
        title,
        "ms",
        systems,
        {"stock_client": measure, **_BARE},
        lower_is_better=True,
    )


ROWS = [
    _row("few", "`status`, 2 workers and 10 tasks", "summary", 2, 10),
    _row("many", "`status`, 100 workers and 20,000 tasks", "summary", 100, 20_000),
    _row("tasks", "`status`, listing 20,000 tasks", "tasks", 100, 20_000),
]

if __name__ == "__main__":
    _program(*sys.argv[1:])
