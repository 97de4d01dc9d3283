"""The stock work_queue_worker and work_queue_status, against a Workyard manager."""

import json
import os
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

import workyard
from tests.harness import is_alive, until
from tests.wire.peers import Queue, here, workers_of
from workyard.blobs.digests import look
from workyard.model.data import HASH_LIMIT, EntryKind, TreeEntry
from workyard.model.result import Outcome
from workyard.model.steering import DismissIdle
from workyard.model.task import Input, Output, When

PASSWORD = b"open sesame\n"
THROWAWAY = (b"", b"")


@pytest.fixture
def queue(stock_worker):
    with Queue(insecure=True) as queue:
        queue.worker = stock_worker(queue.port, "--feature", "big mem")
        yield queue


@pytest.fixture
def yard(stock_worker, password_file):
    with workyard.Executor(name="mixed", password_file=password_file) as yard:
        stock_worker(yard.port, "-P", password_file)
        yield yard


def test_the_directory_of_an_output_is_there_to_write_in(yard):
    yard.command("echo 1 > 'out/a b/a.txt'", outputs=["out/a b/a.txt"]).result(60)
    assert Path("out/a b/a.txt").read_text() == "1\n"


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("password", [None, PASSWORD])
def test_files_make_the_round_trip(stock_worker, password_file, password, tls):
    large = os.urandom(3_000_000)
    Path("in").write_bytes(large)
    with Queue(password=password, insecure=not password, tls=THROWAWAY if tls else None) as queue:
        stock_worker(queue.port, *["-P", password_file] * bool(password), *["--ssl"] * tls)
        result = queue.run(
            "cat a a >b; echo out; echo err >&2", [Input(b"a", here("in"))], [Output(b"b", here("out"))]
        )
    assert (result.outcome, result.detail.stdout) == (Outcome.SUCCESS, b"out\nerr\n")
    assert Path("out").read_bytes() == large * 2
    assert sorted(os.listdir()) == ["in", "out"]


@pytest.mark.parametrize(
    ("admission", "flags", "advice"),
    [
        ({}, [], "--insecure"),
        ({}, ["--ssl"], "--insecure"),
        ({"password": b"other"}, ["-P"], "password is different"),
        ({"password": PASSWORD}, [], "has no password"),
        ({"insecure": True}, ["-P"], "this manager has none"),
        ({"insecure": True, "tls": THROWAWAY}, [], "--ssl"),
    ],
)
def test_a_worker_that_is_not_admitted_gets_nothing(stock_worker, password_file, admission, flags, advice):
    with Queue(**admission) as queue:
        queue.submit("true")
        stock_worker(queue.port, *flags, *[password_file] * ("-P" in flags))
        assert len(queue.told(advice)) == 1
        assert queue.status().pool.joined == 0


def test_the_programs_own_certificate_is_used(stock_worker):
    from workyard.auth.certificates import issue
    from workyard.auth.keys import Peer

    Path("pair.pem").write_text(issue(bytes(32), Peer("mine")))
    with Queue(insecure=True, tls=(here("pair.pem"), here("pair.pem"))) as queue:
        stock_worker(queue.port, "--ssl")
        assert queue.run("echo hi").detail.stdout == b"hi\n"


def test_trees_keep_their_odd_names_and_links(queue):
    names = ["a b/100% é", "a b/deep/er/x", "+plus"]
    for name in [*names, *(f"many/{n}" for n in range(300))]:
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).write_text(name * 40)
    Path("tree/empty").mkdir()
    Path("tree/link").symlink_to("+plus")
    Path("tree/large").write_bytes(os.urandom(100_000))
    result = queue.run(
        "readlink 'my tree/link'; cp -R 'my tree' 'é out'",
        [Input(b"my tree", here("tree"))],
        [Output("é out".encode(), here("back here"))],
    )
    assert result.detail.stdout == b"+plus\n"
    assert subprocess.run(["diff", "-r", "tree", "back here"]).returncode == 0


