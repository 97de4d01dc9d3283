import importlib
import os
import pickle
import signal
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests.harness import is_alive, until
from tests.worker.rig import pid_in
from workyard.model.resources import Allocation
from workyard.model.result import Outcome
from workyard.wire import messages as m


def value(result):
    assert result.outcome is Outcome.SUCCESS, result.detail.message
    return pickle.loads(result.value)


def library(name, source=""):
    """The fields of a spec that uses a new library, which notes the process that imports it."""
    Path(f"{name}.py").write_text("import os\nIMPORTER = os.getpid()\n" + textwrap.dedent(source))
    return {"libraries": (name,), "env": {b"PYTHONPATH": os.getcwdb()}}


def in_two_slots(rig, function, **fields):
    """What the function returns in two calls that run at once."""
    meeting = Path(f"meeting-{len(rig.results)}")
    meeting.mkdir()

    def meet():
        (meeting / str(os.getpid())).touch()
        while len(os.listdir(meeting)) < 2:
            time.sleep(0.01)
        return function()

    return [value(rig.result(task)) for task in rig.run(rig.spec(meet, **fields), [pickle.dumps(())] * 2)]


def importer_of(name):
    return lambda: (importlib.import_module(name).IMPORTER, os.getpid())


def test_a_library_is_imported_once_for_each_environment(rig):
    fields = library("counted", "THREADS = os.environ['OMP_NUM_THREADS']")
    (template, one), (again, other) = in_two_slots(rig, importer_of("counted"), **fields)
    assert template == again and len({template, one, other}) == 3
    threads = lambda: importlib.import_module("counted").THREADS  # noqa: E731
    assert [value(rig.call(threads, allocation=Allocation(cores), **fields)) for cores in (2, 1)] == [
        "2",
        "1",
    ]
    rig.send(m.Release())
    until(lambda: not any(map(is_alive, (template, one, other))))


def test_a_slot_imports_nothing_for_its_first_use_of_pandas_and_scikit_learn(rig):
    def newly_imported():
        before = set(sys.modules)
        table = sys.modules["pandas"].DataFrame({"x": [0, 1], "y": [1, 2]})
        sys.modules["sklearn.linear_model"].LinearRegression().fit(table[["x"]], table["y"])
        return sys.modules.keys() - before

    assert not value(rig.call(newly_imported, libraries=("pandas", "sklearn.linear_model")))


def test_a_library_that_a_fork_would_break_is_imported_in_each_slot(rig):
    sources = {
        "threaded": "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "device": "DEVICE = os.openpty()",
        "connected": "import socket; PAIR = socket.socketpair()",
    }
    for name, source in sources.items():
        fields = library(name, source)
        fields["env"][b"CASE"] = name.encode()
        assert all(importer == own for importer, own in in_two_slots(rig, importer_of(name), **fields)), name


def test_a_library_that_cannot_be_imported_fails_only_the_calls_that_use_it(rig):
    fields = library("crashing", "os.abort()")
    assert rig.call(importer_of("crashing"), **fields).outcome is Outcome.CRASHED
    assert value(rig.call(lambda: 1, **fields)) == 1
    fields = library("present") | {"libraries": ("absent.part", "present")}
    fields["env"][b"CASE"] = b"absent"
    importer, own = value(rig.call(importer_of("present"), **fields))
    assert importer != own
    unstarted = rig.call(lambda: 1, env={b"PYTHONHASHSEED": b"not a number"})
    assert unstarted.outcome is Outcome.STAGING and "Python does not start" in unstarted.detail.message


def test_slots_outlive_their_template_and_still_take_their_descendants_with_them(rig):
    fields = library("mortal")

    def linger():
        Path("template").write_text(str(importlib.import_module("mortal").IMPORTER))
        os.system("setsid sleep 300 & echo $! > child")
        while not os.path.exists("go"):
            time.sleep(0.01)
        os.abort()

    (task,) = rig.run(rig.spec(linger, **fields), [pickle.dumps(())])
    template, child = pid_in("template"), pid_in("child")
    os.kill(template, signal.SIGKILL)
    importer, own = value(rig.call(importer_of("mortal"), **fields))
    assert importer not in (template, own) and is_alive(child) and task not in rig.results
    Path("go").touch()
    assert rig.result(task).detail.exit_code == -signal.SIGABRT and not is_alive(child)
    rig.worker.kill()
    until(lambda: not is_alive(importer) and not is_alive(own))


def test_a_slot_of_a_template_is_suspended_when_the_lease_runs_out(bare_rig):
    rig = bare_rig
    rig.start_worker()

    def wait():
        Path("pid").write_text(str(os.getpid()))
        while not os.path.exists("go"):
            time.sleep(0.01)

    (task,) = rig.run(rig.spec(wait, **library("leased")), [pickle.dumps(())])
    status = Path(f"/proc/{pid_in('pid')}/status")
    rig.welcomes = False
    rig.cut()
    until(lambda: "stopped" in status.read_text())
    Path("go").touch()
    rig.welcomes = True
    assert value(rig.result(task)) is None


def test_slots_share_pytorch_and_pyarrow_and_draw_their_own_numbers(rig):
    for name in ("torch", "pyarrow"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    source = """
        import random, numpy, pyarrow.compute, torch
        DRAWN = random.Random(), numpy.random.default_rng(), numpy.random.RandomState(), random, numpy.random
        SEEDED = random.Random(1), numpy.random.default_rng(1), numpy.random.RandomState(1)
    """
    fields = library("heavy", source)
    # With two, OpenBLAS starts a thread on import.
    fields["env"] |= {b"OMP_NUM_THREADS": b"2", b"OPENBLAS_NUM_THREADS": b"2"}

    def use():
        heavy = importlib.import_module("heavy")
        numpy, pyarrow, torch = heavy.numpy, heavy.pyarrow, heavy.torch
        ones = torch.ones(300, 300, requires_grad=True)
        (ones @ ones).sum().backward()
        grouped = pyarrow.table({"k": [1, 1], "v": [2, 3]}).group_by("k").aggregate([("v", "sum")])
        answers = ones.grad[0, 0].item(), (numpy.ones((300, 300)) @ numpy.ones((300, 300)))[0, 0].item()
        same = (
            heavy.IMPORTER,
            *answers,
            grouped["v_sum"].to_pylist(),
            [float(g.random()) for g in heavy.SEEDED],
        )
        return same, [torch.rand(1, dtype=torch.float64).item(), *(float(g.random()) for g in heavy.DRAWN)]

    (same, drawn), (same_again, drawn_again) = in_two_slots(rig, use, **fields)
    assert same == same_again and same[1:4] == (600, 300, [5])
    assert len({*drawn, *drawn_again}) == 12
    # The libraries' pages are the template's.
    assert max(results[0].detail.usage.memory_mb for results in rig.results.values()) < 120
    rig.send(m.EndProcesses(0, 0))
    assert until(lambda: rig.ended) == [b""]
