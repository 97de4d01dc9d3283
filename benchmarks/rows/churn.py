"""Workers, clients and tasks of every kind come and go, and nothing but the journal may grow."""

import asyncio
import itertools
import os
import signal
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import footprint
from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect
from benchmarks.rows.long_runs import manager_process

_LARGE = 200_000
_VISITORS = 40
_RUN = Path(".workyard/bench")
_SLACK = {"fds": 6, "threads": 6, "files": 30, "disk_mb": 5, "rows": 2}


def _worker(*flags):
    return background(
        [*WORKYARD, "worker", "bench", "--cores", "2", "--disk", "40MB", "--workdir", "scratch", *flags]
    )


def _submit_mix(yard, number):
    """Pairs of a future and its value, then the futures that must fail."""
    content = os.urandom(_LARGE)
    Path("tree").mkdir(exist_ok=True)
    Path("tree/large").write_bytes(content)
    Path("tree/small").write_text(str(number))
    kept = yard.options(temporary=True)
    copy = yard.command("cp -r in out; echo ok", inputs={"in": "tree"}, outputs={"out": "copy"})
    good = [(yard.submit(lambda n=n: n + number), n + number) for n in range(20)]
    good += [(yard.submit(abs, -n), n) for n in range(100)]
    good += [
        (yard.submit(len, os.urandom(_LARGE)), _LARGE),
        (yard.submit(bytes.upper, content), content.upper()),
        (yard.submit(len, kept.submit(bytes.lower, kept.submit(os.urandom, _LARGE))), _LARGE),
        (
            yard.submit(lambda done: (done.stdout, Path("copy/large").read_bytes() == content), copy),
            ("ok\n", True),
        ),
        *((yard.submit(time.sleep, 0.2), None) for _ in range(4)),
    ]
    raised = yard.submit(int, f"not {number}")
    bad = [
        raised,
        yard.submit(abs, raised),
        yard.command(f"echo round {number} >&2; exit 3", retries=1),
        yard.command("true", outputs={"missing": "missing"}),
        yard.command("sleep 60", timeout=0.1),
    ]
    yard.command("sleep 61").cancel()
    return good, bad


async def visit(port, number):
    """Light stand-ins for workers, each from a new host. Half say goodbye, and half just vanish."""
    from workyard.auth import keys
    from workyard.model.offer import Offer
    from workyard.model.resources import Resources
    from workyard.wire import messages as m
    from workyard.wire.dial import dial, greet

    credentials = keys.credentials("worker")
    for visitor in range(_VISITORS):
        host = f"node{number}-{visitor}"
        offer = Offer(
            worker=f"{host}-1", host=host, resources=Resources(1, 1, 1), features=(host,), exclusive=True
        )
        channel = await dial([("127.0.0.1", port)], credentials, m.ToWorker)
        await greet(channel, m.Join(m.VERSION, offer))
        if visitor % 2:
            channel.send(m.Leaving("evicted"))
            channel.close()
        else:
            channel.abort()
        await channel.closed


def _round(yard, number):
    """A worker joins, takes its share, and is stopped or killed in the middle of it."""
    import workyard

    with _worker("--feature", "passing") as passing:
        yard.options(features=["passing"]).submit(abs, 0).result()
        good, bad = _submit_mix(yard, number)
        good[0][0].result()
        passing.send_signal(signal.SIGKILL if number % 2 else signal.SIGTERM)
        passing.wait()
    expect([future.result() for future, _ in good], [value for _, value in good])
    expect([future.exception() is None for future in bad], [False] * len(bad))
    asyncio.run(visit(yard.port, number))
    with workyard.Executor.connect("bench") as guest:
        expect(guest.submit(len, os.urandom(_LARGE)).result(), _LARGE)
    if number % 4 == 0:
        subprocess.run([*WORKYARD, "status", "bench"], check=True, stdout=subprocess.DEVNULL)


def _sample(yard, steady):
    import psutil

    worker, status = psutil.Process(steady.pid), yard.status()
    tables = (status.workers, status.categories, status.failures, status.demand, status.bad_hosts)
    return {
        **footprint.of_processes("client", [psutil.Process()]),
        **footprint.of_processes("manager", [manager_process()]),
        **footprint.of_processes("worker", [worker, *worker.children(recursive=True)]),
        **footprint.of_folders("spool", _RUN / "spool"),
        **footprint.of_folders("workers", "scratch"),
        **footprint.of_folders("home", os.environ["WORKYARD_HOME"]),
        "own_files": len(os.listdir()) + len(os.listdir(_RUN)) + len(os.listdir(os.environ["TMPDIR"])),
        "process_rows": len(psutil.pids()),
        "status_rows": sum(map(len, tables)),
    }


def _progress(yard, rounds, seconds):
    status = yard.status()
    return {
        "s": seconds,
        "rounds": rounds,
        "tasks": status.tasks.submitted,
        "joined": status.pool.joined,
        "journal_mb": (_RUN / "journal").stat().st_size / footprint.MB,
        "blobs": footprint.on_disk(_RUN / "blobs")[1],
    }


def _judge(samples):
    """Compare the medians of the second and the last quarter. Gives the worst growth of memory."""
    quarter, growth, piled_up = len(samples) // 4, [], []
    for name in samples[0]:
        early, late = (
            statistics.median(sample[name] for sample in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        print(f"{name:20}{early:10.1f}{late:10.1f}")
        if (slack := _SLACK.get(name.partition("_")[2])) is None:
            growth.append(late / early)
        elif late > early + slack:
            piled_up.append(name)
    expect(piled_up, [])
    return max(growth)


def churn(trial):
    import workyard

    seconds = float(os.environ.get("WORKYARD_BENCH_CHURN_S", 300 if trial.quick else 900))
    rest_s = float(os.environ.get("WORKYARD_BENCH_CHURN_REST_S", 0))
    os.mkdir("scratch")
    samples, start = [], time.monotonic()
    with ExitStack() as stack:
        yard = stack.enter_context(workyard.Executor(name="bench", on_failures="continue"))
        steady = stack.enter_context(_worker())
        for number in itertools.count(1):
            _round(yard, number)
            time.sleep(rest_s)
            samples.append(_sample(yard, steady))
            progress = _progress(yard, number, time.monotonic() - start)
            footprint.show(progress | samples[-1])
            if progress["s"] >= seconds:
                break
    # A large result is part of the journal, and each round has one.
    expect(progress["blobs"], number)
    return _judge(samples)


ROWS = [
    Row(
        "churn",
        "Workers, clients and mixed tasks come and go",
        "memory late / early",
        {SUBJECT: churn},
        lower_is_better=True,
        required_value=1.1,
        timeout_s=2 * 3600,
    )
]
