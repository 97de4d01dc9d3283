"""The process in which a function runs is like the program's, and no call spoils it for another."""

import csv
import ctypes
import decimal
import gzip
import importlib.util
import io
import logging
import os
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import pytest

import workyard
from tests import harness
from tests.harness import until


def test_settings_are_those_of_each_submit(yard, monkeypatch):
    def look():
        third = str(decimal.Decimal(1) / 3)
        inexact = decimal.getcontext().traps[decimal.FloatOperation]
        return sys.argv[1:], sys.getrecursionlimit(), third, inexact, csv.field_size_limit()

    pairs = [(look(), yard.submit(look))]
    depth, size = sys.getrecursionlimit(), csv.field_size_limit()
    with decimal.localcontext() as context:
        changes = [
            lambda: monkeypatch.setattr(sys, "argv", ["program", os.fsdecode(b"\xff")]),
            lambda: sys.argv.append("--more"),
            lambda: sys.setrecursionlimit(5000),
            lambda: setattr(context, "prec", 5),
            lambda: context.traps.__setitem__(decimal.FloatOperation, True),
            lambda: csv.field_size_limit(10),
            lambda: (sys.setrecursionlimit(depth), csv.field_size_limit(size)),
        ]
        for change in changes:
            change()
            pairs.append((look(), yard.submit(look)))
    pairs.append((look(), yard.submit(look)))
    assert [future.result() for _, future in pairs] == [here for here, _ in pairs]


def test_the_umask_is_that_of_each_submit(yard):
    def mode_of_new(name):
        return os.fstat(os.open(name, os.O_CREAT, 0o777)).st_mode & 0o777

    before = os.umask(0o022)
    try:
        for mask in (0o022, 0o022, 0o077, 0o007):
            os.umask(mask)
            assert yard.submit(mode_of_new, os.path.abspath(f"file{mask}")).result() == 0o777 - mask
            assert yard.command("umask").result().stdout == f"{mask:04o}\n"
            assert os.umask(mask) == mask
    finally:
        os.umask(before)


def test_warning_filters_match_classes_that_travel(yard):
    class Rough(UserWarning):
        pass

    def warn(kind):
        warnings.warn("rough fit", kind, stacklevel=1)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        quiet = yard.submit(warn, Rough)
        warnings.filterwarnings("error", "ROUGH", Rough)
        loud, other = yard.submit(warn, Rough), yard.submit(warn, UserWarning)
    assert (quiet.exception(), type(loud.exception()), other.exception()) == (None, Rough, None)


