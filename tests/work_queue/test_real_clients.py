"""Released programs that were written for Work Queue, run with no edit."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness import need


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