@pytest.mark.parametrize("largest", [1000, 40 << 20], ids=["planned packs", "with a large file"])
def test_a_directory_of_many_files_is_sent_once_and_again_when_it_changes(queue, largest):
    os.makedirs("tree/inner")
    files = {f"inner/{number} x": os.urandom(number) for number in range(600)}
    files["large"] = os.urandom(largest)

    def round_trip(name):
        for file, content in files.items():
            Path("tree", file).exists() or Path("tree", file).write_bytes(content)
        until(lambda: look(b"tree").settled)
        result = queue.run(
            "cp -r in out; ls -i in/large", [Input(b"in", here("tree"))], [Output(b"out", here(name))]
        )
        assert {file: Path(name, file).read_bytes() for file in files} == files
        return result.detail.stdout

    assert round_trip("first") == round_trip("second")
    files["inner/5 x"] = b"other"
    os.unlink("tree/inner/5 x")
    round_trip("third")


def test_a_task_sees_its_allocation_number_and_variables(queue):
    env = {b"TEXT": b"two\nlines", b"HOME": None}
    job = queue.submit('echo "$CORES ${PWD##*/} $TEXT ${HOME-unset}"', env=env, features=("big mem",))
    assert queue.result(job).detail.stdout == b"1 t.%d two\nlines unset\n" % job.id


def test_failures_are_told_apart(queue):
    files = [Output(b"made", here("made"), When.ALWAYS), Output(b"absent", here("absent"), When.ALWAYS)]
    missing = queue.run("echo partial >made; exit 3", outputs=files)
    assert (missing.outcome, missing.detail.exit_code) == (Outcome.OUTPUT_MISSING, 3)
    assert Path("made").read_text() == "partial\n"
    files = [Output(b"a", here("good"), When.SUCCESS), Output(b"a", here("bad"), When.FAILURE)]
    assert queue.run("touch a; exit 1", outputs=files).outcome is Outcome.EXIT
    assert (Path("good").exists(), Path("bad").exists()) == (False, True)
    assert queue.run("sleep 60", timeout_s=0.2).outcome is Outcome.TIMEOUT
    assert queue.run("true", outputs=[Output(b"../up", here("up"))]).outcome is Outcome.STAGING


def test_inputs_made_at_the_worker(queue):
    Path("100%%").write_text("by url\n")
    inputs = [Input(b"u", url=f"file://{Path('100%25%25').absolute()}"), Input(b"c", command=b"date +%Y >%%")]
    assert queue.run("cat u; wc -c <c", inputs).detail.stdout == b"by url\n5\n"
    # Stock would crash on a command that makes no file, and take an error page for a download.
    for bad in (Input(b"c", command=b"true %%"), Input(b"u", url=f"http://127.0.0.1:{queue.port}/nothing")):
        assert queue.run("true", [bad]).outcome is Outcome.STAGING
    assert queue.status().pool.lost == 0


def test_a_cached_input_is_sent_once_and_again_when_it_changes(queue):
    for content in (b"a", b"b"):
        Path("in").write_bytes(content * 1_000_000)
        outputs = {queue.run("head -c1 in", [Input(b"in", here("in"))]).detail.stdout for _ in range(3)}
        assert outputs == {content}
    assert queue.status().bytes_sent == 2_000_000


def test_the_cache_stays_within_half_the_workers_disk(stock_worker, workdir):
    with Queue(insecure=True) as queue:
        stock_worker(queue.port, "--disk=8")
        for number in range(8):
            Path("in").write_bytes(bytes([number]) * 1_000_000)
            assert queue.run("true", [Input(b"in", here("in"))]).outcome is Outcome.SUCCESS
        assert len(list(workdir.glob("worker-*/cache/in-*"))) == 4


def test_a_large_input_that_is_not_to_be_cached_leaves_the_worker(queue, workdir):
    Path("in").write_bytes(bytes(40 << 20))
    assert queue.run("wc -c <in", [Input(b"in", here("in"), cache=False)]).detail.stdout == b"%d\n" % (
        40 << 20
    )
    until(lambda: not list(Path(workdir).glob("*/cache/in-*")))
    queue.run("true", [Input(b"in", here("in"))])
    queue.run("true")
    assert len(list(Path(workdir).glob("*/cache/in-*"))) == 1


def test_long_output_and_a_long_command(queue):
    result = queue.run(f": {'x' * 300_000}; seq 100000")
    assert queue.session.store.read(result.detail.stdout).split() == [b"%d" % n for n in range(1, 100_001)]


