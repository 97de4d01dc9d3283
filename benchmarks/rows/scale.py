"""Many workers, and distant ones. The stand-ins share this machine's cores with the manager."""

import sys
import time
from contextlib import contextmanager

from benchmarks import proxy
from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, timed
from benchmarks.rows.engine import nap
from benchmarks.rows.long_runs import manager_process, named_executor, peak_mb


def nothing(_):
    return None


def _size(trial):
    return 2000 if trial.quick else 10_000


def _wait_for(yard, workers, epoch=1):
    while (status := yard.status()).pool.connected < workers or status.run.epoch < epoch:
        time.sleep(0.25)


@contextmanager
def _crowd(workers):
    """An executor with that many stand-ins, and the seconds that they took to join."""
    program = [sys.executable, "-m", "benchmarks.crowd"]
    with named_executor() as yard, background([*program, str(yard.port), str(workers)]):
        yield yard, timed(lambda: _wait_for(yard, workers))


def _rate(yard, trial):
    """The first round lets every worker show that it can run the function."""
    calls = 30 * _size(trial)
    expect(set(yard.map(nothing, range(calls // 5))), {None})
    figure = calls / timed(lambda: expect(set(yard.map(nothing, range(calls))), {None}))
    pool = yard.status().pool
    print(f"{pool.connected:,} workers: {figure:,.0f} calls a second")
    expect(pool.lost, 0)
    return figure


def join(trial):
    with _crowd(_size(trial)) as (_, joined_s):
        return joined_s


def memory(trial):
    with _crowd(_size(trial)) as (yard, _):
        _rate(yard, trial)
        return peak_mb(manager_process().pid)


def slowdown(trial):
    with _crowd(10) as (yard, _):
        few = _rate(yard, trial)
    with _crowd(_size(trial)) as (yard, _):
        return few / _rate(yard, trial)


def unbatched_cost(trial):
    """The manager's CPU time for a task that travels alone, as long ones do. A cap turns off prefetch."""
    with _crowd(_size(trial)) as (yard, _):
        yard.configure(nothing, max_running=10**9)
        calls, manager = 10 * _size(trial), manager_process()
        before = sum(manager.cpu_times()[:2])
        expect(set(yard.map(nothing, range(calls))), {None})
        return (sum(manager.cpu_times()[:2]) - before) / calls * 1e6


def rejoin(trial):
    with _crowd(_size(trial)) as (yard, _):
        yard.submit(nothing, 0).result()
        manager_process().kill()
        return timed(lambda: _wait_for(yard, _size(trial), epoch=2))


def distant(trial, cores=16):
    """Busy means inside the task's own function. The delay is 50 ms each way."""
    with named_executor() as yard:
        address = f"127.0.0.1:{proxy.delayed(yard.port, 0.05)}"
        with background([*WORKYARD, "worker", address, "--cores", str(cores)]):
            list(yard.map(nap, [0.01] * 100 * cores))
            lengths, slept = [0.01] * (500 if trial.quick else 1500) * cores, []
            elapsed = timed(lambda: slept.extend(yard.map(nap, lengths)))
    return 100 * sum(slept) / cores / elapsed


def _crowded(name, title, unit, measure, most):
    systems = {SUBJECT: measure}
    return Row(
        f"scale.{name}", f"10,000 workers, {title}", unit, systems, lower_is_better=True, required_value=most
    )


ROWS = [
    _crowded("join", "all joined", "s", join, 30),
    _crowded("memory", "the manager's peak memory", "MB", memory, 1000),
    _crowded("rate", "time for calls against 10 workers", "times", slowdown, 2),
    _crowded("cost", "the manager's CPU time for an unbatched task", "µs", unbatched_cost, 100),
    _crowded("rejoin", "all back after the manager is killed", "s", rejoin, 30),
    Row("scale.distant", "Workers 50 ms away, 10 ms calls", "% busy", {SUBJECT: distant}, required_value=90),
]
