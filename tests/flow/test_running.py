"""Where rules run, and what they are given."""

import os
import shlex
import shutil
import socket
from pathlib import Path

import psutil
import pytest

from tests.flow.helpers import flow, ran, rule, write
from tests.harness import WORKYARD, until, workyard

EXAMPLES = Path(__file__).parents[2] / "examples/workflows"


def test_remote_rules_get_sandboxes_and_local_ones_stay_here(processes):
    Path("données").mkdir()
    Path("données/in").write_text("1\n")
    renamed = {
        "command": "(cat i; ls; echo $WHERE $CORES $SENT) > o; echo printed",
        "inputs": [{"dag_name": "données/in", "task_name": "i"}],
        "outputs": [{"dag_name": "deep/a", "task_name": "o"}],
        "resources": {"cores": 2},
    }
    write(renamed, rule("b", "deep/a", command="echo $PWD $WHERE > b", local_job=True))
    processes.workyard("worker", "scan", "--cores", 2, "--env", "WHERE=there")
    done = workyard(
        "flow", "w.json", "--name", "scan", "--send-environment", env=os.environ | {"SENT": "sent"}
    )
    assert (done.returncode, done.stdout) == (0, "printed\n"), done.stderr
    assert Path("deep/a").read_text().split() == ["1", "i", "o", "there", "2", "sent"]
    assert Path("b").read_text().split() == [os.getcwd()]
    assert "2 up to date" in workyard("flow", "w.json", env=os.environ | {"SENT": "sent"}).stderr


def test_on_a_manager_that_is_already_running(processes):
    processes.workyard("serve", "pool")
    processes.workyard("worker", "pool", "--cores", 1)
    until(lambda: workyard("status", "pool").returncode == 0)
    write(rule("a"), rule("b", "a", local_job=True))
    flow("--to", "pool")
    assert Path("b").read_text() == "b\na\n"
    assert "2 up to date" in flow("--to", "pool").stderr


def test_sub_workflows():
    Path("sub.jx").write_text('{"rules": [{"command": "echo " + x / 4 + " > " + name, "outputs": [name]}]}')
    Path("sub.mf").write_text("c: a b\n\tcat a b > c\n")
    subs = [{"workflow": "sub.jx", "args": {"name": name, "x": 2.0}, "outputs": [name]} for name in "ab"]
    write(*subs)
    flow()
    Path("top.mf").write_text("c: a b\n\tMAKEFLOW sub.mf\n")
    flow(name="top.mf")
    assert Path("c").read_text() == "0.5\n0.5\n"
    flow("--clean")
    assert not Path("a").exists()
    assert not list(Path(".workyard").glob("sub.jx*"))


def test_wrappers_and_containers(monkeypatch):
    os.mkdir("bin")
    for runtime in ("singularity", "docker"):
        Path("bin", runtime).write_text('#!/bin/sh\necho "$@" > called\nshift $(($# - 3))\nexec "$@"\n')
        os.chmod(f"bin/{runtime}", 0o755)
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{os.environ['PATH']}")
    write({"command": "echo \"$X\" '$X' > a", "outputs": ["a"]})

    flow("--wrapper", "env X=wrapped", "--wrapper", "{} && touch note.%%", "--wrapper-output", "note.%%")
    assert Path("a").read_text() == "wrapped $X\n"
    assert Path("note.0").exists()
    flow("--singularity", "lab.sif", "--singularity-opt=--nv")
    assert Path("called").read_text().startswith(f"exec --home {os.getcwd()} --nv lab.sif sh -c")
    flow("--docker", "lab:1")
    assert f"-w {os.getcwd()}" in Path("called").read_text()
    assert Path("a").read_text() == " $X\n"


def test_workers_from_a_factory():
    write(rule("a"), rule("b", "a"))
    flow("--on", "local", "--max-workers", 1)
    assert ran() == ["a", "b"]


def test_examples():
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    flow(name="words.makeflow")
    assert Path("top.txt").read_text().startswith("6 the\n3 fox\n")
    flow(name="pi.jx")
    assert "3 ran, 8 up to date" in flow("--jx-define", "SAMPLES=10", name="pi.jx").stderr
    assert float(Path("pi.txt").read_text()) == pytest.approx(3.1416, abs=0.03)


def test_a_listed_name_that_is_not_utf_8():
    os.mkdir("in")
    Path(os.fsdecode(b"in/caf\xe9")).write_text("x")
    each = '{"command": "cp in/" + f + " " + f, "inputs": ["in/" + f], "outputs": [f]}'
    Path("w.jx").write_text(f'{{"rules": [{each} for f in listdir("in")]}}')
    flow(name="w.jx")
    assert Path(os.fsdecode(b"caf\xe9")).read_text() == "x"
    assert "1 up to date" in flow(name="w.jx").stderr


def test_a_workflow_that_includes_itself_ends():
    Path("w.mf").write_text("a:\n\tMAKEFLOW w.mf\n")
    assert "is in use" in flow(name="w.mf", status=1).stderr


def test_no_rules():
    write()
    assert "0 rules: nothing to do" in flow().stderr


def test_a_workflow_with_only_its_own_worker_says_that_it_needs_others(processes):
    write(rule("a"), rule("b", "a", local_job=True))
    running = processes.workyard("flow", "w.json", "--name", "scan")
    until(lambda: "Start one with: workyard worker scan" in running.output())
    assert "fits no" not in running.output()


def test_a_local_worker_that_is_told_to_stop_is_replaced(processes):
    write(rule("a", command="[ $WORKYARD_ATTEMPT = 2 ] || sleep 60; touch a"))
    running = processes.workyard("flow", "w.json", "--grace", "0")
    until(ran)
    [worker] = [one for one in psutil.Process(running.pid).children() if one.name() == "yard-worker"]
    worker.terminate()

    assert running.wait(60) == 0, running.output()
    assert os.path.exists("a")


@pytest.mark.parametrize("flags", [[], ["--name", "w"]], ids=["private", "named"])
def test_local_rules_do_not_wait_for_a_worker_that_was_drained(flags):
    drain = shlex.join([*WORKYARD, "drain", "w" if flags else "w.json", socket.gethostname()])
    write(rule("a", command=f"{drain}; touch a", local_job=True), rule("b", "a", local_job=True))
    done = workyard("flow", "w.json", *flags)
    assert done.returncode and "the local worker was drained" in done.stderr
    assert ran() == ["a"]
    flow(*flags)
    assert ran() == ["b"]
