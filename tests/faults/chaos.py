"""Random kills, freezes and link cuts of workers, manager and program, while one run goes on.

python -m tests.faults.chaos [--tasks 100000] [--seed 0] [--detach]
"""

import argparse
import contextlib
import os
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import psutil

from tests.faults.cluster import LISTEN, NAME, Cluster, lines, manager
from tests.harness import Processes, is_alive, until

SILENCE_S = 2
_FUNCTIONS = """
import io, os, sys, time, workyard

POWER, LOADS = None, []

def load(power):
    global POWER
    POWER = power
    LOADS.append(os.getpid())

def work(number, parent=None):
    assert LOADS == [os.getpid()]
    time.sleep(0.001)
    return number**POWER + (parent[0] if parent else 0), os.urandom(4).hex()

def talk(number):
    task, (value, nonce) = workyard.current_task(), work(number)
    for step in range(3):
        task.report((number, nonce, step))
        print(number, nonce, step)
        time.sleep(0.1)
    return value, nonce

def persist(number):
    # The two files must always agree, and a save that has returned must never be undone.
    task, saved = workyard.current_task(), "saved-%d" % number
    count, padding = task.checkpoint_dir / "count", task.checkpoint_dir / "padding"
    step = int(count.read_text()) if count.exists() else 0
    assert step >= (os.path.getsize(saved) if os.path.exists(saved) else 0), "a save was lost"
    assert not step or padding.read_bytes() == bytes([step]) * 50_000, "a checkpoint is not whole"
    def write():
        padding.write_bytes(bytes([step]) * 50_000)
        count.write_text(str(step))
    try:
        while step < 10:
            time.sleep(0.05)
            step += 1
            write()
            task.save_checkpoint()
            with open(saved, "ab") as file:
                file.truncate(step)
    finally:
        write()
    return work(number)

def branch(number, depth):
    if not depth:
        return work(number)
    children = [workyard.current_executor().submit(branch, number, depth - 1) for _ in range(3)]
    values, nonces = zip(*(child.result() for child in children))
    assert len(set(values)) == 1 and len(set(nonces)) == 3, (values, nonces)
    return children[0].result()
"""
PROGRAM = f"""{_FUNCTIONS}
def check_talk(number, future):
    reports, nonce = list(future.reports()), future.result()[1]
    assert all(report[0] == number for report in reports), reports
    steps = [step for _, its_nonce, step in reports if its_nonce == nonce]
    assert steps == sorted(set(steps)), reports
    printed = [line[-1] for line in sys.stdout.getvalue().splitlines() if nonce in line]
    assert future.handle.result.detail.reused or printed == list("012"), printed

sys.stdout = io.StringIO()

with workyard.Executor({NAME!r}, resume=True, **{LISTEN}) as yard, open("seen", "a", buffering=1) as seen:
    futures, loaded = [], yard.options(initializer=load, initargs=(2,))
    for number in range(int(sys.argv[1])):
        if number % 250 == 125:
            futures.append(loaded.submit(branch, number, 2))
        elif number % 500 == 250:
            futures.append(loaded.options(stream_output=True).submit(talk, number))
        elif number % 500 == 350:
            futures.append(loaded.options(checkpoint=True).submit(persist, number))
        else:
            futures.append(loaded.submit(work, number, futures[-1] if number % 100 == 99 else None))
    for number, future in enumerate(futures):
        if number % 500 == 250:
            check_talk(number, future)
        seen.write("%d %d %s\\n" % (number, *future.result()))
    counts = yard.status().tasks
    assert counts.failed == counts.unfinished == 0, counts
"""
DETACHES = f"""{_FUNCTIONS}
def slowly(number, parent):
    time.sleep(0.05)
    return work(number, parent)

yard, future = workyard.Executor({NAME!r}, initializer=load, initargs=(2,), **{LISTEN}), None
for number in range(int(sys.argv[1])):
    keyed = yard.options(key=number)
    if number % 50 == 10:
        future = keyed.submit(branch, number, 2)
    elif number % 50 == 35:
        future = keyed.options(checkpoint=True).submit(persist, number)
    else:
        future = keyed.submit(slowly, number, future if number % 100 == 99 else None)
yard.detach()
"""
COLLECTS = f"""
import sys, workyard

with workyard.Executor.connect({NAME!r}) as yard, open("seen", "a", buffering=1) as seen:
    for number in range(int(sys.argv[1])):
        seen.write("%d %d %s\\n" % (number, *yard.future(number).result()))
"""