def test_a_watched_output_arrives_while_the_task_runs(queue):
    command = f"echo early >log; until [ -e {Path('go').absolute()} ]; do sleep 0.1; done; echo late >>log"
    job = queue.submit(command, outputs=[Output(b"log", here("log"), watch=True)])
    until(lambda: Path("log").exists() and Path("log").read_text() == "early\n")
    Path("go").touch()
    queue.result(job)
    assert Path("log").read_text() == "early\nlate\n"


def test_a_cancelled_task_is_killed_and_an_idle_worker_can_be_dismissed(queue):
    job = queue.submit(f"echo $$ >{Path('pid').absolute()}; exec sleep 60")
    pid = int(until(lambda: Path("pid").exists() and Path("pid").read_text()))
    queue.session.cancel([job.id])
    until(lambda: not is_alive(pid))
    assert queue.session.ask(DismissIdle(), int) == 1
    assert queue.worker.wait(60) == 0


@pytest.mark.parametrize(("number", "departure"), [(signal.SIGTERM, "evicted"), (signal.SIGSTOP, "lost")])
def test_the_task_of_a_worker_that_goes_runs_elsewhere(stock_worker, monkeypatch, number, departure):
    monkeypatch.setenv("WORKYARD_SILENCE", "3")
    with Queue(insecure=True) as queue:
        first = stock_worker(queue.port)
        job = queue.submit(f"mkdir {Path('once').absolute()} 2>/dev/null && sleep 30; echo again")
        until(Path("once").exists)
        first.send_signal(number)
        stock_worker(queue.port)
        assert queue.result(job).detail.stdout == b"again\n"
        assert getattr(queue.status().pool, departure) >= 1


def test_a_coprocess_at_a_stock_worker(stock_worker):
    with Queue(insecure=True) as queue:
        stock_worker(queue.port, "--coprocess", Path(__file__).with_name("adder.py"))
        arguments = Input(b"infile", entries=[TreeEntry(b"", EntryKind.FILE, 0o644, b'{"fn_args": [2, 3]}')])
        result = queue.run("add", [arguments], coprocess="adder", features=("wq_worker_coprocess:adder",))
    assert json.loads(result.detail.stdout) == {"Result": 5, "StatusCode": 200}


def test_a_stock_foreman_is_one_worker_of_many_cores(stock_worker):
    with Queue(insecure=True) as queue:
        stock_worker(queue.port, "-Z", "port")
        port = int(until(lambda: Path("port").exists() and Path("port").read_text()))
        stock_worker(port)
        assert queue.run("echo below").detail.stdout == b"below\n"


def test_stock_status_reads_the_port(queue, cctools):
    def status(flag):
        command = [cctools / "bin/work_queue_status", flag, "-l", "127.0.0.1", str(queue.port)]
        return json.loads(subprocess.check_output(command, timeout=60))

    queue.submit("sleep 60")
    until(lambda: queue.status().tasks.running)
    assert status("-Q")[0]["tasks_on_workers"] == 1
    assert status("-T")[0]["command"] == status("-W")[0]["current_task_000_command"] == "sleep 60"
    assert status("-A")[0]["category"] == "default"
    with urllib.request.urlopen(f"http://127.0.0.1:{queue.port}/workers") as page:
        assert json.load(page)[0]["cores_total"] == 2


def test_commands_keep_workyards_conventions(yard):
    Path("here").write_text("seen\n")
    plain = yard.command("cat here; echo 'it''s' >&2; touch made").result()
    assert (plain.stdout, plain.stderr, Path("made").exists()) == ("seen\n", "its\n", True)
    with pytest.raises(workyard.TaskFailed, match=r"thrown away: 'sub/lost'\n"):
        yard.command("mkdir sub; cp here sub/lost", inputs={"here": "here"}).result()
    with pytest.raises(workyard.TaskFailed, match=r"without writing 'out'\n.*held 'typo'"):
        yard.command("touch typo", outputs={"out": "out"}).result()
    with pytest.raises(workyard.TaskFailed, match=r"exit code 4.*\n?.*sorry"):
        yard.command("echo sorry >&2; exit 4").result()


