"""A task sees the variables of the user's own modules as a local call would."""

import random
import re
import textwrap
from pathlib import Path

HELPERS = """
import threading
def fill(table, value): table["k"] = value
def put(holder, name, value): setattr(holder, name, value)
class Box:
    def __init__(self): self.v, self.lock = 0, threading.Lock()
"""

# A module `m` with a function `f`, and what the program does to it, for n = 1, 2 and 1 again.
CHANGES = {
    "literal": ("V = 0\ndef f(): return V", "m.V = n"),
    "equal literal": ("V = 0\ndef f(): return repr(V)", "m.V = [0.0, False][n - 1]"),
    "computed": ("V = int('0')\ndef f(): return V", "put(m, 'V'.upper(), n)"),
    "new": ("def f(): return globals().get('V')", "m.V = n"),
    "deleted": ("V = 0\ndef f(): return globals().get('V')", "m.V = 1; del m.V"),
    "deleted attribute": ("class C: v = 0\ndef f(): return hasattr(C, 'v')", "m.C.v = 1; del m.C.v"),
    "dispatch": (
        "import functools\n@functools.singledispatch\ndef g(x): return 0\ndef f(): return g(1)",
        "m.g.register(int, lambda x: n)",
    ),
    "private": ("_V = int('0')\ndef f(): return _V", "m._V = n"),
    "filled": ("T = dict(k=0)\ndef f(): return T", "fill(m.T, n)"),
    "nested": ("T = [(dict(),)]\ndef f(): return T", "fill(m.T[0][0], n)"),
    "part of another": ("T = dict(a={})\nA = T['a']\ndef f(): return A", "fill(m.T['a'], n)"),
    "large": ("T = dict.fromkeys(range(50_000))\ndef f(): return T.get('k')", "fill(m.T, n)"),
    "large, by its module": (
        "T = list(range(50_000))\ndef _g(t, n): t[9] = n\ndef g(n): _g(T, n)\ndef f(): return T[9]",
        "m.g(n)",
    ),
    "array": ("import numpy\nA = numpy.zeros(99_999)\ndef f(): return A.sum()", "m.A[5:7].fill(n)"),
    "setter": ("V = 0\ndef g(n):\n global V\n V = n\ndef f(): return V", "m.g(n)"),
    "instance": ("class C: pass\nI = C()\ndef f(): return vars(I)", "put(I := m.I, 'v', n)"),
    "locked": ("import helpers\nB = helpers.Box()\ndef f():\n with B.lock: return B.v", "m.B.v = n"),
    "locked, with slots": (
        "import threading\nclass C: __slots__ = 'v', 'lock', 'unset'\n"
        "B = C()\nB.v, B.lock = 0, threading.Lock()\ndef f():\n with B.lock: return B.v",
        "m.B.v = n",
    ),
    "class attribute": ("class C: v = 0\ndef f(): return C().v", "put(m.C, 'v', n)"),
    "base's table": ("class B: t = {}\nclass C(B): pass\ndef f(): return C.t", "fill(m.C.t, n)"),
    "new class attribute": ("class C: pass\ndef f(): return getattr(C, 'v', 0)", "m.C.v = n"),
    "dataclass": (
        "import dataclasses as d\n@d.dataclass\nclass C:\n t: dict = d.field(default_factory=dict)\n"
        "I = C()\ndef f(): return I.t, C().t",
        "fill(m.I.t, n)",
    ),
    "enum": (
        "import enum\nE = enum.Enum('E', 'Z A B')\nV = E.Z\ndef f(): return V is E.A, V.name",
        "m.V = m.E(n + 1)",
    ),
    "marker": (
        "U = object()\nT = dict(u=U)\ndef f(u=U): return u is U, T['u'] is U, T.get('k')",
        "fill(m.T, n)",
    ),
    "default": ("T = dict()\ndef f(t=T): return t", "fill(m.T, n)"),
    "closure": (
        "def make():\n v = 0\n def g(n):\n  nonlocal v\n  v = n\n return g, lambda: v\n"
        "g, h = make()\ndef f(): return h()",
        "m.g(n)",
    ),
    "decorated": (
        "import functools\nV = 0\ndef d(g): return functools.wraps(g)(lambda: g())\n@d\ndef f(): return V",
        "m.V = n",
    ),
    "cached": ("import functools\nV = 0\n@functools.cache\ndef f(): return V", "m.V = n; m.f.cache_clear()"),
    "property": ("V = 0\nclass C:\n @property\n def p(s): return V\ndef f(): return C().p", "m.V = n"),
    "function's attribute": ("def f(): return getattr(f, 'v', 0)", "m.f.v = n"),
    "table of lambdas": ("V = 0\nT = {'k': lambda: V}\ndef f(): return T['k']()", "m.V = n"),
    "program's function": ("T = dict(k=int)\ndef f(): return T['k']()", "fill(m.T, lambda: n)"),
    "patched function": ("def g(): return 0\ndef f(): return g()", "m.g = lambda: n"),
    "patched method": ("class C:\n def g(s): return 0\ndef f(): return C().g()", "m.C.g = lambda s: n"),
    "library function": (
        "from builtins import int as g\ndef f(): return repr(g())",
        "m.g = [str, list][n - 1]",
    ),
    "imported by name": ("from shared import T\ndef f(): return T", "fill(shared.T, n)"),
    "copied on import": ("from shared import V\ndef f(): return V", "shared.V = n; importlib.reload(m)"),
    "copied too early": ("import shared\nfrom shared import W\ndef f(): return W, shared.W", "shared.W = n"),
    "imported late": ("def f():\n import shared as s\n return s.V", "shared.V = n + 5"),
    "by a task's own import": ("def f():\n import late\n return late.f()", "shared.V = n + 7"),
    "module as a value": (
        "import shared\ndef g(s): return vars(s)['v'.upper()]\ndef f(): return g(shared)",
        "shared.V = n",
    ),
    "in a package": (
        "import pack.deep\ndef f(): return pack.deep.f()",
        "fill(sys.modules['pack.other'].T, n)",
    ),
    "fact of the process": ("import os\nV = os.getpid()\ndef f(): return V", "m.V = n"),
    "library's object": (
        "from os import environ as E\nT = dict(e=E)\ndef f(): return T['e'] is E, len(T)",
        "m.T[n] = 1",
    ),
}