def test_the_settings_of_libraries_arrive_even_where_a_call_imports_them(program):
    for name in ("pandas", "sklearn", "torch"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    program("""
        import importlib, workyard
        use = importlib.import_module
        def look():
            numpy, pandas, sklearn, torch = map(use, ("numpy", "pandas", "sklearn", "torch"))
            product = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
            return [
                numpy.geterr(), str(numpy.array([1 / 3])), pandas.Series([1 / 3]).to_string(),
                sklearn.get_config(), product.dtype, product.requires_grad, product.is_inference(),
                product.device, torch.are_deterministic_algorithms_enabled(),
            ]
        def check():
            assert yard.submit(look).result() == look()
        with workyard.Executor(local_cores=1) as yard:
            use("numpy").seterr(divide="raise")
            use("torch").set_default_dtype(use("torch").float64)
            use("pandas").options.display.float_format = lambda number: f"{number:.1f}!"
            check()
            use("torch").set_default_dtype(use("torch").float32)
            use("pandas").reset_option("display.float_format")
            use("torch").use_deterministic_algorithms(True)
            for make in [
                lambda: use("numpy").errstate(all="ignore"), lambda: use("numpy").printoptions(precision=2),
                lambda: use("pandas").option_context("display.precision", 2),
                lambda: use("sklearn").config_context(transform_output="pandas"),
                use("torch").no_grad, use("torch").inference_mode, lambda: use("torch").autocast("cpu"),
                lambda: use("torch").device("meta"),
            ]:
                with make():
                    check()
                check()
    """)


def test_records_reach_the_handlers_once_and_arguments_reach_imports(program):
    Path("noisy.py").write_text(
        "import logging, sys\n"
        "logging.basicConfig(filename='run.log', filemode='w', format='%(name)s %(message)s')\n"
        "log = logging.getLogger('noisy')\n"
        "log.addHandler(logging.StreamHandler(sys.stdout))\n"
        "SCALE = int(sys.argv[1])\n"
        "def work(n):\n"
        "    log.info('scaled %d', n * SCALE)\n"
    )
    ended = program(
        """
        import logging, os, noisy, workyard
        def fail():
            try:
                1 / 0
            except ZeroDivisionError:
                logging.getLogger("other").exception("caught")
            os.abort()
        with workyard.Executor(local_cores=1) as yard:
            logging.warning("before")
            yard.submit(noisy.work, 1).result()
            noisy.log.setLevel("INFO")
            yard.submit(noisy.work, 2).result()
            failed = yard.submit(fail).exception()
            assert failed.stderr.startswith("ERROR:other:caught") and "log record" not in str(failed)
        """,
        5,
    )
    lines = Path("run.log").read_text().splitlines()
    assert lines[:3] == ["root before", "noisy scaled 10", "other caught"] and "ZeroDivision" in lines[-1]
    assert ended.stdout == "scaled 10\n"


def test_a_record_keeps_its_extra_fields(yard, caplog):
    yard.submit(lambda: logging.getLogger("fit").warning("%d left", 3, extra={"fold": 2})).result()
    assert [(r.name, r.getMessage(), r.fold) for r in caplog.records] == [("fit", "3 left", 2)]


def test_settings_that_change_answers_and_arguments_that_are_read_count_on_resume(program):
    source = """
        import decimal, logging, sys, workyard
        def third():
            print("ran", end=" ")
            return len(str(decimal.Decimal(1) / 3))
        decimal.getcontext().prec = int(sys.argv[1])
        if sys.argv[2:]:
            sys.setrecursionlimit(5000)
            logging.basicConfig(level="DEBUG")
        with workyard.Executor(name="run", resume=True, local_cores=1) as yard:
            print(yard.submit(third).result())
            print(yard.submit(lambda: len(sys.argv)).result())
    """
    runs = [program(source, *words).stdout for words in ([28], [28, "--verbose"], [5])]
    assert runs == ["ran 30\n2\n", "30\n3\n", "ran 7\n2\n"]


def test_standard_streams_are_restored(capsys):
    def rewrap(detach):
        sys.stdout = io.TextIOWrapper(sys.stdout.detach() if detach else sys.stdout.buffer)
        print("kept")

    def reopen():
        sys.stdout = os.fdopen(sys.stdout.fileno(), "w")
        print("kept")

    def greet():
        print("hello")
        subprocess.run(["echo", "child"], check=True)
        return sys.stdin.read()

    spoilers = [
        lambda: rewrap(False),
        lambda: rewrap(True),
        reopen,
        lambda: [stream.close() for stream in (sys.stdin, sys.stdout, sys.stderr)],
        lambda: setattr(sys, "stdout", None),
        lambda: os.close(1),
        lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 1),
    ]
    with workyard.Executor(local_cores=1) as yard:
        for spoil in spoilers:
            yard.submit(spoil).result()
            assert yard.submit(greet).result() == ""
    assert capsys.readouterr() == ("kept\nhello\nchild\n" * 3 + "hello\nchild\n" * 4, "")


def test_a_subprocess_cannot_leave_the_streams_non_blocking_for_later_calls():
    unblock = [sys.executable, "-c", "import os; os.set_blocking(1, False); os.set_blocking(2, False)"]
    with workyard.Executor(local_cores=1) as yard:
        first = yard.submit(lambda: subprocess.check_call(unblock) or os.getpid()).result(60)
        later = yard.submit(lambda: (os.getpid(), os.get_blocking(1), os.get_blocking(2))).result(60)
    assert later == (first, True, True)


