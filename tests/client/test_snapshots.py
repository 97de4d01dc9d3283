"""Where a call differs from one in a forked pool, and what lasts in a warm process."""

import importlib.util
from pathlib import Path

from tests.harness import need

OF_THE_NODE = """
import os, random, subprocess, threading, numpy
DEVICE = KEPT = SET_BY_NAME = subprocess.TARGET = os.environ.get("NODE_HAS", "cpu")
WORDS = {"one", "two", "three", "four", DEVICE}
ARRAYS = {DEVICE: numpy.arange(50_000)}
class Model:
    device, scale = DEVICE, 1
    def __init__(self): self.lock, self.log, self.rate = threading.Lock(), open(os.devnull, "w"), 1
MODEL = Model()
def look():
    with MODEL.lock: MODEL.log.write("x")
    assert subprocess.TARGET == DEVICE
    return DEVICE, KEPT, SET_BY_NAME, DEVICE in WORDS, *ARRAYS, Model.device, Model.scale, MODEL.rate
"""


def test_what_the_program_has_left_alone_is_the_nodes_own(program):
    Path("lab.py").write_text(OF_THE_NODE)
    program("""
        import lab, workyard
        lab.KEPT = "cpu"
        setattr(__import__("sys").modules["lab"], "SET_BY_NAME", "cpu")
        lab.Model.scale += 1
        vars(lab.MODEL).update(rate=3)
        with workyard.Executor(local_cores=1) as yard:
            found = yard.options(env={"NODE_HAS": "cuda"}).submit(lab.look).result()
        assert found == ("cuda", "cpu", "cpu", True, "cuda", "cuda", 2, 3), found
    """)


def test_a_value_stays_as_it_was_imported_when_the_environment_or_chance_would_give_another(program):
    Path("mode.py").write_text("import os\nMODE = os.environ['MODE']\ndef read(): return MODE")
    Path("coins.py").write_text(
        "import random\n" + "".join(f"C{n} = random.random() < .5\n" for n in range(40))
    )
    Path("labels.py").write_text("".join(f"L{n} = list({{'a{n}', 'b{n}'}})\n" for n in range(40)))
    program("""
        import os, workyard
        os.environ["MODE"] = "a"
        import coins, labels, mode
        def tossed(): return [(getattr(coins, f"C{n}"), getattr(labels, f"L{n}")) for n in range(40)]
        with workyard.Executor(local_cores=1) as yard:
            assert yard.submit(mode.read).result() == "a"
            os.environ["MODE"] = "b"
            assert yard.submit(mode.read).result() == "a"
            assert yard.submit(tossed).result() == tossed()
    """)


WRITES = """
import os, pathlib, shutil, subprocess
shutil.rmtree("out", ignore_errors=True)
os.makedirs("out")
pathlib.Path("out/a").write_text("a")
with open("log", "a") as log: log.write("x")
try: subprocess.run("echo y >> log", shell=True)
except OSError: pass
def f(): return 1
"""


def test_the_trial_import_writes_no_file(program):
    Path("lab.py").write_text(WRITES)
    program("""
        import lab, pathlib
        from workyard.client.submission.functions import Functions
        from workyard.pickling.chunks import describe
        pathlib.Path("out/result").write_text("kept")
        packed, _ = Functions(describe, identify=False).pack(lab.f)
        assert "f" in packed.snapshot.search.baselines["lab"].digests["lab"]
    """)
    assert (Path("log").read_text(), Path("out/result").read_text()) == ("xy\n", "kept")


LOADERS = """
import functools, os
PATH, TEMPERATURE, MODEL, MODELS = "a", 0, None, {}
def load(): return PATH, os.urandom(9)
def in_global():
    global MODEL
    MODEL = MODEL or load()
    return MODEL
def in_dict(): return MODELS.setdefault("model", load())
in_cache = functools.cache(lambda: load())
def predict(): return TEMPERATURE, [in_global(), in_dict(), in_cache()]
"""


def test_a_loaded_model_lasts_until_a_variable_that_its_loader_reaches_changes(program):
    Path("lab.py").write_text(LOADERS)
    program(f"""{LOADERS}
import lab, sys, workyard
with workyard.Executor(local_cores=1) as yard:
    for module in (sys.modules[__name__], lab):
        first = yard.submit(module.predict).result()[1]
        vars(module).update(TEMPERATURE=1)
        assert yard.submit(module.predict).result() == (1, first), module
        vars(module).update(PATH="b")
        assert [path for path, _ in yard.submit(module.predict).result()[1]] == ["b"] * 3, module
""")


def test_a_pool_of_any_kind_within_a_task_has_the_scripts_definitions(program):
    program("""
        import dataclasses, multiprocessing, numpy, workyard
        SCALES = numpy.arange(100_000)
        @dataclasses.dataclass
        class Point: x: int
        def scale(point): return Point(point.x * SCALES[3])
        def task(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(scale, [Point(2)])
        with workyard.Executor(local_cores=1) as yard:
            assert list(yard.map(task, ["fork", "spawn", "forkserver"], timeout=60)) == [[Point(6)]] * 3
    """)


