"""Tasks go only to workers that have the directory and the libraries that they need."""

import glob
import json
import os
import shlex
import subprocess
import sys
import warnings
from importlib.metadata import version as installed_version
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.harness import until, workyard
from tests.placement.helpers import named_run
from workyard import Executor, Factory, TaskFailed, WorkyardError
from workyard.system import shared_directory
from workyard.system.libraries import versions_of


def notices(capfd, words):
    """Wait for a line with these words, and return all such lines so far."""
    lines = []

    def heard():
        lines.extend(line for line in capfd.readouterr().err.splitlines() if words in line)
        return lines

    return until(heard)


@pytest.mark.parametrize("relayed", [False, True])
def test_a_command_with_no_files_waits_for_a_worker_that_sees_them(
    relayed, worker, hidden, processes, capfd, monkeypatch
):
    Path("a.fq").touch()
    name = "run-relay" if relayed else "run"
    if relayed:
        processes.workyard("worker", "run", "--relay", cwd="/")
    worker(name, under=hidden)
    with named_run() as yard:
        monkeypatch.setenv("MODE", "b")
        waiting = [yard.command("ls; echo $MODE"), yard.command("find . -name '*.fq'")]
        assert yard.command("ls; echo $MODE", outputs={}).result(60).stdout == "\n"
        assert len(notices(capfd, "does not see")) == 1
        why = workyard("explain", "run", 1).stdout
        assert f"does not see {os.getcwd()}" in why and "--input" in why
        worker(name)
        assert [future.result(60).stdout for future in waiting] == ["a.fq\nb\n", "./a.fq\n"]
        assert {future.result(60).stdout for future in [yard.command("ls") for _ in range(20)]} == {"a.fq\n"}
    assert "does not see" not in capfd.readouterr().err


def test_a_stock_worker_is_asked_too(cctools, processes, hidden, tmp_path, capfd):
    Path("a.fq").touch()
    with named_run(insecure=True) as yard:
        words = [
            cctools / "bin/work_queue_worker",
            "--cores=1",
            f"--workdir={tmp_path}",
            "127.0.0.1",
            yard.port,
        ]
        processes.start(*hidden, *words)
        future = yard.command("ls")
        assert notices(capfd, "does not see")
        processes.start(*words)
        assert future.result(60).stdout == "a.fq\n"


def test_a_rule_with_no_files_runs_in_the_directory_and_every_rule_gets_the_environment(worker):
    rules = [{"command": "ls *.json"}, {"command": "echo $MODE > out", "outputs": ["out"]}]
    Path("w.json").write_text(json.dumps({"rules": rules}))
    worker("run", MODE="a")
    done = workyard("flow", "w.json", "--name", "run", env=os.environ | {"MODE": "b"})
    assert (done.returncode, done.stdout, Path("out").read_text()) == (0, "w.json\n", "b\n"), done.stderr


def test_a_run_stops_if_its_own_factory_s_workers_do_not_see_the_directory(hidden, tmp_path):
    flags = ["--on", "local", "--worker-wrapper", shlex.join(hidden), "--scratch", tmp_path / "scratch"]
    done = workyard("run", *flags, "ls {}", ":::", *range(30_000))
    assert done.returncode == 1 and not done.stdout
    assert done.stderr.count("--no-outputs") == 1 and "does not see" in done.stderr, done.stderr


def test_only_the_commands_fail_when_a_program_s_factory_cannot_run_them(hidden, tmp_path):
    with Executor(factory=Factory("local", wrapper=hidden, scratch=tmp_path / "scratch")) as yard:
        with pytest.raises(TaskFailed, match="does not see"):
            yard.command("ls").result(60)
        assert yard.submit(abs, -1).result(60) == 1


