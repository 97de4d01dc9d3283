"""Tasks that submit tasks, on one core, where any wait that did not lend its core would hang."""

import asyncio
import concurrent.futures
import dataclasses
import itertools
import multiprocessing
import os
import queue
import random
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path
from unittest import mock

import pytest

import workyard
from tests.harness import is_alive, until


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKYARD_HOME", str(tmp_path_factory.mktemp("home")))
        resources = {"local_resources": {"fpga": ["f7"]}, "pool_resources": {"licence": 1}}
        executor = workyard.Executor(local_cores=1, **resources)
        executor.home = os.environ["WORKYARD_HOME"]
    yield executor
    executor.shutdown(cancel_futures=True)


@pytest.fixture(autouse=True)
def _same_processes(yard, monkeypatch):
    """Calls share processes only if they have one directory and environment."""
    monkeypatch.setenv("WORKYARD_HOME", yard.home)
    monkeypatch.chdir(yard.home)


def run(yard, function, *args, **options):
    return submit(yard, function, *args, **options).result(timeout=100)


def submit(yard, function, *args, **options):
    with mock.patch.dict(os.environ, PYTEST_CURRENT_TEST=""):
        return yard.options(**options).submit(function, *args)


def fib(n):
    if n < 2:
        return n
    yard = workyard.current_executor()
    a, b = yard.submit(fib, n - 1), yard.submit(fib, n - 2)
    return a.result() + b.result()


def test_recursion_runs_on_one_core_in_about_as_many_processes_as_it_is_deep(yard):
    def pids(depth):
        below = workyard.current_executor().map(pids, [depth - 1] * 3) if depth else ()
        return {os.getpid()}.union(*below)

    assert run(yard, fib, 9) == 34
    assert len(run(yard, pids, 4)) <= 10


def by_polling(futures):
    while not all(future.done() for future in futures):
        time.sleep(0.001)


def by_callback(futures):
    ended = queue.Queue()
    for future in futures:
        future.add_done_callback(ended.put)
    return [ended.get() for _ in futures]


def by_threads(futures):
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda future: future.result(), futures))


def by_await(futures):
    async def gather():
        await asyncio.gather(*futures)

    asyncio.run(gather())


