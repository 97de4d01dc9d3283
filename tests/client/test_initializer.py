"""Set-up once for each process."""

import os
from pathlib import Path

import pytest

import workyard
from tests.harness import until


def test_what_it_sets_outlasts_the_programs_changes(program):
    Path("lab.py").write_text(
        "DEVICE = None\nTABLE = {}\nOFFSET = 0\ndef use(name):\n global DEVICE; DEVICE = name"
    )
    source = """
        import os, threading
        import lab, workyard

        MODE, STATE, LOCK, SCALE = "slow", {}, threading.Lock(), 1

        class Model:
            calls = None
            def predict(self, x):
                return x * SCALE + lab.OFFSET

        def load(name):
            global MODEL, MODE, LOCK
            print("loading")
            MODEL, MODE, LOCK, Model.calls = Model(), "slow", threading.Lock(), []
            STATE["name"] = lab.TABLE["name"] = name
            lab.use("cuda")

        def predict(x):
            with LOCK:
                Model.calls.append(x)
            assert isinstance(MODEL, Model)
            return MODEL.predict(x), MODE, STATE, lab.TABLE, lab.DEVICE, len(Model.calls)

        with workyard.Executor(local_cores=1, initializer=load, initargs=("a",)) as yard:
            print(yard.submit(predict, 2).result())
            MODEL, MODE, STATE["name"], lab.DEVICE, Model.calls = None, "fast", "mine", "cpu", 0
            lab.TABLE["name"], SCALE, lab.OFFSET = "mine", 10, 5
            print(yard.options(priority=1).submit(predict, 2).result())
            print(*yard.map(lambda x: MODEL.predict(x), range(3)))
            print(yard.options(initializer=None).submit(lambda: (MODEL, MODE)).result())
    """
    assert program(source).stdout.splitlines() == [
        "loading",
        "(2, 'slow', {'name': 'a'}, {'name': 'a'}, 'cuda', 1)",
        "(25, 'slow', {'name': 'a'}, {'name': 'a'}, 'cuda', 2)",
        "5 15 25",
        "(None, 'fast')",
    ]


def test_the_usual_ways_to_write_one(program):
    source = """
        import os, signal, sqlite3, sys, workyard

        class Service:
            model = None
            def load(self):
                self.model = 7

        def connect():
            global DB
            DB = sqlite3.connect(":memory:")

        def settle():
            os.chdir("/usr")
            sys.stdout = open(os.devnull, "w")
            os.dup2(sys.stdout.fileno(), 2)
            signal.signal(signal.SIGTERM, print)

        def look():
            print("noise"), os.write(2, b"noise")
            return os.getcwd() == "/usr", signal.getsignal(signal.SIGTERM) is print

        def twice(initializer, function, **options):
            view = yard.options(initializer=initializer, **options)
            print(view.submit(function).result(), view.submit(function).result())

        service = Service()
        connect()
        with workyard.Executor(local_cores=1) as yard:
            twice(service.load, lambda: service.model)
            twice(lambda: connect(), lambda: DB.execute("select 1").fetchone())
            twice(lambda: globals().update(SIZE=3), lambda: SIZE)
            twice(settle, look)
            twice(settle, look, inputs={"in": b""})
    """
    done = program(source)
    assert done.stdout.splitlines() == [
        "7 7",
        "(1,) (1,)",
        "3 3",
        "(True, True) (True, True)",
        "(False, True) (False, True)",
    ]
    assert not done.stderr


def test_its_settings_outlast_the_programs_changes(program):
    source = """
        import decimal, logging, os, sys, warnings, workyard

        def load():
            import csv
            csv.field_size_limit(7)
            decimal.getcontext().prec = 5
            logging.basicConfig(filename="own.log", level=logging.INFO, force=True)
            warnings.simplefilter("error")
            sys.setrecursionlimit(5000)
            os.umask(0o027)

        def look():
            logging.info("heard")
            context, limit = decimal.getcontext(), sys.modules["csv"].field_size_limit()
            own = limit, context.prec, warnings.filters[0][0], sys.getrecursionlimit(), os.umask(0o027)
            return *own, context.rounding, len(open("own.log").readlines())

        with workyard.Executor(local_cores=1, initializer=load) as yard:
            print(*yard.submit(look).result())
            decimal.setcontext(decimal.Context(9, decimal.ROUND_UP))
            print(*yard.submit(look).result())
    """
    lines = program(source).stdout.splitlines()
    assert lines == ["7 5 error 5000 23 ROUND_HALF_EVEN 1", "7 5 error 5000 23 ROUND_UP 2"]


def remember(value):
    global REMEMBERED
    REMEMBERED = value


def recall():
    return REMEMBERED[:3], os.getpid()


def test_each_initializer_has_processes_of_its_own(yard):
    def call(value):
        return yard.options(initializer=remember, initargs=(value,)).submit(recall).result()

    large = [1] * 100_000
    first, other = call(large), call("abc")
    assert (first[0], other[0]) == ([1, 1, 1], "abc")
    assert call(large) == call(large.copy()) == first and first[1] != other[1]
    large[0] = 2
    assert call(large)[0] == [2, 1, 1]


def test_one_that_raises_fails_its_tasks_and_no_others(yard):
    def load(path):
        Path(path).read_text()

    view = yard.options(initializer=load, initargs=["weights"])
    with pytest.raises(workyard.TaskFailed, match=r"(?s)initializer failed.*in load.*FileNotFoundError"):
        view.submit(abs, -1).result()
    assert yard.submit(abs, -1).result() == 1 and view.command("true").result().exit_code == 0
    Path("weights").touch()
    assert view.submit(abs, -1).result() == 1


def test_tasks_move_on_from_a_worker_where_it_raises(processes):
    def load():
        assert "WORKYARD_JOB" not in os.environ

    with workyard.Executor("two", initializer=load) as yard:
        processes.workyard("worker", "two", "--cores", 1, env={**os.environ, "WORKYARD_JOB": "bad"})
        processes.workyard("worker", "two", "--cores", 1)
        until(lambda: yard.status().pool.connected == 2)
        assert list(yard.map(abs, range(-6, 0))) == [6, 5, 4, 3, 2, 1]
        assert "the initializer failed" in yard.status().failures[0].summary
        with pytest.raises(workyard.TaskFailed, match=r"(?s)initializer failed.*ZeroDivisionError"):
            yard.options(initializer=divmod, initargs=(1, 0)).submit(abs, 1).result()


def test_bad_ones_are_refused(yard):
    with pytest.raises(workyard.BadInput, match="initializer must be a function"):
        workyard.Executor(initializer="load")
    with pytest.raises(workyard.BadInput, match="initargs must be a tuple"):
        yard.options(initializer=print, initargs="model.pt")
    with pytest.raises(workyard.BadInput, match=r"^the initializer print cannot be sent.*generator"):
        yard.options(initializer=print, initargs=((x for x in "a"),)).submit(abs, 1)


def test_it_counts_on_resume(program):
    source = """
        import sys, workyard

        def load(factor):
            global FACTOR
            FACTOR = factor

        def scale(x):
            print("ran")
            return x * FACTOR

        how = dict(resume=True, local_cores=1, initializer=load, initargs=(int(input()),))
        with workyard.Executor("scaled", **how) as yard:
            print(yard.submit(scale, 10).result())
    """
    printed = [program(source, input=factor).stdout.split() for factor in "223"]
    assert printed == [["ran", "20"], ["20"], ["ran", "30"]]
