import os
import pickle
import time
from pathlib import Path

from tests.harness import is_alive, until
from tests.worker.rig import pid_in
from workyard.model.resources import Allocation
from workyard.model.result import Outcome
from workyard.wire import messages as m


def value(result):
    assert result.outcome is Outcome.SUCCESS, result.detail.message
    return pickle.loads(result.value)


def bodies(*arguments):
    return [pickle.dumps((argument,)) for argument in arguments]


def make_job():
    def job(what):
        if what == "crash":
            os.abort()
        if what == "wait":
            Path("pid").write_text(str(os.getpid()))
            while not os.path.exists("go"):
                time.sleep(0.01)
        with open("ran", "a") as log:
            log.write(f"{what}\n")
        return what

    return job


def warmed(rig):
    """A spec that the worker knows to be quick, so that it hands over many tasks at once."""
    spec = rig.spec(make_job())
    rig.result(rig.run(spec, bodies(*[0] * 200))[-1])
    until(lambda: len(rig.results) == 200)
    Path("ran").unlink()
    return spec


def test_a_process_stays_warm_and_each_call_starts_in_the_right_place(rig):
    first = value(rig.call(lambda: (os.getpid(), os.getcwd(), os.chdir("/"))))
    assert value(rig.call(lambda: (os.getpid(), os.getcwd(), None))) == first
    assert first[1] == os.getcwd()
    threads = lambda: (os.environ["OMP_NUM_THREADS"], os.environ.get("X"))  # noqa: E731
    assert value(rig.call(threads, allocation=Allocation(2), env={b"X": b"y"})) == ("2", "y")
    assert value(rig.call(threads)) == ("1", None)


def test_prints_exceptions_and_bad_results_belong_to_their_own_call(rig):
    def talk(word):
        print(word, end="")
        os.write(2, b"raw")
        return 1 / len(word)

    good, bad = (rig.result(task) for task in rig.run(rig.spec(talk), bodies("hi", "")))
    assert (value(good), good.detail.stdout, good.detail.stderr) == (0.5, b"hi", b"raw")
    assert isinstance(pickle.loads(bad.value), ZeroDivisionError) and bad.detail.stdout == b""
    assert "could not be pickled" in rig.call(lambda: (x for x in ())).detail.summary
    assert rig.call(lambda: exit(4)).outcome is Outcome.EXCEPTION
    assert value(rig.call(lambda: bool(os.fork()))) is True
    rig.acks = False
    assert rig.read(rig.call(lambda: print("x" * 99_999)).detail.stdout) == b"x" * 99_999 + b"\n"


def test_a_crash_in_a_batch_costs_only_its_own_task(rig):
    spec = warmed(rig)
    inputs = [*range(100), "crash", *range(100, 400)]
    results = [rig.result(task) for task in rig.again(spec, bodies(*inputs))]
    crashed = results.pop(100)
    assert crashed.outcome is Outcome.CRASHED and "Aborted" in crashed.detail.message
    assert [value(result) for result in results] == list(range(400))
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(400))


def test_a_slow_task_in_a_batch_holds_up_no_other(rig):
    spec = warmed(rig)
    tasks = rig.again(spec, bodies(*range(10), "wait", *range(10, 400)))
    slow = tasks.pop(10)
    assert [value(rig.result(task)) for task in tasks] == list(range(400))
    until(lambda: slow in rig.running)
    Path("go").touch()
    assert value(rig.result(slow)) == "wait"
    assert len(Path("ran").read_text().split()) == 401


def test_recall_returns_exactly_what_has_not_started(bare_rig):
    rig = bare_rig
    rig.start_worker("--cores", 1)
    tasks = rig.again(warmed(rig), bodies(1, 2, "wait", 3, 4, 5))
    pid_in("pid")
    rig.send(m.Recall(tasks[:-1]))
    assert [rig.result(task).outcome for task in tasks[3:5]] == [Outcome.RETURNED] * 2
    Path("go").touch()
    assert value(rig.result(tasks[-1])) == 5
    assert Path("ran").read_text().split() == ["1", "2", "wait", "5"]


def test_kill_replaces_the_process_and_sends_nothing(bare_rig):
    rig = bare_rig
    rig.start_worker("--cores", 1)
    tasks = rig.again(warmed(rig), bodies(1, "wait", 2, 3))
    pid = pid_in("pid")
    rig.send(m.Kill(tasks[1:3]))
    assert value(rig.result(tasks[3])) == 3
    assert not is_alive(pid)
    assert [task in rig.results for task in tasks] == [True, False, False, True]


def test_results_that_overflow_the_progress_fd_all_arrive(rig):
    spec = rig.spec(lambda size: bytes(size))
    rig.result(rig.run(spec, bodies(*[1] * 50))[-1])
    assert {len(value(rig.result(task))) for task in rig.again(spec, bodies(*[8000] * 2000))} == {8000}


def test_limits_apply_to_a_call_and_not_to_the_process(rig):
    eat = lambda mb: len(b"x" * (mb << 20))  # noqa: E731
    assert rig.call(lambda: sum(range(10**12)), timeout_s=0.3).outcome is Outcome.TIMEOUT
    assert rig.call(eat, 200).detail.usage.memory_mb > 200
    assert rig.call(eat, 40).detail.usage.memory_mb < 150
    limited = Allocation(memory_limit_mb=120)
    assert rig.call(eat, 200, allocation=limited).outcome is Outcome.MEMORY

    def leak():
        vars(os).setdefault("kept", []).append(b"x" * (40 << 20))

    assert {rig.call(leak, allocation=limited).outcome for _ in range(5)} == {Outcome.SUCCESS}
