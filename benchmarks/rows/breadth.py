"""Each way of giving work to an `Executor` or to `workyard run`, with small and with large inputs."""

import fcntl
import gzip
import itertools
import mmap
import multiprocessing
import os
import random
import subprocess
from collections import Counter
from pathlib import Path

from benchmarks.harness import SUBJECT, WORKYARD, Row, expect, rate, timed
from benchmarks.rows.engine import same
from benchmarks.systems import EVERY, WITH_FUTURES, on_each
from benchmarks.systems.bare_loop import on_each_core

MB = 1 << 20
_ENVIRONMENT = dict(os.environb)


def prose(words):
    draw = random.Random(words)
    vocabulary = [draw.randbytes(draw.randint(1, 5)).hex() for _ in range(2000)]
    return " ".join(draw.choices(vocabulary, k=words))


def submit_large(cluster, trial):
    block = random.Random(0).randbytes(4 * MB)

    def batch(count):
        values = [random.randbytes(8) + block for _ in range(count)]
        expect(cluster.results([cluster.submit(same, value) for value in values]) == values, True)

    return rate(trial, batch, first=2, most=100, each_mb=16)


def byte_at(data, index):
    return data[index]


def submit_shared(cluster, trial):
    data = random.Random(0).randbytes(16 * MB)
    shared = cluster.share(data)

    def batch(count):
        expect(
            cluster.results([cluster.submit(byte_at, shared, n) for n in range(count)]), list(data[:count])
        )

    return rate(trial, batch, first=2)


def map_small(cluster, trial):
    return rate(trial, lambda count: expect(cluster.map(successor, range(-1, count - 1)), list(range(count))))


def commonest(document):
    return document["id"], Counter(document["text"][:2000].split()).most_common(3)


def map_large(cluster, trial):
    text = prose(15_000)

    def batch(count):
        documents = ({"id": n, "text": f"{text} {random.random()}"} for n in range(count))
        top = commonest({"id": 0, "text": text})[1]
        expect(cluster.map(commonest, documents), [(n, top) for n in range(count)])

    return rate(trial, batch, most=10_000)


def command_large(cluster, trial):
    text = prose(150_000)
    Path("text").write_text(text)
    line = f"/bin/cat {Path('text').resolve()}"

    def batch(count):
        expect(cluster.outputs([cluster.command(line) for _ in range(count)]) == [text] * count, True)

    return rate(trial, batch, most=1000, each_mb=3)


