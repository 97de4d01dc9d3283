import os
from pathlib import Path

import pytest

from tests.harness import until, workyard
from workyard import Executor
from workyard.catalog import registry
from workyard.cli.main import main

GATED = "until [ -e gate ]; do sleep 0.02; done"


@pytest.fixture
def command(capfd):
    """Run a command in this process, which spares starting one. Gives its status, stdout and stderr."""
    return lambda *words: (main(list(words)), *capfd.readouterr())


def test_submitted_commands_run_on_a_served_factory_and_are_waited_for(command, monkeypatch):
    assert workyard("serve", "pool", "--detach", "--on", "local", "--worker-cores", 2).returncode == 0
    monkeypatch.setenv("WORD", "given")
    words = ["sh", "-c", f'{GATED}; echo "$WORD" "$@" > out', "sh", "a  b", "--", "$(x)"]
    assert command("submit", "pool", "--key", "first", "--", *words) == (0, "1\n", "")
    assert command("submit", "pool", "--", "echo no >&2; exit 3") == (0, "1.1\n", "")
    status, _, said = command("wait", "pool", "1.1")
    assert status == 1 and "workyard explain pool 1.1" in said
    until(lambda: command("wait", "pool", "1", "1.1", "--poll") == (0, "running\nfailed\n", ""))
    Path("gate").touch()
    assert command("wait", "pool", "1") == (0, "", "")
    assert Path("out").read_text() == "given a  b -- $(x)\n"
    assert command("wait", "pool")[0] == 1
    until(lambda: os.listdir(".workyard") == ["pool"])

    assert command("submit", "pool", "--feature", "none", "--", "true")[1] == "2.1\n"
    assert command("wait", "pool", "2.1", "--poll")[1] == "waiting\n"
    command("serve", "pool", "--stop")
    until(lambda: not registry.managers())
    monkeypatch.chdir(Path.cwd().parent)
    until(lambda: command("wait", "pool", "1", "2.1", "--poll")[1] == "succeeded\nstopped\n")
    status, _, said = command("wait", "pool")
    assert status == 1 and "3 tasks: 1 unfinished, 1 succeeded, 1 failed" in said
    assert Executor.connect("pool").future("first").result().exit_code == 0
    for words, why in [
        (["wait", "pool", "7"], "pool has no task 7"),
        (["wait", "nowhere"], "no run called 'nowhere'"),
        (["submit", "nowhere", "--", "true"], "no manager named 'nowhere'"),
        (["submit", "pool", "--", "true"], "has ended"),
        (["submit", "pool", "--cores", "2", "true"], "must end with --"),
        (["submit", "pool"], "there is no command"),
    ]:
        status, printed, said = command(*words)
        assert (status, printed) == (2, "") and why in said and said.count("workyard:") == 1


def test_a_detached_list_returns_at_once_and_ends_by_itself(command):
    refused = workyard("run", "--detach", "--cores", "many", "echo", ":::", "a")
    assert (refused.returncode, refused.stdout) == (2, "") and "many" in refused.stderr
    assert not os.listdir()
    started = workyard("run", "--detach", "--on", "local", "-k", f"{GATED}; echo {{}}", input="a\nb\n")
    assert started.returncode == 0, started.stderr
    (name,) = started.stdout.split()
    assert command("wait", name, "2", "--poll")[1] in ("waiting\n", "running\n")
    Path("gate").touch()
    assert command("wait", name) == (0, "", "")
    assert not registry.managers() and Path(".workyard", name, "output").read_text() == "a\nb\n"
    assert "2 succeeded" in Path(".workyard", name, "log").read_text()


def test_waiting_for_a_detached_workflow_judges_its_latest_version(command):
    for last, status in (("c:\n\tfalse\n", 1), ("d: a\n\tcp a d\n", 0)):
        Path("w.makeflow").write_text(f"a:\n\t{GATED}; echo x > a\n{last}")
        assert workyard("flow", "w.makeflow", "--detach").stdout == "w.makeflow\n"
        Path("gate").touch()
        assert command("wait", "w.makeflow")[0] == status
    assert Path("d").read_text() == "x\n"
