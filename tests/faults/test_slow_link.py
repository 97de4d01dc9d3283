"""A link that carries data is alive, however long one message takes."""

import math
import os
import signal
import time
from pathlib import Path

import pytest

from tests.faults.cluster import wait_for_workers
from tests.harness import until

SILENCE_S = 6
PIECES = 400


def witness():
    """Runs in the submitter's directory, where a lapse of the worker's lease would suspend it."""
    woken = []
    signal.signal(signal.SIGCONT, lambda *_: woken.append(True))
    Path("watching").touch()
    while not Path("done").exists():
        time.sleep(0.05)
    return woken


@pytest.mark.parametrize(("direction", "bytes_per_s"), [("down", 100_000), ("up", 20_000)])
def test_a_slow_link_costs_no_worker_and_suspends_no_task(cluster, monkeypatch, direction, bytes_per_s):
    monkeypatch.setenv("WORKYARD_SILENCE", str(SILENCE_S))
    yard, link = cluster.executor(), cluster.link()
    worker = cluster.worker(cores=2, through=link)
    wait_for_workers(yard, 1)
    watched = yard.submit(witness)
    until(Path("watching").exists)
    # Once they are known to be brief, many calls share one message.
    assert sum(yard.map(len, [b"."] * 5000)) + sum(map(len, yard.map(bytes, [1] * 5000))) == 10_000
    link.bytes_per_s = bytes_per_s
    together = yard.options(after=[yard.submit(bytes, 0)])
    calls = [(len, os.urandom(30_000)) if direction == "down" else (bytes, 30_000) for _ in range(PIECES)]
    jobs = [together.submit(*call) for call in calls]
    time.sleep(1.5 * SILENCE_S)
    assert not all(job.done() for job in jobs)
    link.bytes_per_s = math.inf
    assert {job.result(60) for job in jobs} == {30_000 if direction == "down" else bytes(30_000)}
    Path("done").touch()
    assert watched.result(60) == []
    assert yard.status().pool.lost == 0 and "lost the manager" not in worker.output()
