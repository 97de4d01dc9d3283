"""Work Queue's factory commands, with Workyard's managers and with stock ones."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.harness import until, workyard
from workyard.catalog.client import catalog_hosts, query
from workyard.factory.backends import open_backend
from workyard.factory.script import Launch
from workyard.factory.sizes import JobShape
from workyard.model.errors import BadInput
from workyard.model.resources import Resources
from workyard.workqueue.commands.work_queue_factory import read_command_line

# Arguments: a name or "-", a password file or "-".
PROGRAM = """
import sys
from ndcctools import work_queue as wq
queue = wq.WorkQueue(port=0, name=None if sys.argv[1] == "-" else sys.argv[1])
if sys.argv[2] != "-":
    queue.specify_password_file(sys.argv[2])
print("port", queue.port, flush=True)
for n in range(4):
    queue.submit(wq.Task(f"echo task {n}"))
while not queue.empty():
    if task := queue.wait(1):
        print(task.output.strip(), flush=True)
"""


@pytest.fixture
def manager(processes):
    def start(*python, name="-", password="-"):
        Path("program.py").write_text(PROGRAM)
        words = ["program.py", name, password]
        process = (
            processes.start(*python, *words)
            if python
            else processes.workyard("dropin", sys.executable, *words)
        )
        until(lambda: "port " in process.output() or process.poll() is not None)
        process.port = process.output().split("port ")[1].split()[0]
        return process

    return start


@pytest.fixture
def catalog(processes, monkeypatch):
    processes.workyard("dropin", "catalog_server", "-I", "127.0.0.1", "-Z", "port")
    port = until(lambda: Path("port").exists() and Path("port").read_text()).strip()
    monkeypatch.setenv("CATALOG_HOST", f"127.0.0.1:{port}")


def finished(program):
    return program.wait(100) == 0 and all(f"task {n}" in program.output() for n in range(4))


def settings_from(text, *flags):
    Path("factory.json").write_bytes(text)
    return read_command_line(["-T", "local", "-C", "factory.json", *flags])[1]


def test_the_file_overrides_the_flags_and_a_bad_edit_changes_nothing(capfd):
    file = settings_from(
        b'{"manager-name": "scan", "max-workers": 3, "cores": 2}', "-W", "50", "-E", "--insecure"
    )
    settings = file.current().settings
    assert (settings.max_workers, settings.min_workers, settings.worker_options) == (3, 3, ("--insecure",))
    assert file.current().tasks_per_worker == 2
    Path("factory.json").write_text('{"manager-name": "scan", "max-workers": "many"}')
    assert file.current().settings == settings and "'many' is not a whole number" in capfd.readouterr().err
    Path("factory.json").write_text('{"manager-name": "scan", "max-workers": 0}')
    assert file.current().settings.max_workers == 0


def test_the_file_is_read_as_people_save_it():
    text = '# ours\r\n{"Master-Name": "scan",\r\n"max_workers": "7", "cores": 2.0,\r\n}\r\n'
    config = settings_from(text.encode("utf-8-sig")).current()
    assert (config.target.pattern, config.settings.max_workers) == ("scan", 7)


@pytest.mark.parametrize("text", [b"", b"[1]", b'{"cores": [1]}', b'{"cores": 2}', b"[" * 5000])
def test_a_bad_file_is_refused_at_the_start(text):
    with pytest.raises(BadInput):
        settings_from(text)


def test_one_factory_serves_each_matching_manager_as_it_appears(manager, processes):
    factory = processes.workyard(
        "dropin",
        "work_queue_factory",
        "-T",
        "local",
        "-M",
        "step.*",
        "--max-workers",
        2,
        "--cores",
        1,
        "-t",
        2,
    )
    assert finished(manager(name="step1")) and finished(manager(name="step2"))
    factory.terminate()
    assert factory.wait(60) == 0


def test_the_configuration_file_is_followed_while_it_runs(slurm, manager, processes):
    def configure(**options):
        Path("draft").write_text(json.dumps({"manager-name": "scan", "min-workers": 0} | options))
        Path("draft").rename("factory.json")

    manager(name="scan")
    configure(**{"max-workers": 1})
    flags = ["-T", "slurm", "-C", "factory.json", "-B", "--partition=closed --time=90"]
    factory = processes.workyard("dropin", "work_queue_factory", *flags)
    until(lambda: slurm.jobs("%l") == ["1:30:00"])
    configure(**{"max-workers": 3})
    until(lambda: len(slurm.jobs()) == 3)
    factory.terminate()
    assert factory.wait(60) == 0 and slurm.jobs() == []


def test_the_module_has_a_factory():
    Path("program.py").write_text("""
import pytest
from ndcctools import work_queue as wq
queue = wq.WorkQueue(port=0)
factory = wq.Factory("local", manager_host_port=f"localhost:{queue.port}")
factory.max_workers, factory.cores = 1, 1
pytest.raises(AttributeError, setattr, factory, "workers", 1)
pytest.raises(KeyError, getattr, factory, "memory")
pytest.raises(ValueError, wq.Factory)
pytest.raises(RuntimeError, wq.Factory("amazon", manager_name="x").start)
with factory:
    pytest.raises(AttributeError, setattr, factory, "gpus", 1)
    queue.submit(wq.Task("echo $CORES"))
    print("cores", queue.wait(100).output)
