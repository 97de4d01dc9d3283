"""Resume reuses exactly what still stands. Each task notes in `ran` that it ran."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.faults.cluster import lines
from tests.harness import is_alive, until, workyard
from workyard import Executor
from workyard.catalog import registry


def noted(word):
    return f"echo {word} >> {os.path.abspath('ran')}"


def ran():
    """What has run since the last call."""
    words = Path("ran").read_text().split() if os.path.exists("ran") else []
    Path("ran").write_text("")
    return sorted(words)


def resumed():
    return Executor(name="r", resume=True, local_cores=2)


def test_identical_calls_stay_distinct_and_keep_their_results(capfd):
    def draw(count):
        with resumed() as yard:
            return [future.result(60) for future in [yard.submit(os.urandom, 8) for _ in range(count)]]

    first, second, third = draw(50), draw(60), draw(60)

    assert second[:50] == first
    assert len(set(second)) == 60
    assert third == second
    assert "reused 50 of 60 tasks; to run: 10 new or changed" in capfd.readouterr().err


def test_only_what_changed_and_its_dependants_run_again():
    def pipeline(last="cat", env=None):
        with resumed() as yard:
            a = yard.command(f"{noted('a')}; cp in out", inputs={"in": "source"}, outputs={"out": "a"})
            yard.command(
                f"{noted('b')}; {last} in > out", inputs={"in": "a"}, outputs={"out": "b"}, after=[a]
            )
            yard.command(noted("c"), env=env or {})
        return ran()

    Path("source").write_text("one")
    assert pipeline() == ["a", "b", "c"]
    assert pipeline() == []
    os.utime("source")
    assert pipeline() == []
    Path("source").write_text("two")
    assert pipeline() == ["a", "b"]
    assert pipeline("tac") == ["b"]
    assert pipeline("tac", {"X": "1"}) == ["c"]
    Path("b").write_text("spoiled")
    assert pipeline("tac") == ["b"]
    os.unlink("a")
    assert pipeline("tac") == ["a", "b"]
    assert Path("b").read_text() == "two"


def test_a_file_that_an_argument_names_is_watched():
    def size():
        with resumed() as yard:
            return yard.submit(os.path.getsize, "data").result(60)

    for text in ("a", "abc"):
        Path("data").write_text(text)
        assert size() == len(text)
    os.unlink("data")
    with pytest.raises(FileNotFoundError):
        size()


@pytest.mark.parametrize("path", ["data", "./data", "in/../data", "~/data", Path("data")])
def test_a_file_that_only_the_last_of_many_rows_names_is_watched(path, monkeypatch):
    def size(rows):
        return subprocess.getoutput(f"wc -c < {rows[-1]['file']}")

    monkeypatch.setenv("HOME", os.getcwd())
    os.mkdir("in")
    rows = [*({"file": f"gene{n}", "n": n} for n in range(20_000)), {"file": path}]
    for text in ("a", "abc"):
        Path("data").write_text(text)
        with resumed() as yard:
            assert yard.submit(size, rows).result(60) == str(len(text))


def test_a_file_that_bytes_name_is_watched():
    table = {"file": b"held"}

    def read(path):
        return subprocess.check_output(["cat", path])

    for text in (b"a", b"abc"):
        for name in ("given", "listed", "held", "constant"):
            Path(name).write_bytes(text)
        with resumed() as yard:
            futures = [
                yard.submit(read, b"given"),
                yard.submit(lambda names: read(names[-1]), [*[b"\0\xff"] * 50, b"listed"]),
                yard.submit(lambda: read(table["file"])),
                yard.submit(lambda: read(b"constant")),
            ]
            assert [future.result(60) for future in futures] == [text] * 4


def test_a_failure_is_run_again_and_its_dependant_with_it():
    def chain():
        with resumed() as yard:
            parent = yard.command(f"{noted('parent')}; test -e $PWD/go")
            child = yard.command(noted("child"), after=[parent])
        return ran(), child.exception() is None

    assert chain() == (["parent"], False)
    Path("go").touch()
    assert chain() == (["child", "parent"], True)
    assert chain() == ([], True)


def test_a_reused_value_reaches_a_new_dependant_even_if_large():
    with resumed() as yard:
        value = yard.submit(os.urandom, 1_000_000).result(60)
    with resumed() as yard:
        assert yard.submit(bytes.hex, yard.submit(os.urandom, 1_000_000)).result(60) == value.hex()


def test_a_fresh_start_sets_an_unfinished_run_aside_where_it_can_still_be_resumed(capfd):
    with Executor(name="r", local_cores=1) as yard:
        value = yard.submit(os.urandom, 100_000).result(60)
        yard.command("false")
    with Executor(name="r", local_cores=1) as yard:
        assert yard.submit(os.urandom, 100_000).result(60) != value

    (aside,) = Path(".workyard").glob("r.2*")
    assert aside.name in capfd.readouterr().err
    with Executor(name=aside.name, resume=True) as yard:
        assert yard.submit(os.urandom, 100_000).result(60) == value


@pytest.mark.parametrize("harm", ["cut", "changed byte"])
def test_a_harmed_journal_costs_only_what_was_harmed(harm):
    def draw():
        with resumed() as yard:
            return [yard.submit(os.urandom, 500).result(60) for _ in range(20)]

    first = draw()
    journal = Path(".workyard/r/journal")
    data = journal.read_bytes()
    place = data.index(first[10])
    journal.write_bytes(
        data[:place] + (b"" if harm == "cut" else bytes([data[place] ^ 1]) + data[place + 1 :])
    )

    second = draw()
    same = [old == new for old, new in zip(first, second, strict=True)]
    assert same == [True] * 10 + [False] + [harm != "cut"] * 9
    assert draw() == second


def test_the_journal_does_not_grow_with_each_rerun():
    def fail_all():
        with Executor(name="r", resume=True, local_cores=2, on_failures="continue") as yard:
            for number in range(100):
                yard.submit(int, f"x{number}")
        return Path(".workyard/r/journal").stat().st_size

    sizes = [fail_all() for _ in range(4)]
    assert sizes[3] < 1.25 * sizes[1]


DRAW = """
import os, workyard
with workyard.Executor(name="r", resume=True) as yard:
    for _ in range(100):
        print(yard.submit(os.urandom, 5000).result()[:8].hex(), flush=True)
