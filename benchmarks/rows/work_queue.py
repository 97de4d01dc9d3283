"""One unchanged Work Queue program, on stock and under `workyard dropin`."""

import functools
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import SUBJECT, WORKYARD, Row, Trial, background, expect, rate

PORT = 9123
TASK_S = 1.0
SLOTS = 8
FILES_COMMAND = "cat own > out; wc -c < shared"


def _all(queue, tasks):
    for task in tasks:
        task.specify_cores(1)
        queue.submit(task)
    while not queue.empty():
        queue.wait(5)
    return [task.output for task in tasks]


def commands(wq, queue, trial):
    return rate(trial, lambda n: expect(_all(queue, [wq.Task("/bin/true") for _ in range(n)]), [""] * n))


def python_tasks(wq, queue, trial):
    def batch(count):
        expect(_all(queue, [wq.PythonTask(lambda x: x, n) for n in range(count)]), list(range(count)))

    return rate(trial, batch)


def with_arguments(wq, queue, trial):
    def fit(points, model, *, scale=1.0):
        return {"model": model, "slope": scale * sum(y for _, y in points) / sum(x for x, _ in points)}

    def batch(count):
        series = [[(x, n * x) for x in range(1, 200)] for n in range(count)]
        tasks = [wq.PythonTask(fit, points, "linear", scale=2.0) for points in series]
        expect(_all(queue, tasks), [{"model": "linear", "slope": 2.0 * n} for n in range(count)])

    return rate(trial, batch, most=20_000)


def files(wq, queue, trial):
    Path("shared").write_bytes(os.urandom(1 << 20))

    def batch(count):
        tasks = [wq.Task(FILES_COMMAND) for _ in range(count)]
        for number, task in enumerate(tasks):
            task.specify_input_file("shared", cache=True)
            task.specify_buffer(str(number), "own")
            task.specify_output_file(f"results/{number}", "out")
        expect(_all(queue, tasks), [f"{1 << 20}\n"] * count)
        expect(Path(f"results/{count - 1}").read_text(), str(count - 1))

    return rate(trial, batch)


def _files_in_turn(count, copies):
    os.makedirs(sandbox := f"sandbox{os.getpid()}", exist_ok=True)
    os.chdir(sandbox)
    (reader, writer), environment = os.pipe(), dict(os.environb)
    words, actions = ["sh", "-c", FILES_COMMAND], [(os.POSIX_SPAWN_DUP2, writer, 1)]
    for number in range(count):
        if copies:
            with open("../shared", "rb") as old, open("shared", "xb") as new:
                os.posix_fallocate(new.fileno(), 0, 1 << 20)
                os.sendfile(new.fileno(), old.fileno(), 0, 1 << 20)
        else:
            os.link("../shared", "shared")
        with open("own", "xb") as own:
            own.write(b"%d" % number)
        os.waitpid(os.posix_spawn("/bin/sh", words, environment, file_actions=actions), 0)
        expect(int(os.read(reader, 100)), 1 << 20)
        os.rename("out", f"../results/{sandbox}-{count}-{number}")
        os.unlink("own"), os.unlink("shared")
    os.close(reader), os.close(writer)
    os.chdir("..")


def bare_files(trial, copies=False):
    """The command and its files alone. Stock links the input. Workyard copies it, to keep it unaltered."""
    Path("shared").write_bytes(os.urandom(1 << 20))
    os.mkdir("results")
    with multiprocessing.Pool(trial.cores) as pool:
        return trial.cores * rate(trial, lambda n: pool.starmap(_files_in_turn, [(n, copies)] * trial.cores))


def slow_application(wq, queue, trial):
    """The share of the time that the slots are busy, while the program takes a second over each result."""
    _all(queue, [wq.Task("true")])
    window_s, log = 4 * trial.seconds + 4, Path("spans").absolute()
    for _ in range(int(2 * SLOTS * window_s / TASK_S)):
        task = wq.Task(f"began=$(date +%s.%N); sleep {TASK_S}; echo $began $(date +%s.%N) >> {log}")
        task.specify_cores(1)
        queue.submit(task)
    end = time.time() + window_s
    while time.time() < end + 2 * TASK_S:
        if queue.wait(5):
            time.sleep(1)
    spans = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    return 100 * sum(min(ended, end) - began for began, ended in spans if began < end) / (SLOTS * window_s)


def _on_both(workload):
    def measure(trial):
        dropin = [*WORKYARD, "dropin"] if trial.system == SUBJECT else []
        words = [workload.__name__, trial.system, trial.quick or "", trial.cores, trial.peers]
        environment = os.environ | {"CATALOG_HOST": "127.0.0.1:9"}
        subprocess.run(
            [*dropin, sys.executable, "-m", __name__, *map(str, words)], env=environment, check=True
        )
        return float(Path("figure").read_text())

    return {SUBJECT: measure, "work_queue": measure}


ROWS = [
    Row("wq.commands", "Work Queue module: /bin/true", "tasks/s", _on_both(commands), required_ratio=2),
    Row("wq.python", "Work Queue module: PythonTask", "tasks/s", _on_both(python_tasks), required_ratio=100),
    Row(
        "wq.files",
        "Work Queue module: a 1 MB cached input, a buffer, an output",
        "tasks/s",
        _on_both(files),
        {"bare_loop": bare_files, "bare_copying_loop": functools.partial(bare_files, copies=True)},
    ),
    Row("wq.arguments", "Work Queue module: PythonTask with arguments", "tasks/s", _on_both(with_arguments)),
    Row("wq.busy", "Work Queue module: 1 s over each result", "% busy", _on_both(slow_application)),
]


def _program(name, system, quick, cores, peers):
    from ndcctools import work_queue

    trial, workload = Trial(system, bool(quick), int(cores), Path(peers)), globals()[name]
    slots = SLOTS if workload is slow_application else trial.cores
    with (
        work_queue.WorkQueue(PORT) as queue,
        background(["work_queue_worker", f"--cores={slots}", "127.0.0.1", str(PORT)]),
    ):
        Path("figure").write_text(str(workload(work_queue, queue, trial)))


if __name__ == "__main__":
    _program(*sys.argv[1:])
