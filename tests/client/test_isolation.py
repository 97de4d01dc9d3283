"""A call sees the program's values as they were when it was submitted, whatever ran before it."""

import ctypes
import functools
import http.server
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy
import pytest

import workyard
from tests.harness import need


def test_a_class_is_as_it_was_at_each_submit(program):
    program("""
        import workyard
        class C:
            k = 1
            def m(self): return G
        def read(_=None): return C.k, C().m(), hasattr(C, "late")
        with workyard.Executor(local_cores=1) as yard:
            G = 1
            old = yard.submit(lambda: C())
            old.result()
            for G in (1, 2, 1, 2, 1):
                C.k = G
                assert yard.submit(read).result() == (G, G, False)
            C.k = G = 3
            assert yard.submit(read, old).result() == (3, 3, False)
            C.late = True
            assert yard.submit(read).result() == (3, 3, True)
            del C.late
            assert yard.submit(read).result() == (3, 3, False)
    """)


def test_a_random_function_imported_by_name_gives_each_process_its_own_numbers(program):
    Path("lab.py").write_text("from random import gauss\ndef draw(): return gauss(0, 1)")
    program("""
        import lab, workyard
        from numpy.random import rand
        from random import random, uniform
        def draw(): return random(), uniform(0, 1), rand(), lab.draw()
        with workyard.Executor(local_cores=1) as yard:
            drawn = [yard.options(env={"PROCESS": name}).submit(draw).result() for name in "ab"]
        assert len({*drawn[0], *drawn[1]}) == 8
    """)


@pytest.mark.parametrize("seed", ["", "2**100"])
def test_a_generator_gives_each_task_new_numbers(program, seed):
    ended = program(f"""
        import numpy, random, workyard
        rng = numpy.random.default_rng({seed})
        plain = random.Random({seed})
        with workyard.Executor(local_cores=1) as yard:
            drawn = [yard.submit(lambda: (rng.random(), plain.random(), n)[:2]) for n in range(3)]
            drawn += [yard.submit(lambda a, b: (a.random(), b.random()), rng, plain) for _ in range(3)]
        print(len({{number for future in drawn for number in future.result()}}))
    """)
    assert int(ended.stdout) == 12


def test_a_write_to_a_mapped_file_reaches_the_file(yard):
    def fill(part):
        part[:] = 7
        part.flush()
        return part

    table = numpy.memmap("table", "int16", "w+", offset=10, shape=(4, 3))
    returned = yard.submit(fill, table[::-2, 1:]).result(60)
    assert table.tolist() == [[0, 0, 0], [0, 7, 7]] * 2
    table[:] = 0
    assert returned.tolist() == [[7, 7]] * 2
    with tempfile.TemporaryFile() as nameless, pytest.raises(ValueError, match="read-only"):
        yard.submit(fill, numpy.memmap(nameless, mode="w+", shape=3)).result(60)


def test_an_input_that_is_written_again_for_each_task_is_refused(yard):
    def submit(text):
        Path("settings").write_text(text)
        return yard.command("cat settings", inputs=["settings"], cores=2)

    assert [submit(text).result(60).stdout for text in "12"] == ["1", "2"]
    ahead = yard.command("sleep 600", cores=2, priority=1)
    waiting = submit("3")
    with pytest.raises(
        workyard.BadInput, match=r"settings' has changed since task \S+ \(cat\) was submitted"
    ):
        submit("4")
    assert waiting.cancel() and ahead.cancel()


def test_resume_notices_a_change_to_a_file_that_a_callable_carries(program):
    source = """
        import functools, joblib, pathlib, workyard.joblib
        def read(path, _): return pathlib.Path(path).read_text()
        with workyard.Executor(name="again", resume=True, local_cores=1) as yard:
            print(*yard.map(functools.partial(read, "data"), [0]))
            print(yard.submit(pathlib.Path("data").read_text).result())
            with joblib.parallel_config("workyard", executor=yard):
                print(*joblib.Parallel()([joblib.delayed(read)("data", 0)]))
    """
    for text in ("1", "22"):
        Path("data").write_text(text)
        assert program(source).stdout.split() == [text] * 3


def test_endless_recursion_raises_as_it_would_here(yard):
    def endless():
        endless()

    assert type(yard.submit(endless).exception(60)) is RecursionError


class Simulation:
    def __init__(self):
        self.time, self.field = 0, numpy.zeros(100_000)

    def __call__(self, step):
        self.time += step
        self.field += step
        return self.time, self.field[-1]


@pytest.mark.parametrize(
    "function",
    [Simulation(), Simulation().__call__, functools.partial(Simulation.__call__, Simulation())],
    ids=["object", "method", "partial"],
)
def test_what_a_callable_carries_is_new_for_each_call(yard, function):
    assert list(yard.map(function, [2] * 20)) == [(2, 2)] * 20


@pytest.mark.parametrize(("edit", "no_cache"), [("1 + 1", ""), ("return K", "1")])
def test_a_module_edited_since_its_import_is_refused_until_it_is_reloaded(program, edit, no_cache):
    Path("lab.py").write_text(text := "K = 1 + 1\ndef f(): return K\n")
    edited = text.replace(edit, f"{edit} * 5")
    source = f"""
        import importlib, lab, pytest, workyard
        with open("lab.py", "w") as file:
            file.write({edited!r})
        with workyard.Executor(local_cores=1) as yard:
            for _ in range(2):
                with pytest.raises(workyard.BadInput, match="lab.py has been edited since it was imported"):
                    yard.submit(lab.f)
            importlib.reload(lab)
            assert yard.submit(lab.f).result() == lab.f() != 2
    """
    program(source, env=os.environ | {"PYTHONDONTWRITEBYTECODE": no_cache})