def _store_output(path):
    """Run `cat`, and write what it prints to a file, with the checksum that a resume needs."""
    from xxhash import xxh3_128

    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, MB // 4)
    actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]
    pid = os.posix_spawn("/bin/cat", ["cat", "text"], _ENVIRONMENT, file_actions=actions)
    os.close(writer)
    checksum = xxh3_128()
    with open(path, "xb", buffering=0) as file:
        while data := os.read(reader, MB // 4):
            checksum.update(data)
            file.write(data)
    os.close(reader)
    os.waitpid(pid, 0)
    return path, checksum.digest()


def bare_outputs(trial):
    """A process for each core stores the outputs, and the program reads each as text and compares it."""
    text, names = prose(150_000), map(str, itertools.count())
    Path("text").write_text(text)

    def read(path):
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return str(content, "utf-8")

    def batch(count):
        stored = pool.imap(_store_output, itertools.islice(names, count), chunksize=4)
        expect([read(path) for path, _ in stored] == [text] * count, True)

    with multiprocessing.get_context("fork").Pool(trial.cores) as pool:
        return rate(trial, batch, most=1000, each_mb=3)


def successor(number):
    return number + 1


def chain(cluster, trial):
    def batch(count):
        link = 0
        for _ in range(count):
            link = cluster.submit(successor, link)
        expect(cluster.results([link]), [count])

    return rate(trial, batch, most=20_000)


def add(left, right):
    return left + right


def reduce_tree(cluster, leaves, join):
    level = list(leaves)
    while len(level) > 1:
        pairs = [cluster.submit(join, *level[at : at + 2]) for at in range(0, len(level) - 1, 2)]
        level = pairs + level[2 * len(pairs) :]
    return cluster.results(level)[0]


def tree_small(cluster, trial):
    def batch(count):
        expect(reduce_tree(cluster, (cluster.submit(same, n) for n in range(count)), add), sum(range(count)))

    return 2 * rate(trial, batch)


def filled(number):
    return number.to_bytes(8, "big") * (MB // 8)


def larger(left, right):
    return max(left, right)


def tree_large(cluster, trial):
    def batch(count):
        leaves = (cluster.submit(filled, n) for n in range(count))
        expect(reduce_tree(cluster, leaves, larger) == filled(count - 1), True)

    return 2 * rate(trial, batch, most=500, each_mb=6)


def parallel(trial):
    return ["parallel", "--will-cite", f"-j{trial.cores}"]


def warm_up(trial):
    """Both programs set up a user's home directory on their first run."""
    run_each(trial, "true {}", ["once"])


def run_each(trial, template, values):
    if trial.system == "xargs":
        command, given = ["xargs", f"-P{trial.cores}", "-I{}", *template.split()], "\n".join(values)
    else:
        program = [*WORKYARD, "run"] if trial.system == SUBJECT else parallel(trial)
        command, given = [*program, template, ":::", *values], ""
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True, check=True).stdout


def whole_run_rate(trial, template, values):
    """The same job for each program, from its start to its exit. Also returns what it printed."""
    printed = []
    warm_up(trial)
    return len(values) / timed(lambda: printed.append(run_each(trial, template, values))), printed[0]


def run_small(trial):
    values = [str(n) for n in range(1000 if trial.quick else 3000)]
    speed, printed = whole_run_rate(trial, "/bin/echo {}", values)
    expect(sorted(printed.split()), sorted(values))
    return speed


def run_large(trial):
    text = prose(150_000).encode()
    names = [f"{n}.txt" for n in range(200 if trial.quick else 800)]
    Path("text").write_bytes(text)
    for name in names:
        Path(name).hardlink_to("text")
    speed, _ = whole_run_rate(trial, "gzip -1kf {}", names)
    expect(all(Path(f"{name}.gz").exists() for name in names), True)
    expect(gzip.decompress(Path(f"{names[-1]}.gz").read_bytes()) == text, True)
    return speed


def score(digits, setting, fold):
    from sklearn.svm import SVC

    features, labels = digits
    held_out = [n % 5 == fold for n in range(len(labels))]
    training = [not held for held in held_out]
    model = SVC(C=setting[0], gamma=setting[1]).fit(features[training], labels[training])
    return model.score(features[held_out], labels[held_out])


def _fits(count):
    grid = [(penalty, gamma) for penalty in (10, 1) for gamma in (5e-4, 1e-3, 2e-4)]
    return [(grid[n // 5 % len(grid)], n % 5) for n in range(count)]


def bare_fits(trial):
    """The same fits with nothing to schedule: each core's process has the data and its share of them."""
    from sklearn.datasets import load_digits

    digits = load_digits(return_X_y=True)
    score(digits, *_fits(1)[0])

    def batch(count):
        for core in range(trial.cores):
            if not os.fork():
                worst = min(score(digits, *fit) for fit in _fits(count)[core :: trial.cores] or _fits(1))
                os._exit(int(worst <= 0.9))
        expect([os.wait()[1] for _ in range(trial.cores)], [0] * trial.cores)

    return rate(trial, batch, first=10)


def search(cluster, trial):
    from sklearn.datasets import load_digits

    digits = cluster.share(load_digits(return_X_y=True))

    def batch(count):
        fits = [cluster.submit(score, digits, *fit) for fit in _fits(count)]
        expect(min(cluster.results(fits)) > 0.9, True)

    batch(4 * trial.cores)
    return rate(trial, batch, first=10)


def run_row(name, title, measure, with_xargs=True):
    references = {"xargs": measure} if with_xargs else {}
    return Row(name, title, "commands/s", {SUBJECT: measure, "parallel": measure}, references)


ROWS = [
    Row(
        "submit.large",
        "`submit`, 4 MB in and out",
        "calls/s",
        on_each(EVERY, submit_large),
        on_each_core(submit_large),
    ),
    Row(
        "submit.shared",
        "`submit`, one 16 MB argument for all",
        "calls/s",
        on_each(WITH_FUTURES, submit_shared),
    ),
    Row("map.small", "`map`, integers", "calls/s", on_each(EVERY, map_small)),
    Row("map.large", "`map`, 100 KB documents", "calls/s", on_each(EVERY, map_large)),
    Row(
        "command.large",
        "`command`, 1 MB of output",
        "commands/s",
        on_each(EVERY, command_large),
        {"bare_loop": bare_outputs},
    ),
    Row("depend.chain", "Dependencies, a chain", "calls/s", on_each(WITH_FUTURES, chain)),
    Row("depend.small", "Dependencies, a tree of integers", "calls/s", on_each(WITH_FUTURES, tree_small)),
    Row("depend.large", "Dependencies, a tree of 1 MB values", "calls/s", on_each(WITH_FUTURES, tree_large)),
    run_row("run.small", "`run`, `echo`", run_small),
    run_row("run.large", "`run`, `gzip` of 1 MB files", run_large),
    Row(
        "search",
        "A scikit-learn parameter search",
        "fits/s",
        on_each(WITH_FUTURES, search),
        {"bare_loop": bare_fits},
    ),
]
