"""Tasks get the program's environment on the user's own workers, and nobody else gets it."""

import asyncio
import json
import os
import signal
import stat
import sys
from pathlib import Path

import pytest

from tests.harness import until, workyard
from tests.placement.helpers import named_run
from workyard import Executor, Factory, TaskFailed, WorkyardError
from workyard.auth.tickets import issue_ticket
from workyard.catalog import registry
from workyard.model.offer import Offer
from workyard.model.resources import Resources
from workyard.model.survey import Finding
from workyard.wire import messages as m
from workyard.wire.dial import dial

SECRET = f"hunter2-{0x5F3A9C:x}"
"""Not a literal, since a run keeps the source of this module for replay."""


def variables_of(yard):
    """As a command has them, once it is known that a function has the same."""
    printed = yard.command("env -0").result(60).stdout
    found = dict(entry.split("=", 1) for entry in printed.split("\0") if entry)
    called = yard.submit(lambda: (json.dumps(0), dict(os.environ))[1]).result(60)
    shared = found.keys() - {"_", "SHLVL", "WORKYARD_TASK", "WORKYARD_ATTEMPT"}
    assert {name: called.get(name) for name in shared} == {name: found[name] for name in shared}
    return found


def files_that_tell(*directories):
    files = [path for directory in directories for path in Path(directory).rglob("*") if path.is_file()]
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def test_the_program_s_variables_replace_all_but_the_worker_s_own(worker, monkeypatch):
    theirs = {"MODE": "a", "STALE": "1", "KEPT": "worker", "SLURM_JOB_ID": "7", "LD_LIBRARY_PATH": "/node"}
    worker("run", "--env", "KEPT", "--env", "SET=worker", "--env", "UNSET", **theirs)
    ours = dict.fromkeys(
        ["MODE", "KEPT", "SET", "UNSET", "SLURM_JOB_ID", "PBS_JOBID", "LD_LIBRARY_PATH"], "b"
    )
    for name, value in (ours | {"ODD": "x=\n'", "TOKEN": SECRET}).items():
        monkeypatch.setenv(name, value)
    with named_run() as yard:
        found = variables_of(yard)
        assert {name: found.get(name) for name in [*theirs, *ours, "ODD"]} == {
            "MODE": "b",
            "ODD": "x=\n'",
            "STALE": None,
            "KEPT": "worker",
            "SET": "worker",
            "UNSET": None,
            "SLURM_JOB_ID": "7",
            "PBS_JOBID": None,
            "LD_LIBRARY_PATH": "/node",
        }
        assert yard.command("echo $MODE", env={"MODE": "c"}).result(60).stdout == "c\n"


@pytest.mark.parametrize("name", [None, "run"])
def test_each_task_has_the_environment_of_the_moment_it_was_submitted(name, worker, monkeypatch):
    if name:
        worker(name, STEP="worker")
    with Executor(name, **{"bind": "127.0.0.1"} if name else {"local_cores": 1}) as yard:
        futures = []
        for step in ("1", "2", None, "1"):
            monkeypatch.setenv("STEP", step) if step else monkeypatch.delenv("STEP")
            futures.append((yard.submit(os.getenv, "STEP"), yard.command("printf %s $STEP")))
        got = [(call.result(60), command.result(60).stdout) for call, command in futures]
    assert got == [("1", "1"), ("2", "2"), (None, ""), ("1", "1")]


def test_what_a_factory_s_job_sets_stays_the_worker_s(monkeypatch):
    for name in ("CHANGED", "SAME", "REMOVED", "GIVEN", "MODE", "STALE"):
        monkeypatch.setenv(name, "factory")
    Path("site.sh").write_text("export CHANGED=set-up NEW=set-up; unset REMOVED")
    factory = Factory(
        "local",
        cores=1,
        env={"GIVEN": "env"},
        setup=["set -u", f". {Path('site.sh').absolute()}", "export SAME=factory"],
        wrapper=["env", "FROM_NODE=node"],
    )
    with Executor(factory=factory) as yard:
        yard.command("true").result(60)
        for name in (names := ("CHANGED", "NEW", "SAME", "REMOVED", "GIVEN", "MODE")):
            monkeypatch.setenv(name, "program")
        monkeypatch.delenv("STALE")
        found = variables_of(yard)
    wanted = ["set-up", "set-up", "factory", None, "env", "program", None, "node"]
    assert [found.get(name) for name in (*names, "STALE", "FROM_NODE")] == wanted


def test_a_restarted_pool_still_has_it_and_nothing_else_shows_it(processes, worker, tmp_path):
    pool = processes.workyard("serve", "pool", "--bind", "127.0.0.1")
    until(registry.managers)
    line = "echo $TOKEN | rev > {}"
    sent = workyard("run", "--to", "pool", "--detach", line, ":::", "out", env=os.environ | {"TOKEN": SECRET})
    assert sent.returncode == 0, sent.stderr
    (stored,) = until(lambda: list(Path(".workyard/pool/environments").glob("[!.]*")))
    assert not files_that_tell(tmp_path, os.environ["WORKYARD_HOME"])
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    for words in (["status", "pool", "--json"], ["explain", "pool", "1"], ["doctor", "pool"]):
        shown = workyard(*words)
        assert shown.stdout and SECRET not in shown.stdout + shown.stderr

    pool.send_signal(signal.SIGKILL)
    pool.wait()
    processes.workyard("serve", "pool", "--bind", "127.0.0.1", "--resume")
    worker("pool")
    until(lambda: Path("out").exists() and Path("out").read_text())
    assert Path("out").read_text() == SECRET[::-1] + "\n"
    assert not files_that_tell(tmp_path)


