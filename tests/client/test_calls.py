import asyncio
import concurrent.futures as standard
import dataclasses
import functools
import gc
import operator
import os
import threading
import time
import traceback
from pathlib import Path

import numpy
import pytest

import workyard
from tests.harness import until


def wait_for_file(path):
    while not os.path.exists(path):
        time.sleep(0.01)
    return path


def test_functions_lambdas_and_closures_run_in_another_process(yard):
    offset = 5
    assert yard.submit(os.getpid).result() != os.getpid()
    assert yard.submit(lambda x, *, y: x + y + offset, 1, y=2).result() == 8
    assert yard.submit(functools.partial(divmod, 7), 2).result() == (3, 1)
    assert yard.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}


def test_exception_comes_with_its_remote_traceback_and_cause(yard):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first}-{second}")

    def deep_inside():
        try:
            {}["key"]
        except KeyError as error:
            raise Odd(1, 2) from error

    with pytest.raises(Odd, match="1-2") as raised:
        yard.submit(deep_inside).result()
    assert "in deep_inside\n    raise Odd(1, 2) from error" in "".join(
        traceback.format_exception(raised.value)
    )
    assert isinstance(raised.value.__cause__, KeyError)


def test_what_cannot_be_pickled_gives_a_message_and_harms_no_other_task(yard):
    lock = threading.Lock()

    def raises_a_lock():
        raise ValueError("original words", threading.Lock())

    with pytest.raises(workyard.BadInput, match=r"an argument of len .* '_thread.lock'"):
        yard.submit(len, [lock])
    numbers = (n for n in range(3))
    with pytest.raises(workyard.BadInput, match=r"the function .*lambda.* 'generator'"):
        yard.submit(lambda: numbers)
    with pytest.raises(workyard.BadInput, match="not a function"):
        yard.submit(3)
    with pytest.raises(workyard.TaskFailed, match=r"result could not be pickled(.|\n)*_thread.lock"):
        yard.submit(lambda: threading.Lock()).result()
    with pytest.raises(ValueError, match=r"original words.*_thread.lock"):
        yard.submit(raises_a_lock).result()
    assert yard.submit(abs, -1).result() == 1


def test_what_a_function_prints_reaches_the_user(yard, capsys):
    yard.submit(lambda: (print("out é"), os.write(2, b"err\n"))).result()
    assert capsys.readouterr() == ("out é\n", "err\n")


def test_futures_as_arguments_are_replaced_by_their_results(yard, tmp_path):
    done = yard.submit(numpy.arange, 100_000)
    done.result()
    waiting = yard.submit(wait_for_file, str(tmp_path / "go"))
    said = yard.command("echo hello")
    child = yard.submit(lambda a, b, c: (a[-1], b["deep"][0], c.stdout), done, {"deep": [waiting]}, c=said)
    Path("go").touch()
    assert child.result() == (99_999, str(tmp_path / "go"), "hello\n")


def test_long_chain_races_its_own_results(yard):
    future = yard.submit(int)
    for _ in range(2000):
        future = yard.submit(operator.add, future, 1)
    assert future.result() == 2000


@pytest.mark.parametrize("seen", [False, True])
def test_failed_parent_fails_its_dependants_by_name(yard, seen):
    parent = yard.options(category="prepare").submit(lambda: time.sleep(0.05) or 1 / 0)
    if seen:
        parent.exception()
    grandchild = yard.options(after=yard.submit(abs, parent)).submit(int)
    wording = f"needs task {parent.handle.id}.*division by zero"
    with pytest.raises(workyard.TaskFailed, match=wording) as raised:
        grandchild.result()
    assert raised.value.cause == "parent_failed"


def test_future_of_another_executor_is_refused(yard):
    with pytest.raises(workyard.BadInput, match="not a future of this executor"):
        yard.submit(abs, standard.Future())


def test_large_argument_is_stored_once_and_again_when_mutated(yard):
    array, spool = numpy.zeros(500_000), yard._table.session.store.spool_of(0)
    futures = [yard.submit(lambda a, i: a.sum() + i, array, i) for i in range(20)]
    assert sum(os.path.getsize(entry) == array.nbytes for entry in os.scandir(spool)) == 1
    array[0] = 100
    assert yard.submit(numpy.sum, array).result() == 100
    assert [future.result() for future in futures] == list(range(20))


