"""The headline figures, and the promises about start-up and balance."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import SUBJECT, WORKYARD, Row, expect, median_s, rate, timed
from benchmarks.systems import EVERY, on_each

_FIRST_RESULT = """
import time
start = time.perf_counter()
import workyard
with workyard.Executor() as yard:
    assert yard.submit(abs, -1).result() == 1
    print(time.perf_counter() - start)
"""


def same(value):
    return value


def call_each(cluster, count):
    expect(cluster.results([cluster.submit(same, n) for n in range(count)]), list(range(count)))


def calls(cluster, trial):
    return rate(trial, lambda count: call_each(cluster, count))


def round_trip(cluster, trial):
    call_each(cluster, 50)
    return 1000 * median_s(trial, lambda: call_each(cluster, 1))


def commands(cluster, trial):
    def batch(count):
        expect(cluster.outputs([cluster.command("/bin/true") for _ in range(count)]), [""] * count)

    return rate(trial, batch)


def bare_spawn_loop(trial, words=("/bin/true",)):
    environment = dict(os.environb)

    def spawn(count):
        for _ in range(count):
            os.waitpid(os.posix_spawn(words[0], words, environment), 0)

    with ThreadPoolExecutor(trial.cores) as pool:
        return trial.cores * rate(trial, lambda count: list(pool.map(spawn, [count] * trial.cores)))


def first_result(trial):
    runs = [float(subprocess.check_output([sys.executable, "-c", _FIRST_RESULT])) for _ in range(5)]
    return sorted(runs)[2]


def help_text(trial):
    return median_s(trial, lambda: subprocess.check_output([*WORKYARD, "--help"]))


def behind_unfit(cluster, trial):
    call_each(cluster, 5000)
    alone = median_s(trial, lambda: call_each(cluster, 500))
    too_large = cluster.executor.options(cores=trial.cores + 1)
    stuck = [too_large.submit(same, n) for n in range(100_000)]
    behind = median_s(trial, lambda: call_each(cluster, 500))
    expect(any(future.done() for future in stuck), False)
    cluster.executor.shutdown(wait=False, cancel_futures=True)
    return behind / alone


def nap(seconds):
    start = time.perf_counter()
    time.sleep(seconds)
    return time.perf_counter() - start


def mixed_lengths(cluster, trial):
    """The long tasks come together, after short ones, where a careless batch would put them on one core."""
    long_s, shorts = (2.0, 500) if trial.quick else (10.0, 2000)
    short_ones = [0.001] * (shorts * trial.cores)
    lengths = short_ones + [long_s] * trial.cores + short_ones
    cluster.results([cluster.submit(nap, 0.001) for _ in range(100)])
    slept = []
    elapsed = timed(
        lambda: slept.extend(cluster.results([cluster.submit(nap, length) for length in lengths]))
    )
    return elapsed / (sum(slept) / trial.cores)


def _promise(name, title, unit, measure, at_most):
    return Row(name, title, unit, measure, lower_is_better=True, required_value=at_most)


ROWS = [
    Row(
        "calls",
        "`submit`, no-op calls",
        "calls/s",
        on_each((*EVERY, "mpi4py"), calls),
        references=on_each(["bare_pool"], calls),
        required_ratio=10,
    ),
    Row(
        "round_trip",
        "One call's round trip",
        "ms",
        on_each((*EVERY, "mpi4py"), round_trip),
        references=on_each(["bare_pool", "bare_relay"], round_trip),
        lower_is_better=True,
        required_ratio=2,
    ),
    Row(
        "commands",
        "`command`, `/bin/true`",
        "commands/s",
        on_each(EVERY, commands),
        references={"bare_loop": bare_spawn_loop},
        required_ratio=2,
    ),
    _promise(
        "first_result", "Import and `Executor()` to the first result", "s", {SUBJECT: first_result}, 0.5
    ),
    _promise("help", "`workyard --help`", "s", {SUBJECT: help_text}, 0.15),
    _promise(
        "unfit",
        "500 calls behind 100,000 that fit nowhere",
        "time / alone",
        on_each([SUBJECT], behind_unfit),
        1.1,
    ),
    _promise("mix", "A mix of 1 ms and 10 s calls", "time / ideal", on_each([SUBJECT], mixed_lengths), 1.05),
]