def test_each_kind_of_change_reaches_the_task(program):
    Path("pack").mkdir()
    files = {
        "helpers": HELPERS,
        "shared": "T = dict(k=0)\nV = W = 0",
        "late": "import shared\ndef f(): return shared.V",
        "pack/__init__": "",
        "pack/other": "T = dict()",
        "pack/deep": "def f():\n from . import other\n return other.T",
    }
    source = "import importlib, sys, shared, pack.other, workyard\nfrom helpers import fill, put\n"
    source += "yard = workyard.Executor(local_cores=1)\nwrong = []\n"
    for number, (name, (text, change)) in enumerate(CHANGES.items()):
        files[f"m{number}"], change = text, re.sub(r"\bm\b", f"m{number}", change)
        source += textwrap.dedent(f"""
            import m{number}
            for n in (1, 2, 1):
                {change}
                remote = [yard.submit(m{number}.f) for _ in range(3)][-1]
                remote = remote.exception() or remote.result()
                if remote != m{number}.f():
                    wrong.append(({name!r}, n, remote, m{number}.f()))
        """)
    for name, text in files.items():
        Path(f"{name}.py").write_text(text)
    assert program(source + "print(*wrong, sep='\\n')").stdout.strip() == ""


def test_a_change_reaches_the_task_by_any_road(program):
    Path("lab.py").write_text(
        "TABLE = dict(k=0)\ndef read(_=None): return TABLE['k']\n"
        "class Model:\n def read(self): return TABLE['k']\ndef make(): return Model()\n"
    )
    program("""
        import functools, joblib, lab, operator, workyard, workyard.joblib
        from lab import TABLE
        def fill(table, value): table["k"] = value
        def by_name(): return TABLE["k"]
        def by_module(): return lab.TABLE["k"]
        call, method = operator.methodcaller("__call__"), operator.methodcaller("read")
        with workyard.Executor(local_cores=1) as yard, joblib.parallel_config("workyard", executor=yard):
            futures, maps = [], []
            for n in (1, 2, 3):
                fill(TABLE, n)
                futures.append([
                    *map(yard.submit, (by_name, by_module, lab.Model().read, functools.partial(lab.read))),
                    yard.submit(call, lab.read),
                    yard.submit(lambda given: given["a"][0].read(), given={"a": [lab.Model()]}),
                    yard.submit(method, yard.submit(lab.make)),
                    yard.submit(lambda rows: rows[-1][0].read(), [(1, "a")] * 99 + [(lab.Model(),)]),
                ])
                maps.append([yard.map(method, [lab.Model()]), yard.map(method, (lab.make() for _ in "a"))])
                assert joblib.Parallel(2)(joblib.delayed(lab.read)() for _ in "ab") == [n, n]
            for n in (1, 2, 3):
                assert [future.result() for future in futures[n - 1]] == [n] * 8
                assert list(map(list, maps[n - 1])) == [[n], [n]]
    """)


