"""A cached function is never stale, and its identity is steady."""

import functools
import os
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

from workyard.client.submission.functions import Functions
from workyard.client.submission.strings import strings_in
from workyard.model.data import Blob
from workyard.pickling.chunks import describe


@pytest.fixture
def functions(tmp_path):
    def keep(chunks):
        blob = describe(chunks)
        (path := tmp_path / blob.digest.hex()).write_bytes(b"".join(chunks))
        return Blob(blob.digest, blob.size, os.fsencode(path))

    return Functions(keep, identify=True)


CHANGES = {
    "global": ("v = 1\ndef f(): return v", "v = 2"),
    "new global": ("def f(): return 1 if abs(-1) == 1 else 2", "abs = str"),
    "mutated global": ("v = {'k': [1]}\ndef f(): return v['k'][0]", "v['k'][0] = 2"),
    "list in a tuple": ("v = ([1],)\ndef f(): return v[0][0]", "v[0][0] = 2"),
    "array": ("import numpy\nv = numpy.ones(99_999)\ndef f(): return v[777]", "v[777] = 2"),
    "helper's global": ("v = 1\ndef g(): return v\ndef f(): return g()", "v = 2"),
    "helper redefined": ("def g(): return 1\ndef f(): return g()", "def g(): return 2"),
    "helper in a list": ("def g(): return 1\nv = [g]\ndef f(): return v[0]()", "def g(): return 2\nv[0] = g"),
    "global of a listed helper": ("w = 1\nv = [lambda: w]\ndef f(): return v[0]()", "w = 2"),
    "cell": ("f = (lambda v: lambda: v)(1)", "f.__closure__[0].cell_contents = 2"),
    "default": ("def f(v=[1]): return v[0]", "f.__defaults__[0][0] = 2"),
    "keyword default": ("def f(*, v=1): return v", "f.__kwdefaults__['v'] = 2"),
    "new attribute": ("def f(): return getattr(f, 'v', 1)", "f.v = 2"),
    "code": ("def f(): return 1", "f.__code__ = (lambda: 2).__code__"),
    "class attribute": ("class C: v = 1\ndef f(): return C.v", "C.v = 2"),
    "base's attribute": ("class B: v = [1]\nclass C(B): pass\ndef f(): return C.v[0]", "B.v[0] = 2"),
    "bound method": ("class C:\n def m(s): return s.v\nc = C(); c.v = 1; f = c.m", "c.v = 2"),
    "partial": ("import functools\nv = [1]\nf = functools.partial(sum, v)", "v[0] = 2"),
    "property's global": ("v = 1\nclass C:\n p = property(lambda s: v)\ndef f(): return C().p", "v = 2"),
}