def test_reopening_a_standard_stream_erases_nothing(capsys, caplog):
    def talk():
        print("first")
        logging.warning("logged")
        subprocess.run("echo a; echo b > /dev/stdout; echo c > /dev/stderr", shell=True, check=True)
        Path("/dev/stdout").write_text("last\n")

    def print_much_holding_the_gil():
        ctypes.PyDLL(None).write(1, b"x" * 3_000_000, 3_000_000)
        for number in range(30_000):
            print(number)

    with workyard.Executor(local_cores=1) as yard:
        yard.submit(talk).result(60)
        yard.submit(print_much_holding_the_gil).result(60)
    out, err = capsys.readouterr()
    assert (out[:15], err, caplog.messages) == ("first\na\nb\nlast\n", "c\n", ["logged"])
    is_whole = out[15:] == "x" * 3_000_000 + "".join(f"{number}\n" for number in range(30_000))
    assert is_whole


def make_writer():
    def write():
        import atexit
        import ctypes

        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b"row", ctypes.c_void_p(libc.fopen(b"c.txt", b"w")))
        kept = vars(os)["kept"] = [open("plain.txt", "w"), gzip.open("packed.gz", "wt")]  # noqa: SIM115
        for file in kept:
            file.write("row")
        atexit.register(kept[0].write, " end")
        atexit.register(lambda: 1 / 0)
        kept.append(zipfile.ZipFile("archive.zip", "w"))
        kept[-1].writestr("name", "row")

    return write


def written():
    packed, archived = gzip.decompress(Path("packed.gz").read_bytes()), zipfile.Path("archive.zip", "name")
    return [Path("plain.txt").read_text(), Path("c.txt").read_text(), packed.decode(), archived.read_text()]


def test_files_are_whole_when_shutdown_returns_though_the_worker_lives_on(processes, capsys):
    worker = processes.workyard("worker", "run", "--cores", 1)
    with workyard.Executor(name="run") as yard:
        yard.submit(make_writer())
    assert written() == ["row end", "row", "row", "row"] and worker.poll() is None
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_client_of_a_shared_manager_ends_only_its_own_processes(processes):
    processes.workyard("serve", "run")
    processes.workyard("worker", "run", "--cores", 1)
    until(lambda: harness.workyard("status", "run").returncode == 0)
    with workyard.Executor.connect("run") as staying:
        pid = staying.submit(os.getpid).result()
        with workyard.Executor.connect("run") as leaving:
            leaving.submit(make_writer())
        assert written() == ["row end", "row", "row", "row"]
        assert staying.submit(os.getpid).result() == pid


def test_files_are_whole_when_a_worker_leaves(processes):
    worker = processes.workyard("worker", "run", "--cores", 1)
    with workyard.Executor(name="run") as yard:
        yard.submit(make_writer()).result()
        worker.terminate()
        worker.wait()
        assert written() == ["row end", "row", "row", "row"]


def test_large_arguments_hold_no_descriptors(yard):
    numpy = pytest.importorskip("numpy")

    def count(parts):
        parts[0][0] += 1
        return len(os.listdir("/proc/self/fd")) < 50, sum(int(part[0]) for part in parts)

    parts = [numpy.full(20_000, n) for n in range(100)]
    assert [yard.submit(count, parts).result() for _ in range(2)] == [(True, 4951)] * 2


def test_a_process_starts_with_the_tasks_variables_and_cores(yard):
    pytest.importorskip("joblib")
    Path("libs").mkdir()
    Path("libs/extra.py").write_text("ANSWER = 42")
    seed = {"PYTHONHASHSEED": "7"}
    hashed = int(subprocess.check_output([sys.executable, "-c", "print(hash('a'))"], env=os.environ | seed))

    def look():
        import extra
        import joblib

        return hash("a"), extra.ANSWER, joblib.effective_n_jobs(-1)

    assert yard.options(env=seed | {"PYTHONPATH": "libs"}).submit(look).result() == (hashed, 42, 1)


def test_a_library_that_the_program_puts_first_is_the_one_that_a_call_gets(program):
    (site := Path("mine/site-packages")).mkdir(parents=True)
    (site / "pytest.py").write_text("__version__ = 'mine'")
    text = """
        import sys, workyard

        def version():
            import pytest
            return pytest.__version__ == "mine"

        with workyard.Executor(local_cores=1) as yard:
            before = yard.submit(version).result()
            sys.path.insert(0, "mine/site-packages")
            print(before, yard.submit(version).result())
        """
    assert program(text).stdout == "False True\n"