def test_resume_counts_what_a_call_reads_by_name_or_unpickles_and_no_other_variable(program):
    source = """
        import os, pickle, sys, time, workyard
        start, CUT = time.time(), int(sys.argv[1])
        class Model:
            def predict(self): return %d
        def load(content): return pickle.loads(content).predict(), os.urandom(9).hex()
        def plain(text): return "since start", os.urandom(9).hex()
        with workyard.Executor(name="again", resume=True, local_cores=1) as yard:
            print(yard.submit(plain, "v < CUT").result()[1], yard.submit(plain, "v < @CUT").result()[1])
            print(yard.submit(load, pickle.dumps(Model())).result()[0])
    """
    first, second = (program(source % n, n).stdout.split() for n in (1, 2))
    assert (first[0] == second[0], first[1] == second[1], first[2], second[2]) == (True, False, "1", "2")


def test_old_values_are_freed_while_their_futures_are_kept(program):
    program("""
        import numpy, weakref, workyard
        def first(): return DATA[0]
        futures, arrays = [], []
        with workyard.Executor(local_cores=1) as yard:
            for n in range(5):
                DATA = numpy.full(100_000, n)
                arrays.append(weakref.ref(DATA))
                futures.append(yard.submit(first))
            assert [future.result() for future in futures] == list(range(5))
            assert [array() is not None for array in arrays] == [False] * 4 + [True]
    """)


def test_a_reload_reaches_a_call_that_has_the_module_only_through_an_argument(program):
    Path("lab.py").write_text("class Base: held = 1\nclass Sub(Base): pass\ndef read(): return Sub.held")
    program("""
        import importlib, lab, workyard
        def call(function): return function()
        with workyard.Executor(local_cores=1) as yard:
            lab.Sub.held = 2
            assert [yard.submit(call, lab.read).result() for _ in range(2)] == [2, 2]
            importlib.reload(lab)
            assert yard.submit(call, lab.read).result() == 1
    """)


def test_a_library_finds_no_old_value_that_an_earlier_call_left(program):
    program("""
        import pandas, pytest, workyard
        frame, CUT = pandas.DataFrame({"v": range(10)}), 4
        def named(): return len(frame.query("v < @CUT"))
        def built(name): return len(frame.query("v < @" + name))
        with workyard.Executor(local_cores=1) as yard:
            assert yard.submit(named).result() == yard.submit(built, "CUT").result() == 4
            CUT = 7
            with pytest.raises(NameError, match="CUT"):
                yard.submit(built, "CUT").result()
            assert yard.submit(named).result() == 7
    """)


def test_a_modules_database_is_never_another_than_the_programs(program):
    Path("db.py").write_text(
        "import sqlite3\n"
        "class Store:\n"
        "    def __init__(self, path): self.open(path)\n"
        "    def open(self, path): self.link = sqlite3.connect(path)\n"
        "    def count(self): return self.link.execute('select count(*) from sqlite_master').fetchone()[0]\n"
        "KEPT, MOVED, MEMORY = Store('a.db'), Store('a.db'), Store(':memory:')\n"
        "MEMORY.link.execute('create table t(x)')\n"
    )
    program("""
        import sqlite3, pytest, workyard
        sqlite3.connect("a.db").execute("create table t(x)")
        import db
        db.MOVED.open("b.db")
        def in_memory(): return db.MEMORY.count()
        with workyard.Executor(local_cores=1) as yard:
            assert yard.submit(lambda: db.KEPT.count()).result() == yard.submit(in_memory).result() == 1
            db.MEMORY.link.execute("insert into t values (1)")
            for name, task in ("MOVED", lambda: db.MOVED.count()), ("MEMORY", in_memory):
                with pytest.raises(workyard.BadInput, match=f"db.{name}"):
                    yard.submit(task).result()
    """)


def test_views_of_a_tensor_share_its_memory(program):
    need(importlib.util.find_spec("torch"), "PyTorch")
    program("""
        import torch, workyard
        theta = torch.zeros(6)
        weights, parts = theta[:4].view(2, 2), {"bits": theta.view(torch.int32)}
        def step():
            theta.add_(1)
            return weights.sum().item(), parts["bits"].tolist()
        with workyard.Executor(local_cores=1) as yard:
            assert yard.submit(step).result() == step()
    """)


def test_resume_reruns_a_call_when_an_environment_variable_that_it_reads_has_changed(program):
    program("""
        import os, workyard
        def level(): return os.environ.get("LEVEL"), os.urandom(8)
        def other(): return "LEVEL", os.urandom(8)
        seen = []
        for changes in {}, {"LEVEL": "1"}, {"UNREAD": "1"}, {"LEVEL": "2"}:
            os.environ.update(changes)
            with workyard.Executor(name="levels", resume=True, local_cores=1) as yard:
                seen.append([yard.submit(task).result() for task in (level, other)])
        levels, others = zip(*seen)
        assert [value for value, _ in levels] == [None, "1", "1", "2"], levels
        assert levels[1] == levels[2] and len(set(others)) == 1, seen
    """)


def test_a_seed_that_a_module_sets_on_import_makes_no_process_repeat_another(program):
    Path("seeds.py").write_text(
        "import random, numpy.random\nrandom.seed(0), numpy.random.seed(0)\n"
        "def draw(): return random.random(), numpy.random.rand()"
    )
    Path("table.py").write_text("import seeds\nROW = seeds.draw()\ndef read(): return ROW")
    program("""
        import workyard, seeds, table
        with workyard.Executor(local_cores=1) as yard:
            first, second = (yard.options(env={"PROCESS": name}) for name in "ab")
            draws = [*first.submit(seeds.draw).result(), *second.submit(seeds.draw).result()]
            assert len({*draws, *table.ROW}) == 6, draws
            assert second.submit(table.read).result() == table.ROW
    """)