@pytest.mark.parametrize("files", [{"inputs": {"in": b""}}, {"outputs": ["out"]}])
def test_a_write_above_the_private_directory_is_not_dropped_in_silence(yard, files):
    with pytest.raises(workyard.TaskFailed, match=r"thrown away: '\.\./d/b', '\.\./stdout'"):
        yard.command("mkdir ../d; touch out ../stdout ../d/b", **files).result(60)
    yard.command("touch ../scratch", outputs={}).result(60)
    assert {yard.command("ls ..", inputs={"in": b""}).result(60).stdout for _ in range(4)} == {"sandbox\n"}


def test_a_private_executor_fails_a_task_that_its_worker_can_never_take(yard):
    large = yard.options(cores=9999)
    first = large.submit(abs, -1)
    child = yard.submit(abs, first)
    with pytest.raises(workyard.TaskFailed, match=r"it needs 9,?999 cores, and the best offer is 2"):
        first.result(60)
    assert child.exception(60).cause == "parent_failed"
    assert large.submit(abs, -1).exception(60).cause == "unfit"
    assert yard.submit(abs, -1).result(60) == 1


@pytest.mark.parametrize("edit", ["sed -i s/a/b/ data", "printf b 1<> data"])
def test_an_edit_to_an_input_is_not_dropped_in_silence(yard, edit):
    Path("data").write_text("a")
    with pytest.raises(workyard.TaskFailed, match="thrown away: 'data'"):
        yard.command(edit, inputs=["data"]).result(60)
    yard.command(edit, inputs=["data"], outputs={}).result(60)
    yard.command("chmod +x data; ln data other; rm other", inputs=["data"]).result(60)
    assert Path("data").read_text() == "a"


def test_the_directory_of_an_output_is_there_to_write_in(yard):
    yard.command("echo 1 > out/deep/n.txt", outputs=["out/deep/n.txt"]).result(60)
    yard.command("mkdir d && echo 2 > d/n.txt", outputs=["d"]).result(60)
    assert Path("out/deep/n.txt").read_text() + Path("d/n.txt").read_text() == "1\n2\n"


def test_a_url_in_a_list_goes_by_its_file_name(yard):
    Path("a b").write_text("1")
    Path("é").write_text("2")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{name}" for name in ("a%20b?x=1/2", "é")]
        job = yard.command("cat 'a b' é", inputs=urls)
        job.exception(60)
        server.shutdown()
    assert job.result().stdout == "12"


def test_own_modules_and_files_reach_a_worker_that_cannot_see_them(program):
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    need(shutil.which(hide[0]) and not subprocess.run([*hide, "true"]).returncode, "user namespaces")
    Path("project/lab").mkdir(parents=True)
    Path("project/lab/__init__.py").write_text("def scale(n):\n from . import late\n return n * late.K")
    Path("project/lab/late.py").write_text("K = 3")
    for name in ("space/deep/a", "lab/plain/b", "plugins/c", "named", "by_path"):
        (path := Path(f"project/{name}.py")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"def name(): return {path.stem!r}")
    Path("project/in").write_text("b\na\n")
    program(f"""
        import os, subprocess, sys, workyard
        os.chdir("project"); sys.path.insert(0, os.getcwd())
        import importlib.util, lab
        def lazily():
            from space.deep import a
            from lab.plain import b
            return a.name() + b.name()
        spec = importlib.util.spec_from_file_location("other", "by_path.py")
        other = sys.modules["other"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(other)
        line = 'mount -t tmpfs none project && exec "$0" -m workyard worker blind'
        worker = subprocess.Popen([*{hide}, line, sys.executable], cwd="..")
        try:
            with workyard.Executor(name="blind", bind="127.0.0.1") as yard:
                assert yard.submit(os.path.exists, lab.__file__).result(60) is False
                assert yard.submit(lab.scale, 2).result(60) == 6
                assert yard.submit(lazily).result(60) == "ab"
                assert yard.submit(other.name).result(60) == "by_path"
                assert yard.submit(lambda n: importlib.import_module(n).name(), "named").result(60) == "named"
                plugin = yard.submit(lambda n: importlib.import_module("plugins." + n).name(), "c")
                assert plugin.result(60) == "c"
                assert yard.command("touch result", inputs=[]).exception(60).cause == "leftovers"
                yard.command("sort in > out", inputs=["in"], outputs=["out"]).result(60)
        finally:
            worker.terminate(); worker.wait()
    """)
    assert Path("project/out").read_text() == "a\nb\n"


@pytest.mark.parametrize("name", [None, "journaled"])
def test_a_call_that_changes_directory_leaves_the_next_where_it_should_be(name):
    def leave_from_c():
        return ctypes.CDLL(None).chdir(b"/")

    def step(number):
        return os.getcwd() if number % 2 else os.chdir("/") if number % 4 else leave_from_c()

    with workyard.Executor(name, local_cores=1) as yard:
        futures = [yard.submit(step, number) for number in range(400)]
        assert {future.result() for future in futures[1::2]} == {os.getcwd()}