def test_large_bytes_are_told_apart(yard):
    values = [bytes([number]) * 300_000 for number in (1, 2, 3)]
    futures = [yard.submit(lambda a, b: (type(a), a[-1], b[0]), a, b=b) for a in values for b in values]
    assert [future.result() for future in futures] == [(bytes, a, b) for a in (1, 2, 3) for b in (1, 2, 3)]


def test_task_that_changes_its_argument_changes_no_other_tasks(yard):
    def bump(array):
        array += 1
        return array

    array = numpy.zeros(100_000)
    assert [yard.submit(bump, array).result()[0] for _ in range(3)] == [1, 1, 1]


def test_arguments_keep_their_identity_when_one_is_large(yard):
    nodes = [[number] for number in range(50_000)]
    assert yard.submit(lambda node, every: every[7] is node, nodes[7], nodes).result()
    members = {"a", "b"}
    assert yard.submit(lambda a, b: a is b and a, members, members).result() == members


def test_result_files_go_with_their_futures(yard):
    future = yard.submit(os.urandom, 1 << 20)
    assert len(future.result()) == 1 << 20
    paths = [yard._table.session.store.path(part) for part in future.handle.result.detail.parts]
    assert any(map(os.path.exists, paths))
    del future
    until(lambda: gc.collect() is None or not any(map(os.path.exists, paths)))


def test_class_that_comes_home_keeps_its_identity_and_methods(yard):
    @dataclasses.dataclass
    class Point:
        x: int

        def double(self):
            return Point(2 * self.x)

    method = Point.double
    assert yard.submit(Point.double, Point(2)).result() == Point(4)
    assert Point.double is method


def test_wait_and_as_completed_mix_with_standard_futures(yard):
    slow = yard.submit(wait_for_file, "go")
    with standard.ThreadPoolExecutor() as threads:
        quick = [yard.submit(abs, -n) for n in range(2000)] + [threads.submit(abs, -2000)]
        assert sorted(future.result() for future in standard.as_completed(quick)) == list(range(2001))
    bad = yard.submit(lambda: time.sleep(0.05) or 1 / 0)
    assert standard.wait([slow, bad], return_when=standard.FIRST_EXCEPTION) == ({bad}, {slow})
    with pytest.raises(standard.TimeoutError):
        slow.result(0.01)
    Path("go").touch()
    assert standard.wait([slow, bad]).done == {slow, bad}


def test_asyncio(yard):
    async def main():
        loop = asyncio.get_running_loop()
        wrapped = asyncio.wrap_future(yard.submit(abs, -1))
        return await asyncio.gather(wrapped, loop.run_in_executor(yard.options(cores=1), abs, -2))

    assert asyncio.run(main()) == [1, 2]


def test_cancel_stops_a_running_task_and_fails_its_dependants(yard):
    future, called = yard.options(cores=2).submit(time.sleep, 1000), []
    future.add_done_callback(called.append)
    child = yard.submit(abs, future)
    until(future.running)
    assert future.cancel() and future.cancelled() and called == [future]
    assert standard.wait([future], timeout=0).done == {future}
    with pytest.raises(standard.CancelledError):
        future.result()
    assert isinstance(child.exception(), workyard.TaskFailed)
    finished = yard.submit(abs, -1)
    assert finished.result() == 1 and not finished.cancel()


def test_callbacks_may_block_on_tasks_and_on_each_other(yard):
    second_ran, got = threading.Event(), []

    def first(_):
        later = yard.submit(time.sleep, 0.05)
        later.add_done_callback(lambda _: second_ran.set())
        later.result()
        got.append(second_ran.wait(60))

    yard.submit(wait_for_file, "go").add_done_callback(first)
    Path("go").touch()
    assert until(lambda: got) == [True]


def test_many_threads_submit_at_once(yard):
    def work(base):
        return [future.result() for future in [yard.submit(abs, -base - n) for n in range(500)]]

    with standard.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(8))) == [list(range(n, n + 500)) for n in range(8)]