def test_a_call_that_looks_in_a_directory_that_it_cannot_see_fails(worker, hidden):
    def scratch():
        os.makedirs("made")
        Path("made/file").write_text("kept")
        text = [path.read_text() for path in Path("made").glob("*")]
        os.remove("made/file")
        warnings.warn("shown with its source line", stacklevel=1)
        return text, os.path.exists("/no/such/file")

    def caught():
        try:
            return open("a.csv").read()
        except Exception:
            return ""

    looks = [
        lambda: glob.glob("*.csv"),
        lambda: glob.glob("data/*.csv"),
        lambda: list(Path().rglob("*.csv")),
        lambda: list(os.walk(".")),
        lambda: os.path.exists("a.csv"),
        lambda: os.access("../a.csv", os.R_OK),
        lambda access=os.access: access("a.csv", os.R_OK),
        lambda: Path("a.csv").is_file(),
        lambda: (Path.cwd() / "data").exists(),
        os.listdir,
        lambda: subprocess.check_output("ls"),
        caught,
    ]
    worker("run", under=hidden)
    with named_run(on_failures="continue") as yard:
        for look in looks:
            with pytest.raises(WorkyardError, match=rf"(?s)does not see .*{os.getcwd()}.*inputs="):
                yard.submit(look).result(60)
        assert yard.submit(scratch).result(60) == (["kept"], False)
        assert yard.options(inputs=[]).submit(looks[0]).result(60) == []


def test_another_node_knows_a_directory_in_which_no_marker_can_be_written():
    Path(".workyard").touch()
    made = replace(shared_directory.make_origin(os.getcwdb(), mark=True), boot_id="another node's")
    assert not made.marker and shared_directory.sees(made)
    assert not shared_directory.sees(replace(made, path=os.path.dirname(made.path)))


def install(site, version):
    """A package whose name is not its module's."""
    site = site / "site-packages"
    (record := site / f"stand_in-{version}.dist-info").mkdir(parents=True)
    (record / "RECORD").write_text("standlib/__init__.py,,\n")
    (site / "standlib").mkdir()
    (site / "standlib/__init__.py").write_text(f"def version(): return {version!r}")
    return str(site)


VERSIONED = """
import os, pathlib, sys, time, workyard
import standlib

def version():
    return standlib.version()

with workyard.Executor("run", bind="127.0.0.1") as yard:
    waiting = [yard.submit(version), yard.submit(abs, -1)]
    print(yard.command("echo commands").result().stdout.strip())
    print(yard.options(check_versions=False).submit(version).result())
    print(yard.options(env={"PYTHONPATH": os.environ["PYTHONPATH"]}).submit(version).result())
    while yard.status().pool.connected < 2:
        time.sleep(0.02)
    print("waiting", [future.done() for future in waiting], flush=True)
    print("then", waiting[0].result(), set(yard.map(lambda _: version(), range(50))))
"""


def test_another_major_version_of_a_library_makes_a_worker_unfit(worker, processes, tmp_path):
    home, old, near = (install(tmp_path / version, version) for version in ("2.4.0", "1.26.4", "2.1.3"))
    for _ in range(2):
        worker("run", PYTHONPATH=old)
    program = processes.python("-c", VERSIONED, env=os.environ | {"PYTHONPATH": home})
    until(lambda: "waiting [" in program.output() or program.poll())
    assert "standlib 1.26.4, where the program has 2.4.0" in workyard("explain", "run", 1).stdout
    worker("run", PYTHONPATH=near)
    assert program.wait(60) == 0
    lines = program.output().splitlines()
    printed = [line for line in lines if not line.startswith(("workyard:", " "))]
    assert printed == ["commands", "1.26.4", "2.4.0", "waiting [False, False]", "then 2.1.3 {'2.1.3'}"]
    said = program.output()
    assert [said.count(words) for words in ("standlib 1.26.4", "check_versions", "standlib 2.1.3")] == [
        1,
        1,
        1,
    ]


def test_versions_are_those_that_pip_knows():
    packages = {"msgspec": "msgspec", "_pytest": "pytest", "blake3": "blake3"}
    found = versions_of([*packages, "json", "no_such_module"], sys.path)
    assert found == {module: installed_version(package) for module, package in packages.items()}
