"""Long queues and long runs: memory, rate, and what is left behind."""

import itertools
import os
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, timed

MB = 1 << 20


def same(value):
    return value


def manager_process():
    import psutil

    from workyard.catalog import registry

    return psutil.Process(registry.managers()[0].pid)


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _worker(trial):
    return background([*WORKYARD, "worker", "bench", "--cores", str(trial.cores)])


@contextmanager
def named_executor(**options):
    import workyard

    with workyard.Executor(name="bench", **options) as yard:
        yield yard


def _queue(yard, count):
    futures = [yard.submit(same, number) for number in range(count)]
    while yard.status().tasks.waiting < count:
        time.sleep(0.01)
    return futures


def queued_memory(trial):
    with named_executor() as yard:
        futures = _queue(yard, 1_000_000)
        with _worker(trial):
            expect(sum(future.result() for future in futures), sum(range(len(futures))))
            return peak_mb(os.getpid()) + peak_mb(manager_process().pid)


def queued_rate(trial):
    """The time for a million calls made at once, over that for the same calls made 10,000 at a time."""

    def calls(count):
        futures = [yard.submit(same, number) for number in range(count)]
        expect(sum(future.result() for future in futures), sum(range(count)))

    with _worker(trial), named_executor() as yard:
        calls(50_000)
        short_s = timed(lambda: [calls(10_000) for _ in range(100)])
        return timed(lambda: calls(1_000_000)) / short_s


def _map_through(trial, count):
    """Peak memory after a tenth of the tasks and after all, and the journal's size."""
    with _worker(trial) as worker, named_executor() as yard:
        pids = [os.getpid(), manager_process().pid, worker.pid]
        results = yard.map(same, range(count))
        total = sum(itertools.islice(results, count // 10))
        early_mb = sum(map(peak_mb, pids))
        expect(total + sum(results), sum(range(count)))
        return early_mb, sum(map(peak_mb, pids)), os.path.getsize(".workyard/bench/journal")


def map_growth(trial):
    early_mb, late_mb, _ = _map_through(trial, 1_000_000 if trial.quick else 10_000_000)
    return late_mb / early_mb


def journal_bytes(trial):
    return _map_through(trial, 1_000_000)[2] / 1_000_000


def run_growth(trial):
    """As for `map`. Ten million commands would take an hour, so set WORKYARD_BENCH_LINES for that."""
    import psutil

    count = int(os.environ.get("WORKYARD_BENCH_LINES", 30_000 if trial.quick else 300_000))
    Path("lines").write_text("".join(f"{number}\n" for number in range(count)))
    with (
        open("lines") as lines,
        subprocess.Popen([*WORKYARD, "run", "echo {}"], stdin=lines, stdout=subprocess.PIPE) as run,
    ):
        marks = []
        for seen, _ in enumerate(run.stdout, 1):
            if seen in (count // 3, count - count // 10):
                family = [psutil.Process(run.pid), *psutil.Process(run.pid).children()]
                marks.append(sum(peak_mb(member.pid) for member in family))
    expect((run.returncode, seen), (0, count))
    return marks[1] / marks[0]


def churn(trial):
    """Workers come and are killed while mixed tasks flow. Fails if descriptors or files pile up."""
    seconds = float(os.environ.get("WORKYARD_BENCH_CHURN_S", 20 if trial.quick else 120))
    os.mkdir("scratch")
    done = threading.Event()

    def workers():
        while not done.is_set():
            command = [*WORKYARD, "worker", "bench", "--cores", "1", "--workdir", "scratch"]
            with background(command) as worker:
                done.wait(3)
                worker.kill()

    def work_until(deadline):
        while time.monotonic() < deadline:
            Path("in").write_bytes(os.urandom(300_000))
            futures = [yard.submit(lambda n=number: n) for number in range(100)]
            futures += [yard.submit(len, os.urandom(300_000)), yard.submit(int, "not a number")]
            futures.append(yard.command("cp in out", inputs={"in": "in"}, outputs={"out": "out"}))
            expect(sum(future.exception() is not None for future in futures), 1)
        processes = [psutil.Process(), manager_process()]
        files = sum(len(names) for _, _, names in os.walk(".workyard/bench/spool"))
        return sum(p.memory_info().rss for p in processes), sum(p.num_fds() for p in processes) + files

    import psutil

    with named_executor(on_failures="continue") as yard, _worker(trial):
        (thread := threading.Thread(target=workers)).start()
        try:
            start = time.monotonic()
            early_bytes, early_handles = work_until(start + seconds / 3)
            late_bytes, late_handles = work_until(start + seconds)
        finally:
            done.set()
            thread.join()
    expect(late_handles <= early_handles + 8, True)
    expect(len(os.listdir("scratch")) <= 2, True)
    return late_bytes / early_bytes


def _at_most(name, title, unit, measure, most, timeout_s=600.0):
    return Row(
        name, title, unit, {SUBJECT: measure}, lower_is_better=True, required_value=most, timeout_s=timeout_s
    )


ROWS = [
    _at_most("queue.memory", "A million queued calls, client and manager", "MB", queued_memory, 1000),
    _at_most("queue.rate", "A million queued calls", "time / short queue's", queued_rate, 1.25),
    _at_most("queue.map", "Ten million calls through `map`", "memory at end / at a tenth", map_growth, 1.1),
    _at_most("queue.run", "Lines through `run`", "memory late / early", run_growth, 1.1, 7200),
    _at_most("queue.journal", "Journal growth, no-op calls", "bytes a task", journal_bytes, None),
    _at_most("churn", "Workers killed every 3 s", "memory at end / at a third", churn, 1.1, 4000),
]