def test_what_importing_another_module_adds_is_there_once(program):
    Path("config.py").write_text("PLUGINS = []\ndef read(): return PLUGINS")
    Path("plugin.py").write_text(
        "import config\nconfig.PLUGINS.append('p')\ndef read(): return config.PLUGINS"
    )
    program("""
        import config, plugin, workyard
        config.PLUGINS.append("q")
        with workyard.Executor(local_cores=1) as yard:
            for read in (config.read, plugin.read, config.read):
                assert yard.submit(read).result() == ["p", "q"]
    """)


def test_a_large_value_travels_if_another_module_fills_it_on_import(program):
    Path("config.py").write_text("TABLE = list(range(50_000))\ndef read(): return TABLE[0]")
    Path("prepare.py").write_text("import config\nconfig.TABLE.reverse()")
    program("""
        import config, prepare, workyard
        with workyard.Executor(local_cores=1) as yard:
            assert yard.submit(config.read).result() == 49_999
    """)


OF_THE_PROCESS = """
import logging, os, random, sqlite3
RANDOM, LOG = random.Random(), logging.getLogger("lab")
DB = sqlite3.connect(":memory:")
class Weights(list): pass
WEIGHTS = Weights(range(50_000))
ON_NODE = "ON_NODE" in os.environ
WEIGHTS.on_node = ON_NODE
opened, other = None, None
def set_up():
    global opened
    if opened is None:
        opened = sqlite3.connect(":memory:")
def look():
    set_up()
    LOG.debug("%s %s", DB.execute("select 1"), opened.execute("select 1"))
    return ON_NODE, RANDOM.random()
def is_imported_here(): return WEIGHTS.on_node
def query(really): return really and other.execute("select 1")
"""


def test_what_belongs_to_a_process_is_the_workers_own(program):
    Path("lab.py").write_text(OF_THE_PROCESS)
    program("""
        import lab, pytest, sqlite3, workyard
        lab.look()
        lab.other = sqlite3.connect(":memory:")
        with workyard.Executor(local_cores=1) as executor:
            yard = executor.options(env={"ON_NODE": "1"})
            is_own, drawn = yard.submit(lab.look).result()
            assert is_own and drawn != yard.submit(lab.look).result()[1]
            assert yard.submit(lab.is_imported_here).result()
            assert yard.submit(lab.query, False).result() is False
            with pytest.raises(workyard.BadInput, match="has set lab.other to something that cannot be sent"):
                yard.submit(lab.query, True).result()
    """)


