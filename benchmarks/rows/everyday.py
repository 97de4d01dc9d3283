"""Programs as people write them, one `submit` for each call. The programs are in `benchmarks/scripts`."""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import SUBJECT, WORKYARD, Row, background, expect, rate
from benchmarks.systems import WITH_FUTURES, on_each
from benchmarks.systems.bare_loop import on_each_core

_SCRIPTS = Path(__file__).parent.parent / "scripts"
_SLOTS = 32
_WITH_GLOBALS = tuple(system for system in WITH_FUTURES if system != "parsl")
"""Parsl sends a script's function without its globals, so such a call raises NameError there."""


def run_as_main(name):
    """What a script defines cannot be imported by a worker, so it must be defined in `__main__` itself."""
    path, main = _SCRIPTS / f"{name}.py", sys.modules["__main__"]
    exec(compile(path.read_text(), path, "exec"), vars(main))
    return main


def script_row(name, title, systems=WITH_FUTURES, *, with_bare_loop=False):
    def workload(cluster, trial):
        script = run_as_main(name)
        submit = cluster.submit_once if hasattr(script, "IS_FUNCTION_DATA") else cluster.submit

        def batch(count):
            found = cluster.results([submit(*script.call(n)) for n in range(count)])
            for n in (0, count // 2, count - 1):
                expect(repr(found[n]), repr(script.answer(n)))

        return rate(trial, batch, most=200_000)

    def on_forked_pool(trial):
        run_as_main(name)  # Its processes must have the script's functions.
        return on_each(["bare_pool"], workload)["bare_pool"](trial)

    limit = on_each_core(workload) | {"bare_pool": on_forked_pool} if with_bare_loop else {}
    return Row(f"everyday.{name}", title, "calls/s", on_each(systems, workload), limit, required_ratio=2)


def first_wave(executor):
    """The seconds that the first calls take."""
    script = run_as_main("heavy_imports")
    began = time.perf_counter()
    futures = [executor.submit(script.slope, n) for n in range(_SLOTS)]
    expect([future.result() for future in futures], list(range(_SLOTS)))
    return time.perf_counter() - began


def proportional_mb(root):
    import psutil

    family = [psutil.Process(root), *psutil.Process(root).children(recursive=True)]
    return sum(process.memory_full_info().pss for process in family) / 2**20


def first_wave_on_workyard():
    import workyard

    command = [*WORKYARD, "worker", "bench", "--cores", str(_SLOTS)]
    with background(command) as worker, workyard.Executor(name="bench") as executor:
        while not executor.status().pool.connected:
            time.sleep(0.01)
        return first_wave(executor), proportional_mb(worker.pid)


def first_wave_on_forked_pool():
    with ProcessPoolExecutor(_SLOTS, multiprocessing.get_context("fork")) as executor:
        return first_wave(executor), proportional_mb(os.getpid())


ROWS = [
    script_row("module_dict", "A function of the user's module that reads a dict of 100,000 there"),
    script_row("frame_slice", "A slice of a 5,000-row DataFrame in, a Series out", with_bare_loop=True),
    script_row("global_array", "A script's function that reads a 4 MB global array", _WITH_GLOBALS),
    script_row("dataclass", "A script's dataclass in and out", _WITH_GLOBALS),
    script_row("new_lambda", "A new lambda for each call"),
    script_row("fitted_model", "A script's function that uses a fitted scikit-learn pipeline", _WITH_GLOBALS),
    script_row("bound_method", "A method of a script's object that holds a dict of settings"),
    script_row("partial_array", "A `functools.partial` that holds an 80 KB array"),
    script_row("motif_search", "`submit`, a script's pattern on 2 KB of text", _WITH_GLOBALS),
    script_row("dated_readings", "`submit`, a dict of 24 dates", _WITH_GLOBALS),
    script_row("small_matrices", "`submit`, a 12 by 12 matrix in, its eigenvalues out", _WITH_GLOBALS),
    script_row("frame_groups", "`submit`, each group of a table with text and dates", with_bare_loop=True),
    script_row("seeded_walks", "`submit`, a random walk of 1,000 steps from a seed", _WITH_GLOBALS),
    script_row("gene_sets", "`submit`, two sets of 150 names", with_bare_loop=True),
    script_row("read_files", "`submit`, the path of a small file to read", with_bare_loop=True),
    script_row(
        "float_lists", "`submit`, 5,000 floats in a list, in and out", _WITH_GLOBALS, with_bare_loop=True
    ),
    Row(
        "first_wave.time",
        "The first 32 one-second calls that use pandas and scikit-learn",
        "s",
        {
            SUBJECT: lambda _: first_wave_on_workyard()[0],
            "forked_pool": lambda _: first_wave_on_forked_pool()[0],
        },
        lower_is_better=True,
        required_ratio=1 / 3,
    ),
    Row(
        "first_wave.memory",
        "The worker's memory after them (PSS)",
        "MB",
        {SUBJECT: lambda _: first_wave_on_workyard()[1]},
        {"forked_pool": lambda _: first_wave_on_forked_pool()[1]},
        lower_is_better=True,
        required_value=700,
    ),
]