""")
    done = workyard("dropin", sys.executable, "program.py")
    assert "cores 1" in done.stdout, done.stderr


def test_slurm_submit_workers_may_come_before_the_manager(slurm, manager):
    flags = ["-M", "scan", "--cores", 2, "-t", 60, "-p", "--comment=hello"]
    assert workyard("dropin", "slurm_submit_workers", *flags, 2).returncode == 0
    assert slurm.jobs("%j %c %k") == ["wqWorker 2 hello"] * 2
    assert finished(manager(name="scan"))
    assert workyard("dropin", "slurm_submit_workers", "host", 2).returncode == 1


def test_condor_submit_workers_needs_no_shared_home(standin, manager):
    state, program = standin("condor"), manager(name="scan")
    done = workyard("dropin", "condor_submit_workers", "-M", "scan", "-r", "A", "-r", "B || C", 1)
    assert done.returncode == 0, done.stderr
    assert "requirements = (A) && (B || C)\n" in (state / "last.submit").read_text()
    assert finished(program)


def test_a_stock_manager_is_served_at_its_address_with_its_password(cctools, manager, processes):
    Path("password").write_text("it's a secret\n\n")
    program = manager(cctools / "bin/python", password="password")
    flags = ["-T", "local", "-W", 1, "-P", "password", "127.0.0.1", program.port]
    processes.workyard("dropin", "work_queue_factory", *flags)
    assert finished(program)


def test_a_stock_manager_in_a_catalog_is_served_only_when_the_user_says(cctools, manager, processes, catalog):
    program = manager(cctools / "bin/python", name="theirs")
    command = ["dropin", "work_queue_factory", "-T", "local", "-W", 1, "-M", "theirs"]
    wary = processes.workyard(*command)
    until(lambda: "give --password FILE or -E --insecure" in wary.output())
    processes.workyard(*command, "-E", "--insecure")
    assert finished(program)


def test_the_stock_factory_serves_a_workyard_manager(cctools, manager, processes):
    Path("password").write_text("secret")
    program = manager(password="password")
    flags = ["-T", "local", "-w", 0, "-W", 1, "--cores", 1, "-P", "password", "-S", "scratch"]
    env = {**os.environ, "PATH": f"{cctools}/bin:{os.environ['PATH']}"}
    processes.start(cctools / "bin/work_queue_factory", *flags, "127.0.0.1", program.port, env=env)
    assert finished(program)


def test_workers_go_to_the_foremen_for_tasks_that_still_wait_above(manager, processes):
    program = manager(name="top")
    foreman = processes.workyard("dropin", "work_queue_worker", "-M", "top", "-f", "middle")
    until(lambda: "relaying" in foreman.output())
    processes.workyard(
        "dropin", "work_queue_factory", "-Tlocal", "-Mtop", "-Fmid.*", "-w0", "-W1", "--cores=1"
    )
    assert finished(program)
    assert list(Path(os.environ["WORKYARD_HOME"]).glob("factories/*-1")) == [
        Path(os.environ["WORKYARD_HOME"], "factories/middle-local-1")
    ]


def test_the_factory_lists_itself_in_the_catalog(catalog, processes):
    processes.workyard("dropin", "work_queue_factory", "-Tlocal", "-Mscan", "-W7", "--factory-name=lab")
    [record] = until(lambda: asyncio.run(query(catalog_hosts(), 'type == "wq_factory"')))
    assert (record["factory_name"], record["max_workers"], record["project_regex"]) == ("lab", 7, "scan")
    assert (record["workers_needed"], record["workers_requested"]) == (0, 0)


def test_the_factorys_record_counts_the_workers_that_it_needs(catalog, processes):
    processes.workyard("serve", "scan")
    processes.workyard("dropin", "work_queue_factory", "-Tlocal", "-Mscan", "-w1", "--cores=1")
    [record] = until(lambda: asyncio.run(query(catalog_hosts(), "workers_requested > 0")))
    assert [record[f"workers_{state}"] for state in ("needed", "requested", "submitted")] == [1, 1, 1]


@pytest.mark.parametrize("on", ["local", "condor"])
def test_a_stock_worker_runs_under_a_wrapper_that_travels_with_it(on, cctools, manager, processes, prepare):
    prepare(on)
    Path("password").write_text("secret")
    Path("tools").mkdir()
    Path("tools/wrap, v2").write_text(f'echo "$1" >>{Path.cwd()}/wrapped; exec "$@"')
    program = manager(password="password")
    flags = ["--wrapper=sh 'wrap, v2'", "--wrapper-input=tools/wrap, v2", "-Ppassword", "-w0", "-W1"]
    flags += ["--cores=1", "--worker-binary", cctools / "bin/work_queue_worker"]
    processes.workyard("dropin", "work_queue_factory", "-T", on, *flags, "127.0.0.1", program.port)
    assert finished(program)
    assert Path("wrapped").read_text().split() == ["true", "./work_queue_worker"]


def test_our_own_worker_binary_is_the_usual_worker_and_a_missing_one_is_refused():
    assert workyard("dropin", "--prefix", "ours").returncode == 0
    flags = ["-Tlocal", "-Mscan", "--worker-binary"]
    assert read_command_line([*flags, "ours/bin/work_queue_worker"])[1].current().settings.carried == []
    with pytest.raises(BadInput, match="there is no file"):
        read_command_line([*flags, "absent"])


def test_autosize_asks_for_all_of_a_slot_and_lets_the_worker_measure_it(standin):
    standin("condor")
    settings = read_command_line(["-Tcondor", "-Mscan", "--autosize", "--cores=2"])[1].current().settings
    text = open_backend(settings, "wy", Path()).describe(JobShape(Resources(4)), 1, Launch(()))
    assert re.findall("request_cpus = (.*)", text)[-1] == "max({2, TARGET.Cpus})" and "--cores" not in text