def test_resume_reruns_just_the_tasks_whose_variables_differ(program):
    Path("lab.py").write_text(
        "import os, threading\nA, B = dict(s=set('abcd'), l=threading.Lock()), dict(f=lambda: 1)\n"
        "PID = os.getpid()\ndef a(): return A['k'], os.urandom(9).hex()\n"
        "def b(): return B['k'], os.urandom(9).hex()"
    )
    source = """
        import lab, sys, workyard
        for table, value in zip((lab.A, lab.B), sys.argv[1:]):
            table["k"] = value
        with workyard.Executor(name="again", resume=True, local_cores=1) as yard:
            print(*yard.submit(lab.a).result()[:2], *yard.submit(lab.b).result())
    """
    first, second = program(source, 1, 1).stdout.split(), program(source, 1, 2).stdout.split()
    assert second[:2] == first[:2]
    assert (first[2], second[2]) == ("1", "2")


MADE_ON_IMPORT = """
import os, random, time, numpy, config
rng = numpy.random.default_rng()
SMALL, LARGE = rng.normal(size=3), numpy.random.rand(50_000)
ORDER = list(range(50_000))
random.shuffle(ORDER)
STAMPED = f"{os.environ.get('OUT', 'out')}/{time.time()}"
FILLED = [config.FILL] * 50_000
SCALED = [config.OPTIONS["scale"]] * 50_000
PADDED = [os.environ.get("PAD")] * 50_000
SEEN = []
note = SEEN.append
GROUPS = {"a": []}
FIRST = GROUPS["a"]
def drawn(): return SMALL.sum(), LARGE.sum(), ORDER[:5], STAMPED
def derived(): return FILLED[0], SCALED[0], PADDED[0]
def shared():
    note(1), FIRST.append(2)
    return SEEN, GROUPS
"""


def test_what_another_import_would_make_differently_travels(program):
    Path("config.py").write_text("FILL = 0\nOPTIONS = {'scale': 1}")
    Path("lab.py").write_text(MADE_ON_IMPORT)
    program("""
        import config, os, workyard
        with workyard.Executor(local_cores=1) as yard:
            config.FILL = 7
            config.OPTIONS["scale"] = 8
            os.environ["PAD"] = "9"
            import lab
            found = [yard.submit(lab.drawn), yard.submit(lab.derived), yard.submit(lab.shared)]
            drawn_there, *others = (future.result() for future in found)
        assert others == [(7, 8, "9"), ([1], {"a": [2]})]
        # A call in plain sight would make the values travel.
        assert drawn_there == eval("lab.drawn()")
    """)


READ_ON_IMPORT = """
import json, os, random
from pathlib import Path
HERE = Path(__file__).parent
SMALL = json.loads((HERE / "small.json").read_text())
LARGE = json.loads(Path("large.json").read_text())
SCALE = int(os.environ["SCALE"])
JOB, RANDOM = os.environ["SLURM_JOB_ID"], random.Random()
def small(): return SMALL, os.urandom(9).hex()
def large(): return LARGE[0], os.urandom(9).hex()
def scale(): return SCALE, os.urandom(9).hex()
SEEDED = random.Random(SCALE)
def draw(): return SEEDED.random()
def job(): return JOB, RANDOM.random()
"""


def test_resume_counts_what_a_module_reads_on_import(program, monkeypatch):
    Path("lab.py").write_text(READ_ON_IMPORT)
    source = """
        import lab, workyard
        with workyard.Executor(name="again", resume=True, local_cores=1) as yard:
            print(*yard.submit(lab.small).result(), *yard.submit(lab.large).result())
            print(*yard.submit(lab.scale).result(), *yard.submit(lab.job).result())
            print(yard.submit(lab.draw).result())
    """

    def run(value, job):
        if job != "101":
            Path("small.json").write_text(str(value))
            Path("large.json").write_text(str([value] * 50_000))
        monkeypatch.setenv("SCALE", str(value))
        monkeypatch.setenv("SLURM_JOB_ID", job)
        return program(source).stdout.split()

    first = run(1, "100")
    again = run(1, "101")
    assert (again[:6], again[6], again[8]) == (first[:6], "101", first[8])
    changed = run(2, "102")
    assert (changed[:6:2], changed[6]) == (["2"] * 3, "102")
    assert float(changed[8]) == random.Random(2).random()