WAYS = {
    "wait": concurrent.futures.wait,
    "as_completed": lambda futures: list(concurrent.futures.as_completed(futures)),
    "timeout": lambda futures: [future.result(timeout=60) for future in futures],
    "shutdown": lambda _: workyard.current_executor().shutdown(),
    "polling": by_polling,
    "callback": by_callback,
    "threads": by_threads,
    "await": by_await,
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_waiting_lends_the_core(yard, way):
    def parent():
        futures = [workyard.current_executor().submit(fib, n) for n in range(4)]
        WAYS[way](futures)
        return [future.result(timeout=0) for future in futures]

    assert run(yard, parent) == [0, 1, 1, 2]


@dataclasses.dataclass
class Point:
    x: int


def test_children_take_closures_classes_futures_options_and_commands(yard):
    def parent(scale):
        yard = workyard.current_executor()
        point = yard.submit(Point, x=2)
        scaled = yard.submit(lambda points: points[0].x * scale, [point])
        variables = yard.options(env={"B": "b"}).command("echo $A $B", after=[scaled])
        return point.result(), scaled.result(), variables.result().stdout

    assert run(yard, parent, 10, env={"A": "a"}) == (Point(2), 20, "a b\n")


def test_a_childs_exception_and_output_reach_the_program_through_its_parent(yard, capsys):
    def child():
        print("from below")
        raise KeyError("deep")

    def parent():
        yard = workyard.current_executor()
        failed = yard.submit(child)
        assert yard.submit(abs, failed).exception().cause == "parent_failed"
        failed.result()

    with pytest.raises(KeyError, match="deep"):
        run(yard, parent)
    assert capsys.readouterr().out == "from below\n"


def test_a_function_that_returns_waits_for_its_children(yard, tmp_path):
    def parent():
        workyard.current_executor().submit((tmp_path / "made").write_text, "yes")

    run(yard, parent)

    assert (tmp_path / "made").read_text() == "yes"


def sleeper(path):
    Path(f"{path}.part").write_text(str(os.getpid()))
    os.rename(f"{path}.part", path)
    time.sleep(600)


def above_sleeper(path, depth):
    yard = workyard.current_executor()
    return (yard.submit(above_sleeper, path, depth - 1) if depth else yard.submit(sleeper, path)).result()


def test_status_counts_waiting_parents_apart_and_cancelling_one_stops_all_below(yard, tmp_path):
    future = submit(yard, above_sleeper, tmp_path / "pid", 1)
    until((tmp_path / "pid").exists)
    status = yard.status()

    future.cancel()

    assert (status.tasks.running, status.tasks.with_children, status.pool.in_use.cores) == (1, 2, 1)
    until(lambda: not is_alive(int((tmp_path / "pid").read_text())))
    assert yard.status().tasks.unfinished == 0


@pytest.mark.parametrize("ending", ["cancels", "raises"])
def test_a_parent_stops_its_child_when_it(yard, tmp_path, ending):
    def parent():
        child = workyard.current_executor().submit(sleeper, tmp_path / "pid")
        while not (child.done() or (tmp_path / "pid").exists()):
            time.sleep(0.01)
        assert ending == "cancels"
        return child.cancel()

    assert submit(yard, parent).exception(100) is None or ending == "raises"
    until(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_retry_reuses_the_children_that_succeeded_and_keeps_equal_calls_apart(yard, tmp_path):
    def parent():
        draws = [workyard.current_executor().submit(os.urandom, 8) for _ in range(2)]
        with open(tmp_path / "draws", "a") as file:
            print(*(draw.result().hex() for draw in draws), file=file)
        assert workyard.current_task().attempt == 2

    run(yard, parent, retries=1)

    first, second = (tmp_path / "draws").read_text().splitlines()
    assert first == second and len(set(first.split())) == 2


GENERATOR = random.Random(0)


def test_no_two_tasks_of_a_tree_repeat_each_others_draws(yard):
    def draws(given, depth):
        if not depth:
            return [given.random(), GENERATOR.random()]
        children = workyard.current_executor().map(draws, [given] * 2, [depth - 1] * 2)
        return [draw for child in children for draw in child]

    drawn = run(yard, draws, random.Random(1), 3)

    assert len(set(drawn)) == 16 and drawn[0] == random.Random(1).random()


def test_a_child_shares_the_device_that_only_its_waiting_parent_could_free(yard):
    def device(depth):
        below = workyard.current_executor().options(resources={"fpga": 1}).map(device, [depth - 1] * depth)
        return [os.environ["WORKYARD_RESOURCE_FPGA"], *(name for names in below for name in names)]

    assert run(yard, device, 2, resources={"fpga": 1}) == ["f7"] * 5


def test_a_child_that_needs_its_parents_licence_fails_and_says_so(yard):
    def parent():
        workyard.current_executor().options(resources={"licence": 1}).submit(int).result()

    with pytest.raises(workyard.TaskFailed, match="licence, which is held by tasks that wait"):
        run(yard, parent, resources={"licence": 1})


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda yard: yard.submit(5), "not a function"),
        (lambda yard: yard.submit(abs, threading.Lock()), "cannot be sent"),
        (lambda yard: yard.submit(abs, yard), "a child gets its own"),
        (lambda yard: yard.options(initializer=int), "its parent's initializer"),
        (lambda yard: yard.command("cat a", inputs=["a"]), "cannot read the input"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(yard, mistake, words):
    with pytest.raises(workyard.BadInput, match=words):
        run(yard, lambda: mistake(workyard.current_executor()))


def test_a_process_that_a_task_forks_gets_no_executor(yard):
    def parent():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(workyard.current_executor)

    with pytest.raises(workyard.WorkyardError, match="has forked"):
        run(yard, parent)


def test_there_is_no_executor_outside_a_task():
    with pytest.raises(workyard.WorkyardError, match="only in a function that is running as a task"):
        workyard.current_executor()


def test_endless_recursion_gets_one_short_error(yard):
    def endless():
        from workyard.nested import calls

        calls.MOST_DEPTH = 35  # The real limit takes a thousand processes.
        try:
            return workyard.current_executor().submit(endless).result()
        finally:
            calls.MOST_DEPTH = 1000

    with pytest.raises(RecursionError, match="nested 35 deep, which is the limit") as raised:
        run(yard, endless)

    assert len(raised.traceback) < 40 and len(raised.value.__notes__) == 2
    assert run(yard, fib, 2) == 1


def test_a_parent_reads_its_childs_reports(yard):
    def child():
        for step in range(3):
            workyard.current_task().report(step)

    assert run(yard, lambda: list(workyard.current_executor().submit(child).reports())) == [0, 1, 2]


def test_a_map_with_a_buffer_reads_no_further_than_it_must(yard):
    def parent():
        return next(workyard.current_executor().map(abs, itertools.count(5), buffersize=2))

    assert run(yard, parent) == 5


def test_a_variable_that_a_parent_has_changed_is_not_silently_lost():
    Path("program.py").write_text(
        textwrap.dedent("""
            import workyard

            SCALE, CONFIG, MODEL = 1, {"rate": 1}, None

            def model():
                global MODEL
                MODEL = MODEL or len
                return MODEL

            def scaled():
                return SCALE

            def parent():
                global SCALE
                yard, SCALE, CONFIG["rate"] = workyard.current_executor(), 5, model()("ab")
                print(yard.submit(lambda: model()("a") * CONFIG["rate"]).exception())
                yard.submit(scaled)

            print(workyard.Executor(local_cores=1).submit(parent).exception())
        """)
    )

    ended = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, timeout=100)

    assert ended.stdout.startswith("None\na task has changed SCALE, but its child scaled would see")
    assert "has changed CONFIG" in ended.stderr and "MODEL" not in ended.stderr