def test_command_with_files(yard):
    Path("a b.txt").write_text("2\n1\n")
    job = yard.command(
        "sort in more > out; echo $WORD; echo warn >&2",
        inputs={"in": "a b.txt", "more": b"0\n"},
        outputs={"out": "sorted/a.txt"},
        env={"WORD": 7},
    )
    assert (job.result().exit_code, job.result().stdout, job.result().stderr) == (0, "7\n", "warn\n")
    assert Path("sorted/a.txt").read_text() == "0\n1\n2\n"


def test_words_of_a_command_stay_text(yard):
    assert yard.command(["printf", "%s|", "$(id) 'x'", 3]).result().stdout == "$(id) 'x'|3|"


def test_failed_command_raises_with_its_output(yard):
    with pytest.raises(workyard.TaskFailed, match=r"(?s)\(echo\) failed.*exit code 3.*why") as raised:
        yard.command("echo out; echo why >&2; exit 3").result()
    assert (raised.value.exit_code, raised.value.stdout, raised.value.stderr) == (3, "out\n", "why\n")
    assert yard.command("exit 3", ok_exit=[0, 3]).result().exit_code == 3
    assert yard.command("sleep 100", timeout="0.2s").exception().cause == "timeout"
    assert "absent" in str(yard.command("cat absent", inputs=["absent"]).exception())


def test_task_over_the_size_limit_fails_alone(yard, monkeypatch):
    monkeypatch.setattr("workyard.client.session.sender._TASK_BYTES", 5 << 20)
    before, huge, after = (yard.command("true" + " " * size) for size in (0, 6 << 20, 0))
    assert "the limit is 5,242,880" in str(huge.exception())
    assert before.result() and after.result()


def test_temporary_result_stays_on_its_worker_until_it_is_asked_for(yard):
    keep = yard.options(temporary=True)
    total = keep.submit(operator.add, keep.submit(numpy.ones, 100_000), keep.submit(numpy.ones, 100_000))
    assert yard.submit(numpy.sum, total).result() == 200_000
    assert total.handle.result.detail.kept_on
    assert total.result()[-1] == 2


def test_retries(yard):
    assert yard.command("echo x >> n; test $(wc -l < n) = 3", retries=2, retry_delay=0.01).result()


def test_task_runs_in_the_directory_of_its_submission(yard, tmp_path, monkeypatch):
    (tmp_path / "inner").mkdir()
    first = yard.submit(os.getcwd)
    monkeypatch.chdir("inner")
    assert (first.result(), yard.submit(os.getcwd).result()) == (str(tmp_path), str(tmp_path / "inner"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cores": 0}, "cores must be a number from 0.02"),
        ({"gpus": 1.5}, "lies on one device"),
        ({"gpus": float("nan")}, "gpus must be"),
        ({"memory": "lots"}, "is not a size"),
        ({"timeout": 0}, "more than zero"),
        ({"priority": "high"}, "must be a number"),
        ({"env": {"A=B": "c"}}, "cannot name an environment variable"),
        ({"inputs": {"../up": "a"}}, "stay in the task's directory"),
        ({"inputs": ["/a/x", "/b/x"]}, "both named 'x'"),
        ({"outputs": {"a": "same", "b": "./same"}}, "same destination"),
        ({"retries": 1, "retry_on_loss": False}, "never started twice"),
    ],
)
def test_bad_option(yard, options, message):
    with pytest.raises(workyard.BadInput, match=message):
        yard.options(**options)


def test_misspelt_option_gets_a_suggestion(yard):
    with pytest.raises(TypeError, match="try memory"):
        yard.options(memroy=1)


def test_a_function_that_is_killed_reports_its_own_cpu_time(yard):
    def work(cpu_s, size_mb=0):
        until = time.process_time() + cpu_s
        while time.process_time() < until:
            pass
        held = b"x" * (size_mb << 20)
        time.sleep(600 if held else 0)

    limited = yard.options(memory=150, cores=2)
    limited.submit(work, 1).result(60)
    error = limited.submit(work, 0.3, 200).exception(60)
    assert error.cause == "memory"
    assert 0.25 < error.cpu_s < 1.2