"""


def test_a_full_disk_is_named_and_loses_nothing_already_reported(processes):
    processes.workyard("worker", "r", "--cores", 1)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    command = [sys.executable, "-c", DRAW]
    full = subprocess.run(command, preexec_fn=limit, capture_output=True, text=True, timeout=120)
    assert full.returncode != 0
    assert "cannot write the journal" in full.stderr
    assert 0 < len(full.stdout.split()) < 100

    roomy = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert roomy.stdout.startswith(full.stdout)
    assert len(roomy.stdout.split()) == 100


SERVED = """
import os, sys, workyard
with workyard.Executor.connect("s", resume=True) as yard:
    slow = yard.command(f"echo slow >> ran; until test -e go; do sleep 0.05; done; echo ok")
    after = yard.command("echo after >> ran", after=[slow])
    print(slow.result().stdout, after.result().exit_code)
"""


def test_a_served_run_outlives_its_client_a_logout_and_its_own_death(processes):
    server = processes.workyard("serve", "s")
    processes.workyard("worker", "s", "--cores", 1)
    until(registry.managers)
    client = processes.python("-c", SERVED)
    until(lambda: os.path.exists("ran"))
    client.kill()
    server.send_signal(signal.SIGHUP)
    assert workyard("status", "s").returncode == 0
    server.kill()
    server.wait()

    server = processes.workyard("serve", "s", "--resume")
    until(lambda: "serving" in server.output())
    client = processes.python("-c", SERVED)
    until(lambda: "taken over" in client.output())
    Path("go").touch()

    assert client.wait(60) == 0
    assert "ok\n 0" in client.output()
    assert ran() == ["after", "slow"]
    assert workyard("serve", "s", "--stop").returncode == 0
    assert server.wait(60) == 0


def test_clients_that_resume_at_once_do_not_cancel_each_others_tasks(processes):
    processes.workyard("serve", "s")
    until(registry.managers)
    with Executor.connect("s", resume=True) as first:
        future = first.command("echo done")
        first.status()
        with Executor.connect("s", resume=True) as second:
            twin = second.command("echo done")
            second.status()
            twin.cancel()
        processes.workyard("worker", "s", "--cores", 1)
        assert future.result(60).stdout == "done\n"


def test_a_detached_manager_returns_once_it_serves():
    assert "serving s" in workyard("serve", "s", "--detach").stderr
    try:
        assert workyard("serve", "s", "--detach").returncode == 2
    finally:
        assert workyard("serve", "s", "--stop").returncode == 0
    until(lambda: not registry.managers())


def test_a_copied_run_is_checked_against_its_own_files(monkeypatch):
    def read():
        with resumed() as yard:
            futures = [yard.command(f"{noted(side)}; cat {side}/data") for side in "ab"]
            return [future.result(60).stdout for future in futures]

    log = os.path.abspath("ran")
    noted = f"echo {{}} >> {log}".format
    for side in "ab":
        Path("first", side).mkdir(parents=True)
        Path("first", side, "data").write_text("old")
    monkeypatch.chdir("first")
    read()
    shutil.copytree(".", "../copy")
    monkeypatch.chdir("../copy")
    Path("b/data").write_text("newer")

    assert read() == ["old", "newer"]
    assert sorted(lines(log)) == ["a", "b", "b"]


def test_one_command_in_two_directories_is_two_tasks(monkeypatch, tmp_path):
    def where(*names):
        monkeypatch.chdir(tmp_path)
        with resumed() as yard:
            for name in names:
                os.makedirs(tmp_path / name, exist_ok=True)
                monkeypatch.chdir(tmp_path / name)
                yield Path(yard.command("pwd").result(60).stdout.strip()).name

    assert list(where("a")) == ["a"]
    assert list(where("b", "a")) == ["b", "a"]


GATED = """
import sys, workyard
with workyard.Executor{} as yard:
    print(yard.command("sh job.sh", retry_on_loss=sys.argv[1] == "again").result().stdout)
