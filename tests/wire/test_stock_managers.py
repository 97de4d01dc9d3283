"""Workyard's worker, serving stock's Python module, Makeflow and factory."""

import json
import os
from pathlib import Path

import pytest

from tests.harness import until
from tests.wire.peers import read_port, stock_program


@pytest.fixture
def manager(processes, cctools):
    def start(*words):
        program, port = stock_program(processes, cctools, "stock_program.py", *words)
        program.port = port
        program.seen = lambda: program.wait(120) or json.loads(Path("seen.json").read_text())
        return program

    return start


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("password", [False, True])
def test_files_make_the_round_trip(manager, dropin_worker, password_file, workdir, password, tls):
    Path("in").write_bytes(large := os.urandom(3_000_000))
    program = manager("files", *["tls"] * tls, *[password_file] * password)
    admission = ["-P", password_file] if password else ["--insecure"]
    worker = dropin_worker(*admission, *["--ssl"] * tls, "127.0.0.1", program.port)
    assert program.seen() == ["SUCCESS", 0, "out\nerr\n"]
    assert Path("out").read_bytes() == large * 2
    assert worker.wait(60) == 0
    assert not os.listdir(workdir)


def test_a_program_cannot_tell_the_two_workers_apart(
    manager, dropin_worker, stock_worker, cctools, monkeypatch
):
    monkeypatch.setenv("PATH", f"{cctools}/bin:{os.environ['PATH']}")
    seen = []
    for start in (lambda port, *flags: dropin_worker("--insecure", *flags, "127.0.0.1", port), stock_worker):
        Path(f"run-{len(seen)}").mkdir()
        monkeypatch.chdir(f"run-{len(seen)}")
        program = manager("behaviour")
        start(program.port, "--feature", "big mem")
        seen.append(program.seen())
    assert seen[0] == seen[1]
    assert (seen[0]["python"], seen[0]["files"]) == (1024, ["kept\n", "spaced\n"])


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        ("limits", {"late": ["END_TIME", 9], "slow": ["MAX_WALL_TIME", 9]}),
        ("escaped", ["SUCCESS", "back\n"]),
        ("watch", "early\nlate\n"),
        ("coprocess", ["SUCCESS", 0, '{"Result": 5, "StatusCode": 200}']),
    ],
)
def test_limits_watched_outputs_and_coprocesses(manager, processes, scenario, expected):
    program, adder = manager(scenario), Path(__file__).with_name("adder.py")
    processes.workyard("worker", f"127.0.0.1:{program.port}", "--insecure", "--coprocess", adder)
    assert program.seen() == expected


def test_a_stock_manager_is_not_served_unless_the_user_says_so(manager, dropin_worker):
    Path("in").touch()
    program = manager("files")
    from workyard.auth import keys

    keys.secret()
    worker = dropin_worker("127.0.0.1", program.port)
    until(lambda: "give a password file or --insecure" in worker.output())
    assert program.poll() is None


@pytest.mark.parametrize(
    ("flags", "said"), [(["-P", "other"], "is different"), (["--insecure"], "wants a password")]
)
def test_a_wrong_password_ends_the_worker(manager, dropin_worker, password_file, flags, said):
    Path("other").write_text("guess")
    worker = dropin_worker(*flags, "127.0.0.1", manager("files", password_file).port)
    assert worker.wait(60) == 0
    assert said in worker.output()


def test_makeflow_finds_its_intermediate_files_in_the_cache(processes, cctools, dropin_worker, password_file):
    Path("Makeflow").write_text(
        "b: a\n\ttr a-z A-Z <a >b\n\nd: b\n\tmkdir d; cp b d/c\n\ne: d\n\tcat d/c d/c >e\n"
    )
    Path("a").write_text("text\n")
    makeflow = processes.start(
        cctools / "bin/makeflow", "-T", "wq", "-Z", "port", "--password", password_file
    )
    dropin_worker("-P", password_file, "127.0.0.1", read_port("port"))
    assert makeflow.wait(120) == 0
    assert Path("e").read_text() == "TEXT\nTEXT\n"


def test_the_stock_factory_starts_it_by_name(processes, cctools, password_file, monkeypatch):
    from workyard.workqueue.dropin import lay_out

    processes.workyard("catalog", "--port", 0, "--port-file", "catalog", "--bind", "127.0.0.1")
    monkeypatch.setenv("CATALOG_HOST", f"127.0.0.1:{read_port('catalog')}")
    Path("Makeflow").write_text("out:\n\techo $$WORKYARD_WORKSPACE >out\n".replace("$$", "\\$"))
    shared = ["-M", "flow", "--password", password_file]
    makeflow = processes.start(cctools / "bin/makeflow", "-T", "wq", "-p", 0, *shared)
    binary = Path(lay_out(), "bin/work_queue_worker")
    processes.start(
        cctools / "bin/work_queue_factory",
        *[
            "-T",
            "local",
            "-w",
            1,
            "-W",
            1,
            "--cores",
            1,
            "--factory-name",
            "f",
            "--worker-binary",
            binary,
            *shared,
        ],
    )
    assert makeflow.wait(120) == 0
    assert "workyard-" in Path("out").read_text()


def test_a_foreman_takes_a_stock_managers_files_to_both_kinds_of_worker(
    manager, dropin_worker, stock_worker, password_file
):
    Path("in").write_text("line\n" * 20_000)
    program = manager("many", password_file)
    foreman = dropin_worker("-P", password_file, "-Z", "below", "127.0.0.1", program.port)
    port = read_port("below")
    workers = [dropin_worker("127.0.0.1", port), stock_worker(port, "-P", password_file)]
    assert program.seen() == list(range(100))
    assert foreman.wait(60) == 0
    until(lambda: any(worker.poll() == 0 for worker in workers))
