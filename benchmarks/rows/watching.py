"""What it costs to look at a run: in the watcher's time, and in the run's rate."""

import json
import socket
import statistics
import subprocess
import threading
import urllib.request
from contextlib import contextmanager

from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, median_s, timed


def _command(*words):
    return subprocess.run([*WORKYARD, *words], stdout=subprocess.PIPE, text=True, check=True).stdout


@contextmanager
def _run(trial):
    import workyard

    with (
        background([*WORKYARD, "worker", "bench", "--cores", str(trial.cores)]),
        workyard.Executor(name="bench") as yard,
    ):
        yield yard


@contextmanager
def _again_and_again(work, pause_s=0.0):
    done = threading.Event()

    def repeat():
        work()
        while not done.wait(pause_s):
            work()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _calls(yard, count):
    expect(sum(yard.map(abs, range(count))), sum(range(count)))


def status_while_flooded(trial):
    with _run(trial) as yard, _again_and_again(lambda: _calls(yard, 100_000)):
        return median_s(trial, lambda: expect("(running)" in _command("status", "bench"), True))


@contextmanager
def _dashboard():
    with subprocess.Popen([*WORKYARD, "dashboard", "bench"], stdout=subprocess.PIPE, text=True) as server:
        root, query = server.stdout.readline().strip().split("?")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            yield lambda route: json.load(opener.open(f"{root}{route}&{query}"))
        finally:
            server.terminate()


def watched_rate(trial):
    """Stretches with and without a dashboard that is refreshed each second, in turn."""
    with _run(trial) as yard, _dashboard() as get:
        count = int(100_000 / timed(lambda: _calls(yard, 100_000)) * 2)
        ratios = []
        for _ in range(5 if trial.quick else 15):
            alone_s = timed(lambda: _calls(yard, count))
            get("picture?")
            with _again_and_again(lambda: get("picture?"), 1.0):
                ratios.append(timed(lambda: _calls(yard, count)) / alone_s)
    return statistics.median(ratios)


def _after_a_million(trial, look, prepare=lambda get: None):
    with _run(trial) as yard:
        _calls(yard, 1_000_000)
    with _dashboard() as get:
        prepare(get)
        return timed(lambda: look(get))


def first_picture(trial):
    return _after_a_million(trial, lambda get: expect(get("picture?")["overview"]["succeeded"], 1_000_000))


def one_task(trial):
    return _after_a_million(trial, lambda get: expect(get("task?id=987654")["state"], "succeeded"))


def _read_journal(get):
    while get("read?") < 1:
        pass


def whole_journal(trial):
    return _after_a_million(trial, _read_journal)


def search(trial):
    """Two words that every task has, and three filters that every task passes, is the slowest kind."""
    query = f"tasks?text=abs+(&state=succeeded&category=abs&host={socket.gethostname()}"
    return _after_a_million(trial, lambda get: expect(get(query)["matches"], 1_000_000), _read_journal)


def _row(name, title, unit, measure, most):
    return Row(name, title, unit, {SUBJECT: measure}, lower_is_better=True, required_value=most)


ROWS = [
    _row("watch.status", "`status` while the manager is flooded", "s", status_while_flooded, 1.0),
    _row("watch.cost", "No-op calls under a dashboard", "time / unwatched", watched_rate, 1.05),
    _row("watch.picture", "The dashboard of a million tasks", "s", first_picture, 1.0),
    _row("watch.task", "One task's history among a million", "s", one_task, 1.0),
    _row("watch.search", "A search of a million tasks", "s", search, 1.0),
    _row("watch.index", "Reading them first, once", "s", whole_journal, 10.0),
]
