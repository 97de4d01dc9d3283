"""Released programs that were written for Work Queue, run with no edit."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness import need, workyard
from tests.work_queue.packages import conda_variables, specification


@pytest.fixture
def dropin(monkeypatch):
    prefix = need(os.environ.get("WORKYARD_TEST_CLIENTS"), "Parsl and SHADHO in $WORKYARD_TEST_CLIENTS")
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)

    def run(*command):
        ended = subprocess.run(["workyard", "dropin", *command], capture_output=True, text=True, timeout=400)
        assert ended.returncode == 0, ended.stdout[-5000:] + ended.stderr[-5000:]
        return ended.stdout

    return run


@pytest.mark.timeout(420)
def test_parsls_own_suite(dropin):
    (tests,) = Path(os.environ["WORKYARD_TEST_CLIENTS"]).glob("lib/*/site-packages/parsl/tests")
    # Parsl's own configuration, but for its fixed port and its look-up of this host's name.
    config = (tests / "configs" / "workqueue_ex.py").read_text()
    Path("config.py").write_text(config.replace("port=9000", "port=0, address='127.0.0.1'"))
    report = dropin("pytest", "-q", tests, "-k", "not cleannet and not issue3328", "--config", "config.py")
    assert re.search(r"\b143 passed, 4 skipped", report)


AUTOLABEL = """
import parsl
from parsl.executors import WorkQueueExecutor

@parsl.python_app
def allocated_mb():
    import os
    return int(os.environ["MEMORY"])

if __name__ == "__main__":
    sizes = "--cores 2 --memory 4000"
    executor = WorkQueueExecutor(port=0, address="127.0.0.1", autolabel=True, worker_options=sizes)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0)):
        print(*[allocated_mb().result() for _ in range(4)])
"""


def test_parsl_autolabel_learns_a_smaller_size(dropin):
    Path("program.py").write_text(AUTOLABEL)
    sizes = list(map(int, dropin("python", "program.py").split()))
    assert sizes[0] == 4000 and sizes[-1] <= 2000


SEARCH = """
import subprocess
from shadho import Shadho, spaces

worker = subprocess.Popen("exec work_queue_worker --cores 2 -M bowl-$USER", shell=True)
try:
    search = Shadho("bowl", "python objective.py", {"x": spaces.uniform(-1, 1)}, max_tasks=6, timeout=300)
    search.add_input_file("objective.py")
    search.run()
finally:
    worker.terminate()
trials = [trial for space in search.searchspaces for trial in space.trials if trial.objective is not None]
print("right:", sum(abs(trial.objective - trial.parameter_dict["x"] ** 2) < 1e-9 for trial in trials))
"""


def test_shadho_search_with_a_worker_that_finds_it_by_name(dropin, tmp_path, monkeypatch):
    Path("rc").write_text(f"[global]\nshadho_dir = {tmp_path}\n[workqueue]\nport = 0\n")
    monkeypatch.setenv("SHADHORC", str(tmp_path / "rc"))
    monkeypatch.setenv("USER", "someone")
    Path("objective.py").write_text("import shadho_worker\nshadho_worker.run(lambda p: float(p['x'] ** 2))")
    Path("search.py").write_text(SEARCH)
    assert int(re.search(r"right: (\d+)", dropin("python", "search.py"))[1]) >= 6


ANALYSIS = """
import os, subprocess
import numpy, uproot
from coffea import processor
from coffea.nanoevents import BaseSchema

class Total(processor.ProcessorABC):
    def process(self, events):
        packed = subprocess.check_output("where", text=True).strip() == os.environ["CONDA_PREFIX"]
        return {"sum": int(numpy.sum(events.x)), "packed": int(packed)}

    def postprocess(self, accumulator):
        pass

with uproot.recreate("events.root") as file:
    file["Events"] = {"x": numpy.arange(1000)}
subprocess.run(["poncho_package_create", "spec.json", "env.tar.gz"], check=True)
executor = processor.WorkQueueExecutor(
    manager_name="analysis", port=[9123, 9623], environment_file="env.tar.gz", ssl=(None, None),
    debug_log="debug.log", transactions_log="tr.log", stats_log="stats.log", tasks_accum_log="tasks.log",
    resource_monitor="measure", resources_mode="auto", split_on_exhaustion=True, fast_terminate_workers=0,
    retries=0, treereduction=10, verbose=True, filepath=".",
)
worker = subprocess.Popen("exec work_queue_worker --cores 2 -M analysis", shell=True)
try:
    runner = processor.Runner(executor, schema=BaseSchema, chunksize=500)
    total = runner({"sample": ["events.root"]}, "Events", Total())
finally:
    worker.terminate()
    worker.wait()
print("total:", total["sum"], total["packed"])
"""


def test_coffea_with_a_packed_environment_as_topeft_runs_it(monkeypatch):
    prefix = need(os.environ.get("WORKYARD_TEST_COFFEA"), "coffea 0.7 in $WORKYARD_TEST_COFFEA")
    Path("spec.json").write_text(json.dumps(specification()))
    Path("analysis.py").write_text(ANALYSIS)
    for name, value in (conda_variables() | {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    # It was installed with no bytecode, and each task imports it anew.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    ended = workyard("dropin", "python", "analysis.py", timeout=170)
    assert "total: 499500 2" in ended.stdout, ended.stdout + ended.stderr
    categories = [line.split(",")[1] for line in Path("tasks.log").read_text().splitlines()[1:]]
    assert sorted(categories) == ["accumulating", "preprocessing", "processing", "processing"]
