"""Moving data: large files and arrays, many small files, one input for many workers, and intermediates.

In the `data.*` rows every system encrypts, and the data crosses a socket as it would between hosts.
The `data.*.plain` rows repeat them with every system's defaults on one host, where the peers do not
encrypt, Ray shares memory, and Workyard reads files in place.
"""

import filecmp
import multiprocessing
import os
import random
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks import movers, proxy
from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, timed, warm_memory
from benchmarks.rows.breadth import reduce_tree
from benchmarks.systems import start

MB = 1 << 20
PEERS = ("work_queue", "taskvine", "dask", "ray")


def large_mb(trial):
    return 256 if trial.quick else 1024


def write_random(path, size_mb):
    block = os.urandom(MB)
    with open(path, "wb") as file:
        for _ in range(size_mb):
            file.write(os.urandom(16) + block[16:])


def median_of_three(once):
    """Each round has fresh data, so that no cache helps."""
    figures = []
    for number in range(3):
        figures.append(once(f"round{number}"))
        print(f"round {number}: {figures[-1]:,.0f}", flush=True)
    return statistics.median(figures)


def large_file(mover, trial):
    def once(name):
        write_random(name, large_mb(trial))
        warm_memory(4 * large_mb(trial))
        elapsed = timed(lambda: mover.run([("cp in out", name, f"{name}.out")]))
        expect(filecmp.cmp(name, f"{name}.out", shallow=False), True)
        os.unlink(name), os.unlink(f"{name}.out")
        return 2 * large_mb(trial) / elapsed

    return median_of_three(once)


def write_small_files(directory, count):
    os.mkdir(directory)
    contents = {str(number): os.urandom(random.randint(100, 4000)) for number in range(count)}
    for name, content in contents.items():
        Path(directory, name).write_bytes(content)
    return contents


def small_files(mover, name, count, jobs):
    contents = write_small_files(name, count)
    elapsed = timed(lambda: mover.run(jobs(name, contents)))
    expect({path.name: path.read_bytes() for path in Path(f"{name}.out").iterdir()} == contents, True)
    return count / elapsed


def directory(mover, trial):
    def jobs(name, _):
        return [("mv in out", name, f"{name}.out")]

    return median_of_three(lambda name: small_files(mover, name, 2000 if trial.quick else 10_000, jobs))


def file_each(mover, trial):
    def jobs(name, contents):
        os.mkdir(f"{name}.out")
        return [("mv in out", f"{name}/{file}", f"{name}.out/{file}") for file in contents]

    # Over TLS some peers would take many minutes for all 10,000.
    count = min(10_000, int(2 * trial.seconds * small_files(mover, "trial", 50, jobs)) + 10)
    return median_of_three(lambda name: small_files(mover, name, count, jobs))


def negate(array):
    return -array


def array(mover, trial):
    import numpy

    def once(_):
        first = random.randrange(10**6)
        given = numpy.arange(first, first + large_mb(trial) * MB // 8)
        warm_memory(4 * large_mb(trial))
        began = time.perf_counter()
        total = mover.call(negate, given).sum()
        elapsed = time.perf_counter() - began
        expect(total, -given.sum())
        return 2 * large_mb(trial) / elapsed

    return median_of_three(once)


def filled(number, size_mb):
    import numpy

    return numpy.full(size_mb * MB // 8, float(number))


def total(left, right):
    return left + right


def tree(trial, size_mb, leaves):
    with start(trial) as cluster:
        if trial.system == SUBJECT:
            cluster.submit = cluster.executor.options(temporary=True).submit

        def once(_):
            offset, began = random.randrange(10**6), time.perf_counter()
            arrays = (cluster.submit(filled, offset + number, size_mb) for number in range(leaves))
            root = reduce_tree(cluster, arrays, total)
            expect(root.max(), sum(range(offset, offset + leaves)))
            return leaves * size_mb / (time.perf_counter() - began)

        once(0)
        return median_of_three(once)


def _reduce_here(first, count, size_mb):
    if count == 1:
        return filled(first, size_mb)
    half = count // 2
    return total(_reduce_here(first, half, size_mb), _reduce_here(first + half, count - half, size_mb))


def _largest_of_tree(*tree):
    return _reduce_here(*tree).max()


def bare_tree(trial, size_mb, leaves):
    """Each core reduces its share of the leaves in its own memory, and no array is stored or moved."""
    share = leaves // trial.cores
    parts = [(core * share, share, size_mb) for core in range(trial.cores)]
    with multiprocessing.get_context("fork").Pool(trial.cores) as pool:

        def once(_):
            return share * trial.cores * size_mb / timed(lambda: pool.starmap(_largest_of_tree, parts))

        once(0)
        return median_of_three(once)


def broadcast(trial, workers=32, size_mb=32, link_mb=25):
    """The time that 32 workers take to get one input, as a share of the time to send it to each."""
    import workyard

    os.environ["WORKYARD_ALWAYS_STREAM"] = "1"
    with ExitStack() as stack:
        yard = stack.enter_context(workyard.Executor(name="bench"))
        port = proxy.throttled(yard.port, link_mb * MB)
        each = [yard.options(features=[f"w{number}"]) for number in range(workers)]
        for number in range(workers):
            stack.enter_context(
                background([*WORKYARD, "worker", f"127.0.0.1:{port}", f"--feature=w{number}"])
            )
        for future in [one.command("true") for one in each]:
            future.result()
        write_random("shared", size_mb)
        began = time.perf_counter()
        sizes = [one.command("wc -c in", inputs={"in": "shared"}) for one in each]
        expect({future.result().stdout for future in sizes}, {f"{size_mb * MB} in\n"})
        elapsed = time.perf_counter() - began
        print(f"the manager sent {yard.status().bytes_sent / size_mb / MB:.1f} copies in {elapsed:.1f} s")
    return elapsed / (workers * size_mb / link_mb)


def _rows(name, title, unit, workload, ratio=1.0):
    def row(suffix, setting, secure):
        def run(trial):
            with movers.start(trial, secure) as mover:
                Path("warm").write_text("up")
                mover.run([("cp in out", "warm", "warm.out")])
                return workload(mover, trial)

        return Row(
            f"data.{name}{suffix}",
            f"{title}, {setting}",
            unit,
            dict.fromkeys((SUBJECT, *PEERS), run),
            {"bare_loop": run},
            required_ratio=ratio if secure else 0.0,
            timeout_s=900,
        )

    return [row("", "encrypted", secure=True), row(".plain", "on one host", secure=False)]


def _tree_row(size_mb, leaves):
    def measure(trial):
        workload = bare_tree if trial.system == "bare_loop" else tree
        return workload(trial, size_mb, leaves // 4 if trial.quick else leaves)

    title = f"A tree reduction of {size_mb} MB arrays, kept on the workers"
    systems = dict.fromkeys((SUBJECT, "dask"), measure)
    return Row(f"data.tree.{size_mb}", title, "MB/s", systems, {"bare_loop": measure}, required_ratio=2)


ROWS = [
    *_rows("file", "A 1 GB file in and out", "MB/s", large_file),
    *_rows("array", "A 1 GB array in and out", "MB/s", array),
    *_rows("directory", "A directory of 10,000 small files in and out", "files/s", directory, 2.0),
    *_rows("files", "Up to 10,000 tasks with a small file in and out", "files/s", file_each, 2.0),
    _tree_row(4, 256),
    _tree_row(32, 64),
    Row(
        "data.broadcast",
        "One input to 32 workers behind a slow link",
        "of the time to send to each",
        {SUBJECT: broadcast},
        lower_is_better=True,
        required_value=0.25,
    ),
]