"""
JOB = "echo start >> ran; until test -e go; do sleep 0.05; done; echo {}\n"


@pytest.mark.parametrize("served", [False, True])
def test_an_attempt_is_not_taken_over_once_its_script_was_edited(processes, served):
    program = GATED.format(".connect('r', resume=True)" if served else "('r', resume=True)")
    Path("job.sh").write_text(JOB.format("old"))
    if served:
        processes.workyard("serve", "r")
        until(registry.managers)
    first = processes.python("-c", program, "again")
    processes.workyard("worker", "r", "--cores", 1)
    until(lambda: lines("ran"))
    (manager,) = registry.managers()
    first.kill()
    os.kill(manager.pid, signal.SIGTERM)
    until(lambda: not is_alive(manager.pid))

    Path("job.sh").write_text(JOB.format("edited"))
    if served:
        server = processes.workyard("serve", "r", "--resume")
        until(lambda: "serving" in server.output())
    Path("go").touch()
    second = processes.python("-c", program, "again")
    assert second.wait(60) == 0
    assert "edited\n" in second.output()


def test_no_resume_starts_a_task_again_that_must_not_start_twice(processes):
    program = GATED.format("('r', resume=True, local_cores=1)")
    Path("job.sh").write_text(JOB.format("done"))
    first = processes.python("-c", program, "once")
    until(lambda: lines("ran"))
    first.send_signal(signal.SIGINT)
    first.wait(60)
    Path("go").touch()

    for _ in range(2):
        later = processes.python("-c", program, "once")
        assert later.wait(60) == 1
        assert "retry_on_loss is off" in later.output()
    assert lines("ran") == ["start"]
    assert processes.python("-c", program, "again").wait(60) == 0


def serve(processes, *words):
    server = processes.workyard("serve", "s", *words)
    until(lambda: "serving" in server.output())
    return server


def test_a_running_task_that_must_not_start_twice_is_refused_once_its_script_was_edited(processes):
    serve(processes)
    processes.workyard("worker", "s", "--cores", 1)
    program = GATED.format(".connect('s', resume=True)")
    Path("job.sh").write_text(JOB.format("old"))
    first = processes.python("-c", program, "once")
    until(lambda: lines("ran"))
    first.kill()
    Path("job.sh").write_text(JOB.format("edited"))

    second = processes.python("-c", program, "once")
    assert second.wait(60) == 1
    assert "retry_on_loss is off" in second.output()
    assert lines("ran") == ["start"]


def test_a_restarted_server_gives_no_earlier_result_out_twice(processes):
    server = serve(processes)
    processes.workyard("worker", "s", "--cores", 1)
    with Executor.connect("s") as yard:
        drawn = [yard.submit(os.urandom, 8).result(60) for _ in range(2)]
    with Executor.connect("s", resume=True) as yard:
        assert yard.submit(os.urandom, 8).result(60) == drawn[0]
        Executor.connect("s").shutdown()
        server.kill()
        server.wait()
        serve(processes, "--resume")
        assert yard.submit(os.urandom, 8).result(60) == drawn[1]


def test_a_served_resume_carries_on_from_the_latest_fresh_start(processes):
    def draw(resume):
        with Executor.connect("s", resume=resume) as yard:
            return yard.submit(os.urandom, 8).result(60)

    serve(processes)
    processes.workyard("worker", "s", "--cores", 1)
    older, newer = draw(False), draw(False)
    assert draw(True) == newer != older


def test_clients_that_claim_the_same_tasks_at_once_both_get_results(processes):
    def submit(yard):
        return [yard.command(f"echo {number}") for number in range(200)]

    serve(processes)
    script = "import os, workyard; y = workyard.Executor.connect('s'); "
    script += "[y.command(f'echo {n}') for n in range(200)]; y.status(); os._exit(0)"
    assert processes.python("-c", script).wait(60) == 0
    yards = [Executor.connect("s", resume=True) for _ in range(2)]
    try:
        with ThreadPoolExecutor() as threads:
            shares = list(threads.map(submit, yards))
        processes.workyard("worker", "s", "--cores", 1)
        for futures in shares:
            assert [int(future.result(60).stdout) for future in futures] == list(range(200))
    finally:
        for yard in yards:
            yard.shutdown(wait=False, cancel_futures=True)


FILL = """
import os, workyard
with workyard.Executor("r", resume=True) as yard:
    futures = [yard.command(f"echo {n} >> $LOG; head -c 100000 /dev/zero") for n in range(20)]
    print("total", sum(len(future.result().stdout) for future in futures))
"""
ON_A_SMALL_DISK = """
mkdir disk && mount -t tmpfs -o size=1m tmpfs disk && cd disk || exit
"$0" -m workyard worker r --cores 1 & worker=$!
"$0" -c "$1"
mount -o remount,size=10m . && "$0" -c "$1"
kill $worker; wait
"""


def test_results_that_find_the_disk_full_are_kept_for_a_resume(processes, monkeypatch):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "tmpfs", "."], capture_output=True).returncode:
        pytest.skip("needs leave to mount in a namespace")
    monkeypatch.setenv("LOG", os.path.abspath("ran"))
    both = processes.start(*private, "sh", "-c", ON_A_SMALL_DISK, sys.executable, FILL)
    both.wait(120)

    assert "cannot store a task's result or outputs: No space left" in both.output()
    assert "total 2000000" in both.output()
    assert sorted(map(int, lines("ran"))) == list(range(20))