class Chaos:
    """Each task's value has a random part, so a second accepted result would show as a second value."""

    def __init__(self, cluster, tasks, seed):
        self.cluster, self.tasks, self.random = cluster, tasks, Random(seed)
        self.link = cluster.link()
        self.faults = Counter()
        self.thaws = []
        self.program = self.start_program()

    def start_program(self):
        return self.cluster.processes.python("-c", PROGRAM, self.tasks)

    def live_workers(self):
        return [worker for worker in self.cluster.workers if worker.poll() is None]

    def kill_worker(self):
        self.random.choice(self.live_workers()).kill()

    def evict_worker(self):
        self.random.choice(self.live_workers()).terminate()

    def freeze_worker(self):
        self.thaw_later(self.cluster.freeze(self.random.choice(self.live_workers())))

    def cut_links(self):
        self.link.cut()

    def kill_manager(self):
        if run := manager():
            os.kill(run.pid, signal.SIGKILL)

    def freeze_manager(self):
        if run := manager():
            self.thaw_later(self.cluster.freeze(run))

    def kill_program(self):
        run = manager()
        self.program.kill()
        if self.program.wait() == -signal.SIGKILL:
            with contextlib.suppress(ProcessLookupError):
                run and os.kill(run.pid, signal.SIGKILL)
            self.program = self.start_program()

    def thaw_later(self, thaw):
        self.thaws.append((time.monotonic() + self.random.uniform(0.1, 2) * SILENCE_S, thaw))

    def tend(self):
        while len(self.live_workers()) < 3:
            self.cluster.worker(cores=2, through=self.random.choice([None, self.link]))
        for due in [due for due in self.thaws if due[0] < time.monotonic()]:
            self.thaws.remove(due)
            due[1]()

    def run(self, rounds, within_s):
        """Every kind of fault comes `rounds` times, evenly spread over the work."""
        kinds = [self.kill_worker, self.evict_worker, self.freeze_worker, self.cut_links]
        kinds += [self.kill_manager, self.freeze_manager, self.kill_program]
        faults = self.random.sample(kinds * rounds, len(kinds) * rounds)
        stride, deadline = 0.7 * self.tasks / len(faults), time.monotonic() + within_s
        while self.program.poll() is None:
            assert time.monotonic() < deadline, f"stuck at {self.progress()} after {self.faults}"
            self.tend()
            if faults and self.progress() >= stride * (self.faults.total() + 1):
                fault = faults.pop()
                self.faults[fault.__name__] += 1
                with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
                    fault()
            time.sleep(0.02)
        assert self.program.returncode == 0, self.program.output()

    def progress(self):
        """The task whose result the program saw last."""
        with contextlib.suppress(FileNotFoundError, IndexError), open("seen", "rb") as seen:
            seen.seek(max(0, os.path.getsize("seen") - 100))
            return int(seen.read().split(b"\n")[-2].split()[0])
        return 0

    def check(self):
        seen = sorted({(int(n), int(value), nonce) for n, value, nonce in map(str.split, lines("seen"))})
        expected = [(n, n * n + ((n - 1) ** 2 if n % 100 == 99 else 0)) for n in range(self.tasks)]
        assert [row[:2] for row in seen] == expected


class DetachedChaos(Chaos):
    """The program that submitted has gone. Others collect by key, and `serve` replaces a killed manager."""

    def __init__(self, cluster, tasks, seed):
        submitter = cluster.processes.python("-c", DETACHES, tasks)
        assert submitter.wait(60 + tasks / 200) == 0, submitter.output()
        super().__init__(cluster, tasks, seed)

    def start_program(self):
        return self.cluster.processes.python("-c", COLLECTS, self.tasks)

    def kill_manager(self):
        if run := manager():
            os.kill(run.pid, signal.SIGKILL)
            until(lambda: not is_alive(run.pid))
            listen = [f"--{name}={value}" for name, value in LISTEN.items()]
            self.cluster.processes.workyard("serve", NAME, "--resume", *listen)
            until(manager)

    def kill_program(self):
        self.program.kill()
        if self.program.wait() == -signal.SIGKILL:
            self.program = self.start_program()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5, help="how often each of the seven faults comes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--detach", action="store_true", help="detach, and collect the results by key")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as closing:
        os.chdir(directory)
        os.environ.update(WORKYARD_HOME=f"{directory}/home", WORKYARD_SILENCE=str(SILENCE_S), CATALOG_HOST="")
        processes, began = Processes(Path(directory)), time.monotonic()
        closing.callback(processes.end_all)
        chaos = (DetachedChaos if options.detach else Chaos)(
            closing.enter_context(contextlib.closing(Cluster(processes))), options.tasks, options.seed
        )
        chaos.run(options.rounds, within_s=60 + options.tasks / (20 if options.detach else 200))
        chaos.check()
    took_s = time.monotonic() - began
    print(
        f"{options.tasks:,} results, each once and correct, in {took_s:.0f} s, through {dict(chaos.faults)}"
    )


if __name__ == "__main__":
    main()
