"""Workflows, from the start of the command to its exit, beside stock Makeflow."""

import functools
import itertools
import json
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import bare_flow
from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, timed

FLOW = [*WORKYARD, "flow"]
BARE = "bare_loop"


def wide(size):
    return [(f"f{n}", "seed", f"cp seed f{n}") for n in range(size)]


def deep(size):
    names = ["seed", *(f"f{n}" for n in range(size))]
    return [(made, read, f"cp {read} {made}") for read, made in itertools.pairwise(names)]


def renaming(size):
    """A chain whose rules cannot start early, and whose results a signal could have cut short."""
    return [
        (made, read, f"awk 1 {read} > {made}.tmp && mv {made}.tmp {made}") for made, read, _ in deep(size)
    ]


def diamonds(size):
    """One after another: a file is copied nine times, and the copies are merged."""
    rules, top = [], "seed"
    for first in range(0, size, 10):
        parts = [f"f{first + n}" for n in range(9)]
        rules += [(part, top, f"cp {top} {part}") for part in parts]
        top = f"f{first + 9}"
        rules.append((top, " ".join(parts), f"sort -u {' '.join(parts)} > {top}"))
    return rules


def write(rules):
    """In a new directory. Without CORES, stock would give each rule a whole worker."""
    os.chdir(tempfile.mkdtemp())
    Path("seed").write_text("data\n")
    Path("w.mf").write_text(
        "CORES=1\n" + "".join(f"{made}: {read}\n\t{command}\n" for made, read, command in rules)
    )


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def locally(trial, file=("w.mf",)):
    os.environ["CATALOG_HOST"] = "" if trial.system == SUBJECT else "127.0.0.1:9"
    run(*(FLOW if trial.system == SUBJECT else [trial.stock("makeflow")]), *file)


def with_worker(trial, file=("w.mf",)):
    cores = ["--cores", str(trial.cores)]
    if trial.system == SUBJECT:
        with background([*WORKYARD, "worker", "bench", *cores]):
            return run(*FLOW, *file, "--name", "bench")
    os.environ["CATALOG_HOST"] = "127.0.0.1:9"
    command = [trial.stock("makeflow"), "-T", "wq", "-Z", "port", *file]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as manager:
        # A stock worker that comes early waits a second before it tries again.
        while not (os.path.exists("port") and (port := Path("port").read_text().strip())):
            time.sleep(0.005)
        with background([trial.stock("work_queue_worker"), *cores, "127.0.0.1", port]):
            return expect(manager.wait(), 0)


def warm_up(engine, trial):
    """A user's first run makes their keys, and reads the programs from disk."""
    write(wide(1))
    time_rules(wide(1), engine, trial)


def time_rules(rules, engine, trial, file=("w.mf",)):
    """The file says the same as `rules`."""
    return timed(lambda: bare_flow.run(rules, trial.cores) if trial.system == BARE else engine(trial, file))


def rules_a_second(shape, size, engine, trial):
    warm_up(engine, trial)
    rules = shape(size // 5 if trial.quick else size)
    write(rules)
    elapsed = time_rules(rules, engine, trial)
    expect({Path(made).read_text() for made, _, _ in rules}, {"data\n"})
    return len(rules) / elapsed


def up_to_date(trial):
    size = 10_000 if trial.quick else 100_000
    write(deep(size))
    locally(trial)
    made_at = os.path.getmtime(f"f{size - 1}")
    elapsed = timed(lambda: locally(trial))
    expect(os.path.getmtime(f"f{size - 1}"), made_at)
    return elapsed


def load_memory(trial):
    rules = deep(100_000 if trial.quick else 1_000_000)
    entries = (
        json.dumps({"command": command, "inputs": [read], "outputs": [made]}) for made, read, command in rules
    )
    Path("w.json").write_text(f'{{"rules": [{",".join(entries)}]}}')
    Path("seed").touch()
    run(*FLOW, "w.json", "--check")
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def row(name, title, measure, **more):
    return Row(name, title, "rules/s", dict.fromkeys([SUBJECT, "makeflow"], measure), {BARE: measure}, **more)


ROWS = [
    *(
        row(
            f"flow_{shape.__name__}_{place}_{size}",
            f"Workflow of {size:,} rules, {shape.__name__}, {words}",
            functools.partial(rules_a_second, shape, size, engine),
            required_ratio=2,
        )
        for place, words, engine in [("local", "local", locally), ("worker", "on a worker", with_worker)]
        for shape in (wide, deep, diamonds)
        for size in (1000, 5000)  # Stock slows down as a workflow grows.
    ),
    Row(
        "flow_shell_chain",
        "Workflow of 20 rules, a chain of `awk ... && mv ...`, local",
        "rules/s",
        dict.fromkeys([SUBJECT, "makeflow"], functools.partial(rules_a_second, renaming, 20, locally)),
    ),
    Row(
        "flow_up_to_date",
        "Confirm a chain of 100,000 rules up to date",
        "s",
        {SUBJECT: up_to_date},
        lower_is_better=True,
        required_value=5,
        timeout_s=600,
    ),
    Row(
        "flow_load",
        "Load a million rules",
        "MB",
        {SUBJECT: load_memory},
        lower_is_better=True,
        required_value=2048,
    ),
]