def test_a_workflow_s_journal_never_holds_it(worker, tmp_path):
    Path("w.makeflow").write_text("out:\n\tprintenv TOKEN | rev > out\n")
    worker("run")
    words = ["flow", "w.makeflow", "--name", "run", "--send-environment"]
    assert workyard(*words, env=os.environ | {"TOKEN": SECRET}).returncode == 0
    assert Path("out").read_text() == SECRET[::-1] + "\n" and not files_that_tell(tmp_path)


def test_a_lost_temporary_result_is_made_again_with_it_after_a_resume(worker, monkeypatch):
    def make():
        return os.environb[b"TOKEN"][::-1] * 20_000

    monkeypatch.setenv("TOKEN", SECRET)
    for resume in (False, True):
        process = worker("run", TOKEN="the worker's")
        with Executor("run", bind="127.0.0.1", resume=resume) as yard:
            made = yard.options(temporary=True).submit(make)
            start = yard.submit(lambda data, count: data[:count], made, 5 + resume).result(60)
        assert start == SECRET.encode()[::-1][: 5 + resume]
        assert not files_that_tell(Path.cwd())
        process.terminate()
        process.wait()


def test_a_ticket_holder_must_show_that_it_can_read_the_user_s_files(monkeypatch):
    async def specs_sent(yard, name, prove):
        address = [("127.0.0.1", yard.port)]
        channel = await dial(address, issue_ticket("run", address).credentials, m.ToWorker, 30)
        channel.send(
            m.Join(m.VERSION, Offer(worker=name, host=name, resources=Resources(1), local=not prove))
        )
        while not isinstance(message := await channel.receive(), m.Run):
            if isinstance(message, m.Inspect):
                proof = prove(Path(os.fsdecode(message.survey.origin.marker)))
                channel.send(m.Inspected(message.survey, Finding(True, True, proof)))
        channel.abort()
        return message.specs

    monkeypatch.setenv("TOKEN", SECRET)
    with named_run() as yard:
        yard.command("true")
        claims = {"local": None, "guess": lambda marker: bytes(marker), "read": Path.read_bytes}
        told = {name: SECRET in repr(asyncio.run(specs_sent(yard, name, claims[name]))) for name in claims}
    assert told == {"local": False, "guess": False, "read": True}


def test_where_it_does_not_travel_a_read_of_a_missing_variable_raises(worker, hidden, monkeypatch, project):
    worker("run", under=hidden)
    monkeypatch.setenv("SCALE", "5")
    monkeypatch.setenv("MPLBACKEND", "agg")
    Path("scale_config.py").write_text("import os\nSCALE = int(os.environ.get('SCALE', 1))")
    monkeypatch.syspath_prepend(project)
    monkeypatch.delitem(sys.modules, "scale_config", raising=False)
    import scale_config

    def caught():
        try:
            return os.environ["SCALE"]
        except Exception:
            return "1"

    with named_run(on_failures="continue") as yard:
        for function in (
            lambda: scale_config.SCALE,
            lambda: os.getenv("SCALE"),
            lambda: "SCALE" in os.environ,
        ):
            with pytest.raises(WorkyardError, match=r"(?s)reads the variable SCALE.*env="):
                yard.submit(function).result(60)
        with pytest.raises(TaskFailed, match="reads the variable SCALE"):
            yard.submit(caught).result(60)
        assert yard.options(env={"SCALE": 5}).submit(lambda: scale_config.SCALE).result(60) == 5
        assert yard.options(env={"SCALE": None}).submit(caught).result(60) == "1"
        assert yard.submit(lambda: os.getenv("IN_NEITHER")).result(60) is None
        assert yard.command("echo $SCALE", outputs={}).result(60).stdout == "\n"


def test_another_program_of_the_same_name_is_named_once(worker):
    for where in ("home", "node"):
        Path(where).mkdir()
        Path(where, "aligner").write_text(f"#!/bin/sh\necho {where}\n")
        Path(where, "aligner").chmod(0o755)
    home, node = (f"{Path(where).absolute()}:{os.environ['PATH']}" for where in ("home", "node"))
    worker("run", PATH=node)
    line = "sleep 0.1; if true {}; then timeout 60 'aligner' | cat; fi"
    done = workyard("run", "--name", "run", line, ":::", *"abcd", env=os.environ | {"PATH": home})
    assert done.stdout == "node\n" * 4
    (said,) = [line for line in done.stderr.splitlines() if "keeps its own PATH" in line]
    assert "node/aligner on " in said and "home/aligner here" in said
