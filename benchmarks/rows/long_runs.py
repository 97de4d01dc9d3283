"""Long queues and long runs: memory, rate, and what is left behind."""

import hashlib
import itertools
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks import footprint
from benchmarks.footprint import peak_mb
from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, timed


def same(value):
    return value


def manager_process():
    import psutil

    from workyard.catalog import registry

    return psutil.Process(registry.managers()[0].pid)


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
            peaks = {"client_mb": peak_mb(os.getpid()), "manager_mb": peak_mb(manager_process().pid)}
    footprint.show(peaks)
    return sum(peaks.values())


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
    """As for `map`. Ten million commands take about an hour, so set WORKYARD_BENCH_LINES for that."""
    import psutil

    count = int(os.environ.get("WORKYARD_BENCH_LINES", 100_000 if trial.quick else 500_000))
    echo = os.environ.get("WORKYARD_BENCH_ECHO", "/bin/echo")
    with open("lines", "w") as lines:
        lines.writelines(f"{number}\n" for number in range(count))
    command = [*WORKYARD, "run", "--quiet", "-f", "lines", echo + " {}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        client, start, total, peaks = psutil.Process(run.pid), time.monotonic(), 0, []
        for percent in range(1, 100):
            total += sum(map(int, itertools.islice(run.stdout, count // 100)))
            peaks.append(sum(peak_mb(member.pid) for member in (client, *client.children())))
            done = {"s": time.monotonic() - start, "tasks": percent * (count // 100), "peak_mb": peaks[-1]}
            footprint.show(done | _run_footprint(client))
        total += sum(map(int, run.stdout))
    expect((run.returncode, total), (0, sum(range(count))))
    footprint.show({"journal_bytes_a_task": _journal().stat().st_size / count})
    return peaks[-1] / peaks[9]


def _journal():
    return next(Path(".workyard").glob("*/journal"))


def _run_footprint(client):
    manager = manager_process()
    worker = [member for member in client.children(recursive=True) if member != manager]
    return {
        **footprint.of_processes("client", [client]),
        **footprint.of_processes("manager", [manager]),
        **footprint.of_processes("worker", worker),
        **footprint.of_folders("all", os.environ["TMPDIR"]),
        "journal_mb": _journal().stat().st_size / footprint.MB,
    }


def resume_memory(trial):
    """The manager's peak when every call of a `map` is reused."""
    count = int(os.environ.get("WORKYARD_BENCH_LINES", 1_000_000))
    _map_through(trial, count)
    start = time.monotonic()
    with named_executor(resume=True) as yard:
        expect(sum(yard.map(same, range(count))), sum(range(count)))
        expect(yard.status().tasks.reused, count)
        figures = {"manager_mb": peak_mb(manager_process().pid), "s": time.monotonic() - start}
        figures["manager_cpu_s"] = sum(manager_process().cpu_times()[:2])
    footprint.show(figures)
    return figures["manager_mb"]


def small_disk(trial):
    """The most that the worker's directory held, in blocks, looked at without pause. Inputs are streamed."""
    os.environ["WORKYARD_ALWAYS_STREAM"] = "1"
    os.mkdir("scratch")
    peaks = {}
    flags = ["--cores", str(trial.cores), "--disk", "100MB", "--workdir", "scratch"]
    with background([*WORKYARD, "worker", "bench", *flags]), named_executor() as yard:
        for size_mb in (1, 10, 25, 70):
            peaks[f"inputs_of_{size_mb}_mb"] = _pass_through(yard, size_mb, 256 if trial.quick else 1024)
    footprint.show(peaks)
    return max(peaks.values())


def _pass_through(yard, size_mb, total_mb):
    sums, peak = {}, 0
    for number in range(-(-total_mb // size_mb)):
        content = os.urandom(footprint.MB) * size_mb
        Path(f"input{number}").write_bytes(content)
        sums[f"input{number}"] = hashlib.md5(content).hexdigest()
    futures = [yard.command("md5sum in", inputs={"in": name}) for name in sums]
    while not all(future.done() for future in reversed(futures)):
        peak = max(peak, footprint.on_disk("scratch")[0])
    expect([future.result().stdout.split()[0] for future in futures], list(sums.values()))
    for name in sums:
        os.unlink(name)
    return peak


def _at_most(name, title, unit, measure, most, timeout_s=600.0):
    return Row(
        name, title, unit, {SUBJECT: measure}, lower_is_better=True, required_value=most, timeout_s=timeout_s
    )


ROWS = [
    _at_most("queue.memory", "A million queued calls, client and manager", "MB", queued_memory, 1000),
    _at_most("queue.rate", "A million queued calls", "time / short queue's", queued_rate, 1.25),
    _at_most("queue.map", "Ten million calls through `map`", "memory at end / at a tenth", map_growth, 1.1),
    _at_most("queue.run", "Lines through `run`", "memory late / early", run_growth, 1.1, 6 * 3600),
    _at_most("queue.resume", "Resuming a million calls, the manager", "MB", resume_memory, 200),
    _at_most("small_disk", "1 GB of distinct inputs through a 100 MB worker", "peak MB", small_disk, 100),
    _at_most("queue.journal", "Journal growth, no-op calls", "bytes a task", journal_bytes, None),
]
