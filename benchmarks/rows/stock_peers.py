"""One Work Queue program in a mixed installation, against the same program with stock at both ends.

Nothing is encrypted, which is stock's default.
"""

import os
from contextlib import contextmanager

from benchmarks import cctools_movers
from benchmarks.bare_manager import BareManager
from benchmarks.harness import SUBJECT, Row, background, expect, rate
from benchmarks.rows import data
from benchmarks.systems.cctools import worker_command


def _manager(trial):
    if trial.system == "bare_manager":
        return BareManager(trial.cores)
    if trial.system == SUBJECT:
        os.environ["WORKYARD_INSECURE"] = "1"
        from workyard.workqueue import api as work_queue
    else:
        from ndcctools import work_queue
    return cctools_movers.WorkQueue(work_queue, secure=False)


@contextmanager
def stock_worker(trial):
    mover = _manager(trial)
    with background(worker_command(trial, "work_queue_worker")):
        yield mover


def commands(mover, trial):
    def task():
        made = mover.module.Task("/bin/true")
        made.specify_cores(1)
        return mover.enqueue(made)

    return rate(trial, lambda count: expect(mover.results([task() for _ in range(count)]), [""] * count))


def buffers(mover, trial):
    def task(lines):
        made = mover.module.Task("sort -r in")
        made.specify_buffer("".join(lines), "in")
        made.specify_cores(1)
        return mover.enqueue(made)

    def batch(count):
        texts = [[f"{n:06} {line:04}\n" for line in range(10 + n * 37 % 900)] for n in range(count)]
        expect(mover.results(list(map(task, texts))), ["".join(reversed(lines)) for lines in texts])

    return rate(trial, batch)


def _row(name, title, unit, workload):
    def measure(trial):
        with stock_worker(trial) as mover:
            return workload(mover, trial)

    systems = dict.fromkeys((SUBJECT, "work_queue"), measure)
    return Row(f"stock_workers.{name}", f"A stock worker, {title}", unit, systems, {"bare_manager": measure})


ROWS = [
    _row("commands", "`/bin/true`", "commands/s", commands),
    _row("buffers", "sorting buffers of up to 10 KB", "commands/s", buffers),
    _row("small", "a small file in and out of each command", "files/s", data.file_each),
    _row("tree", "a directory of small files in and out", "files/s", data.directory),
    _row("large", "one large file in and out", "MB/s", data.large_file),
]