@pytest.mark.parametrize("files", [{"outputs": ["out"]}, {"inputs": ["out"]}])
def test_a_task_that_writes_above_its_directory_fails(yard, files):
    Path("out").touch()
    with pytest.raises(workyard.TaskFailed, match=r"thrown away: '../.hidden', '../d/lost'\n"):
        yard.command("touch out ../.hidden; mkdir ../d; touch ../d/lost", **files).result(60)
    assert yard.command("touch out $TMPDIR/scratch", **files).result(60).exit_code == 0


def test_a_directory_of_many_files_arrives_whole(yard):
    script = "mkdir -p out/a/b; head -c 99999 /dev/zero >out/a/large; "
    script += "for n in $(seq 1200); do echo $n >out/a/b/$n; done"
    with pytest.raises(workyard.TaskFailed):
        yard.command(script, outputs=["out", "absent"]).result(60)
    until(lambda: not list(Path().glob(".workyard-*.part")))
    assert not Path("out").exists()

    yard.command(script, outputs=["out"]).result(60)
    assert {path.name: path.read_text() for path in Path("out/a/b").iterdir()} == {
        str(number): f"{number}\n" for number in range(1, 1201)
    }
    assert Path("out/a/large").read_bytes() == bytes(99999)


def test_no_more_tasks_run_at_once_than_fit(yard):
    count = "mkdir $PWD/$$.busy; set -- $PWD/*.busy; echo $#; rmdir $PWD/$$.busy"
    assert max(int(one.result(60).stdout) for one in [yard.command(count) for _ in range(60)]) <= 2


def test_a_task_cannot_alter_a_cached_input_for_the_next(yard):
    Path("in").write_bytes(b"x" * 100_000)
    for _ in range(2):
        spoil = yard.command("wc -c <d/in; echo more >>d/in", inputs={"d/in": "in"})
        assert spoil.result().stdout == "100000\n"


def test_stock_and_native_workers_share_a_run(yard, processes):
    processes.workyard("worker", "mixed", "--cores", 1)
    until(lambda: yard.status().pool.connected == 2)
    commands = [yard.command(f"echo {n}") for n in range(200)]
    assert list(yard.map(abs, range(-50, 0))) == list(range(50, 0, -1))
    assert [int(future.result().stdout) for future in commands] == list(range(200))
    assert [worker.succeeded > 0 for worker in workers_of("mixed")] == [True, True]


@pytest.mark.parametrize(("change", "runs"), [("touch out", 1), (": > out", 2)])
def test_a_resume_knows_a_large_output_by_its_content(stock_worker, change, runs):
    for resume in (False, True):
        with workyard.Executor(name="mixed", insecure=True, resume=resume) as yard:
            stock_worker(yard.port)
            command = f"echo >> {Path('ran').absolute()}; head -c 5000000 /dev/zero > out"
            yard.command(command, outputs=["out"]).result(60)
        assert os.path.getsize("out") == 5_000_000
        subprocess.run(change, shell=True, check=True)
    assert os.path.getsize("ran") == runs


def test_a_huge_piece_of_a_file_arrives(queue):
    with open("in", "wb") as file:
        file.truncate(HASH_LIMIT + 10)
    result = queue.run("wc -c < in", [Input(b"in", here("in"), piece=(1, HASH_LIMIT + 1))])
    assert (result.detail.message, result.detail.stdout) == ("", b"%d\n" % (HASH_LIMIT + 1))


def test_commands_are_for_bash_and_a_failed_stage_fails(yard):
    Path("start").write_text("echo started\n")
    found = yard.command("echo {1..3} | cat; yes | head -1", env={"BASH_ENV": os.path.abspath("start")})
    assert found.result().stdout == "1 2 3\ny\n"
    assert yard.command(f"echo {'x' * 200_000} | wc -c").result().stdout == "200001\n"
    assert yard.command("false | echo $0 $(cat)", shell="sh", pipefail=False).result().stdout == "sh\n"
    assert yard.command("true | (exit 3)", ok_exit=[0, 3]).result().exit_code == 3
    for files in ({}, {"outputs": ["x.gz"]}):
        with pytest.raises(workyard.TaskFailed, match="`nosuch` failed with exit code 127"):
            yard.command("nosuch | gzip > x.gz", **files).result()