@pytest.mark.parametrize(("source", "change"), CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("is_script", [True, False], ids=["script", "exec"])
def test_later_submit_sees_the_later_value(yard, functions, monkeypatch, is_script, source, change):
    script = types.ModuleType("__main__")
    if is_script:
        monkeypatch.setitem(sys.modules, "__main__", script)
    exec(source, vars(script))
    for _ in range(3):
        before, _ = functions.pack(script.f, is_for_many=True)
        assert yard.submit(script.f).result(60) == 1
    assert functions.pack(script.f, is_for_many=True)[0] is before
    exec(change, vars(script))
    assert functions.pack(script.f, is_for_many=True)[0].fields["code"] != before.fields["code"]
    assert yard.submit(script.f).result(60) == 2


def test_new_functions_with_the_same_code_share_one_snapshot(functions):
    table = [0] * 1000
    made = [(lambda m: lambda k=m: table[k] + m)(n) for n in range(50)]
    made += [functools.partial(abs, n) for n in range(50)]
    assert len({id(functions.pack(function)[0]) for function in made}) == 2


IDENTITY = """
    import dataclasses, enum, helper
    from workyard.client.submission.functions import Functions
    from workyard.pickling.chunks import describe
    from workyard.snapshot.arguments import dump_arguments

    class Colour(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Point:
        colour: Colour = Colour.RED

    WORDS = {"one", "two", "three", "four"}

    def f(x):
        import lazy
        return helper.g(x) in {"a", "b", "c"} or Point() or WORDS or 17

    print(Functions(describe, identify=True).pack(f)[0].fields["code"].hex())
    print(dump_arguments((WORDS, frozenset("abcd"), lambda: 1), {}, describe, None)[:2])
    NAMES = [f"gene{n}" for n in range(5000)]
    for large in (set(NAMES), [NAMES, WORDS], {"deep": [NAMES, frozenset(WORDS)]}):
        print(dump_arguments((large, 1), {}, describe, None)[:2])
"""


def test_identity_survives_a_new_seed_and_directory_but_no_edit(program, monkeypatch):
    def identity(directory, source=IDENTITY, helper="def g(x): return x", lazy=""):
        Path(directory).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(directory)
            Path("helper.py").write_text(helper)
            Path("lazy.py").write_text(lazy)
            return program(source, env=os.environ | {"PYTHONHASHSEED": directory}).stdout

    first = identity("1")
    assert identity("2", "# a comment\n" + textwrap.dedent(IDENTITY)) == first
    assert identity("3", IDENTITY.replace("17", "18")) != first
    assert identity("4", helper="def g(x): return -x") != first
    assert identity("6", helper="# a comment\n\ndef g(x):\n return x") == first
    assert identity("5", lazy="VALUE = 1") != first


def test_closures_over_slices_share_one_snapshot_and_each_sees_its_own(yard, functions):
    def summing(rows):
        return lambda: sum(rows)

    table = list(range(1000))
    assert len({functions.pack(summing(table[at:]))[0] for at in range(20)}) == 2
    futures = [yard.submit(summing(table[at:])) for at in range(20)]
    assert [future.result(60) for future in futures] == [sum(table[at:]) for at in range(20)]

    # A list that comes again is watched, and no longer goes with each call.
    assert [functions.pack(summing(table))[1] is None for _ in range(3)] == [False, True, True]
    for number in range(3):
        table[0] = number
        assert yard.submit(summing(table)).result(60) == sum(table)


def test_the_walk_for_strings_ends_on_values_that_repeat_or_hold_themselves():
    doubled, loop = ("leaf",), ["ring"]
    for _ in range(100):
        doubled = doubled, doubled
    loop.append({"key": loop})
    assert set(strings_in([doubled, loop, [[0.5] * 50_000] * 50_000])) == {"leaf", "ring", "key"}
    assert strings_in([types.SimpleNamespace(file=Path("data"))]) == ["data"]


def test_the_walk_for_strings_looks_into_slots_arrays_tables_and_closures():
    import numpy
    import pandas

    class Sample:
        __slots__ = ("path",)

    def closing(path):
        return lambda: path

    sample, sheet = Sample(), pandas.DataFrame({"path": ["a.fq", "b.fq"], "reads": [1, 2]})
    sample.path = "a.fq"
    arrays = [numpy.array(["a.fq"]), numpy.array([Path("a.fq")]), numpy.rec.array([(1, "a.fq")])]
    rows = [(0, arrays[0])] * 50
    for holder in (sample, sheet[:1], sheet.iloc[0], *arrays, rows, closing("a.fq")):
        assert {"a.fq", "b.fq"}.intersection(strings_in([holder])) == {"a.fq"}


def test_a_function_names_the_files_in_a_table_that_it_reads(tmp_path):
    import pandas

    (path := tmp_path / "a.fq").touch()
    sheet = pandas.DataFrame({"path": [str(path)]})
    packed, _ = Functions(describe, identify=True).pack(lambda: sheet)
    assert packed.files == [bytes(path)]


def test_a_package_that_pip_put_on_pythonpath_is_a_library(tmp_path):
    (tmp_path / "tool-1.0.dist-info").mkdir()
    (tmp_path / "tool-1.0.dist-info/RECORD").write_text("tool/__init__.py,,\nsingle.py,,\n../../bin/tool,,\n")
    files = [str(tmp_path / name) for name in ("tool/core.py", "single.py", "tools/mine.py", "lab.py")]
    code = f"from workyard.system.libraries import is_users; print(*map(is_users, {files}))"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed == "False False True True\n"


def test_a_library_that_only_a_function_imports_is_imported_within_the_call(program):
    Path("site-packages").mkdir()
    Path("site-packages/precise.py").write_text(
        "import decimal, sys\ndecimal.getcontext().prec = 50\nARGUMENTS = sys.argv[1:]\nprint('ready')"
    )
    source = """
        import decimal, sys, workyard
        def work():
            import precise
            return decimal.getcontext().prec, precise.ARGUMENTS
        sys.argv[1:] = ["--fast"]
        with workyard.Executor(local_cores=1) as yard:
            assert yard.submit(work).result() == (50, ["--fast"])
        """
    assert (
        "ready" in program(source, env=os.environ | {"PYTHONPATH": os.path.abspath("site-packages")}).stdout
    )


def test_each_process_seeds_for_itself_a_library_that_only_a_function_imports(program):
    Path("site-packages").mkdir()
    Path("site-packages/dice.py").write_text("import os, random\nrng = random.Random(os.getpid())")
    program("""
        import os, sys, time, workyard
        sys.path.insert(0, os.path.abspath("site-packages"))
        def draw(own, other):
            import dice
            os.mkdir(own)
            while not os.path.exists(other):
                time.sleep(0.01)
            return dice.rng.random()
        with workyard.Executor(local_cores=2) as yard:
            first, second = yard.submit(draw, "a", "b"), yard.submit(draw, "b", "a")
            assert first.result() != second.result()
    """)
