"""A new user's slips get a message that names the cause, and run nothing."""

import shlex
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from tests.harness import workyard
from workyard import BadInput, Executor


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run 'touch {}' ran", "put ::: before them"),
        ("run 'touch {}' ::: ran -n", "-n comes after :::"),
        ("run 'touch {}' ::: ran -j4", "-j4 comes after :::"),
        ("run 'touch {}' ::: ran --dry", "--dry comes after :::"),
        ("run 'touch {}' --dry ::: ran", "--dry could be --dry-run"),
        ("run -n 'touch {}' ::: ran", "--dry-run prints the commands"),
        ("run --ok-exit 0-1 touch ::: ran", "not a list of exit codes"),
        ("run -f missing.txt", "workyard: missing.txt: No such file or directory\n"),
        ("flow w.jx --jx-define SIZ=2", "sets SIZ, which w.jx never uses"),
        ("flow Makefile", "Makefile:1:1: an assignment is NAME=VALUE"),
        ("worker localhost 9123", "workyard worker localhost:9123"),
    ],
)
def test_a_slip_at_the_shell(line, said):
    Path("w.jx").write_text(
        '{"define": {"SIZE": 1}, "rules": [{"command": "touch ran", "outputs": ["ran"]}]}'
    )
    Path("Makefile").write_text("SIZE := 1\nran:\n\ttouch ran\n")
    done = workyard(*shlex.split(line), stdin=subprocess.DEVNULL)
    assert done.returncode == 2 and said in done.stderr
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("run 'sim {}' -j2 --dry-run ::: -1 --fast -O2", "sim -1\nsim --fast\nsim -O2\n"),
        ("run --dry-run 'sim x' --seed {} ::: 1", "sim x --seed 1\n"),
        ("run --dry-run -- sim ::: -j", "sim -j\n"),
        ("help run", "usage: workyard run"),
    ],
)
def test_what_only_looks_like_a_slip(line, printed):
    assert workyard(*shlex.split(line)).stdout.startswith(printed)


@pytest.mark.parametrize(
    ("arguments", "said"), [({"name": 4}, r"local_cores=4"), ({"factory": "slurm"}, r"workyard.Factory")]
)
def test_a_slip_in_starting_an_executor(arguments, said):
    with pytest.raises(BadInput, match=said):
        Executor(**arguments)


def test_what_python_users_write_by_habit(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("home").mkdir()
    Path("home/in").write_text("kept")
    with Executor(local_cores=1) as yard:
        with pytest.raises(BadInput, match=r"9 is not a function\n.*submit\(f, x\)"):
            yard.submit(pow(3, 2))
        yard.command("cp in a", inputs=["~/in"], outputs={"a": "~/a"}, timeout=timedelta(minutes=5)).result()
    assert workyard("run", "--input", "~/in", "--output", "~/{}", "cp in {}", ":::", "b").returncode == 0
    assert [Path("home", name).read_text() for name in "ab"] == ["kept", "kept"]
    assert not Path("~").exists()
