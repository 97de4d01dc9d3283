"""A checkpoint directory follows its task from one attempt to the next."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

from tests.faults.cluster import LISTEN, NAME, lines, manager
from tests.harness import WORKYARD, until, workyard
from workyard import BadInput, Executor, TaskFailed, WorkyardError, current_executor, current_task
from workyard.catalog import registry

LARGE = 100_000


def stored():
    return [path for path in Path(".workyard", NAME, "blobs").iterdir() if path.stat().st_size >= LARGE]


def found_so_far():
    return sorted(path.name for path in current_task().checkpoint_dir.iterdir())


def crashes_its_worker(times):
    task, found = current_task(), found_so_far()
    if len(found) == times:
        return found
    (task.checkpoint_dir / f"saved {len(found)}").write_bytes(bytes(LARGE))
    task.save_checkpoint()
    (task.checkpoint_dir / "unsaved").touch()
    Path(f"kill {len(found)}").touch()
    return time.sleep(600)


def waits_once(place):
    """Its first attempt saves one file, and writes another as it is interrupted."""
    task = current_task()
    if "last" in (found := found_so_far()):
        return found
    (task.checkpoint_dir / "first").write_bytes(bytes(LARGE))
    task.save_checkpoint()
    try:
        Path(place, "waiting").touch()
        time.sleep(600)
    finally:
        (task.checkpoint_dir / "last").touch()


WAITS_ONCE = """
cd "$WORKYARD_CHECKPOINT"; cat saved 2> /dev/null && exit
trap 'echo {word} > saved' TERM; sleep 600 & touch {place}/{word}; wait
"""


def test_a_task_that_keeps_saving_outlasts_any_number_of_lost_workers(cluster, monkeypatch):
    monkeypatch.setenv("WORKYARD_SILENCE", "4")
    yard = cluster.executor()
    future = yard.options(checkpoint=True).submit(crashes_its_worker, 6)
    for number in range(6):
        worker = cluster.worker()
        until(Path(f"kill {number}").exists)
        until(lambda: len(stored()) == 1)
        if number == 2:
            os.kill(manager().pid, signal.SIGKILL)
        cluster.signal_job(worker, signal.SIGKILL)
    cluster.worker()

    assert future.result(60) == [f"saved {number}" for number in range(6)]
    until(lambda: not stored())


@pytest.mark.parametrize("stopped", ["the worker", "every process", "a worker below a relay", "the relay"])
def test_what_a_task_writes_within_its_grace_reaches_the_next_worker(cluster, monkeypatch, stopped):
    monkeypatch.setenv("WORKYARD_ALWAYS_STREAM", "1")
    yard = cluster.executor().options(checkpoint=True, grace=60, inputs=[])
    futures = [yard.submit(waits_once, os.getcwd())]
    futures.append(yard.command(WAITS_ONCE.format(word="trapped", place=os.getcwd())))
    target = NAME
    if "relay" in stopped:
        relay = cluster.processes.workyard(
            "worker",
            NAME,
            "--relay",
        )
        target = f"{NAME}-relay"
        until(lambda: any(run.name == target for run in registry.managers()))

    def start_worker(target):
        return cluster.processes.workyard("worker", target, "--cores", 2, "--workdir", cluster.workdir)

    worker = start_worker(target)
    until(lambda: Path("waiting").exists() and Path("trapped").exists())
    if stopped == "every process":
        cluster.signal_job(worker, signal.SIGTERM)
    else:
        (relay if stopped == "the relay" else worker).terminate()
    start_worker(NAME if stopped == "the relay" else target)

    assert futures[0].result(60) == ["first", "last"]
    assert futures[1].result(60).stdout == "trapped\n"


def test_a_resume_goes_on_from_a_checkpoint_unless_an_input_or_the_script_has_changed():
    Path("job.sh").write_text(WAITS_ONCE.format(word="$1", place=os.getcwd()))
    Path("other.sh").write_text(Path("job.sh").read_text())
    Path("data").write_text("old")
    kinds = {"same": {}, "input": {"inputs": ["data", "job.sh"]}, "script": {}}

    def submit(yard, **options):
        return [
            yard.options(checkpoint=True, **kinds[kind], **options).command(
                f"bash {'other' if kind == 'script' else 'job'}.sh {kind}"
            )
            for kind in kinds
        ]

    with pytest.raises(KeyboardInterrupt), Executor(NAME, local_cores=3, **LISTEN) as yard:
        submit(yard, grace=60)
        until(lambda: all(map(os.path.exists, kinds)))
        raise KeyboardInterrupt
    Path("data").write_text("new")
    Path("other.sh").write_text("ls $WORKYARD_CHECKPOINT; echo afresh")
    os.unlink("input")
    with Executor(NAME, local_cores=3, resume=True, **LISTEN) as yard:
        same, changed, edited = submit(yard)
        assert same.result().stdout == "same\n"
        assert edited.result().stdout == "afresh\n"
        until(Path("input").exists)
        changed.cancel()


def logs_and_waits(log, data):
    with open(log, "a") as file:
        print(len(found := found_so_far()), file=file)
    (current_task().checkpoint_dir / str(len(found))).touch()
    time.sleep(600)


def test_a_checkpoint_outlasts_changes_to_the_tasks_log_but_not_to_its_data_or_to_itself():
    Path("data").write_text("old")
    for session in range(5):
        if session == 3:
            Path("data").write_text("newer")
        if session == 4:
            (copy,) = Path(".workyard", NAME, "blobs").iterdir()
            copy.write_bytes(copy.read_bytes().replace(b"0", b"9", 1))
        with Executor(NAME, local_cores=1, resume=True, **LISTEN) as yard:
            future = yard.options(checkpoint=True, timeout=0.3).submit(logs_and_waits, "log", "data")
            assert future.exception().cause == "timeout"
    assert lines("log") == ["0", "1", "2", "0", "0"]


def test_run_and_flow_go_on_after_a_time_out():
    Path("job.sh").write_text(WAITS_ONCE.format(word="$1", place=os.getcwd()))
    options = ["--checkpoint", "--grace", "1m", "--retries", 1]
    assert workyard("run", *options, "--timeout", 0.5, "bash job.sh", ":::", "a").stdout == "a\n"
    Path("flow.mf").write_text("WALL_TIME=1\nout: job.sh\n\tbash job.sh b > out\n")
    assert workyard("flow", "flow.mf", *options).returncode == 0
    assert lines("out") == ["b"]


def test_a_workflow_can_give_one_rule_a_checkpoint_and_a_grace():
    Path("job.sh").write_text(WAITS_ONCE.format(word="$1", place=os.getcwd()))
    Path("none.sh").write_text("echo ${WORKYARD_CHECKPOINT:-none}")
    Path("flow.mf").write_text(
        "a.out:\n@WALL_TIME=1\n@WORKYARD_GRACE=1m\n@WORKYARD_KEEP_CHECKPOINT=1\n\tbash job.sh a > a.out\n"
        "b.out:\n\tbash none.sh > b.out\n"
    )
    saves = {"command": "bash job.sh c > c.out", "outputs": ["c.out"], "category": "long", "grace": "1m"}
    plain = {"command": "bash none.sh > d.out", "outputs": ["d.out"], "category": "long", "checkpoint": False}
    categories = {"long": {"checkpoint": True, "resources": {"wall-time": 1}}}
    Path("flow.json").write_text(json.dumps({"categories": categories, "rules": [saves, plain]}))
    for name in ("flow.mf", "flow.json"):
        assert workyard("flow", name, "--grace", 0, "--retries", 1).returncode == 0
    assert [lines(f"{name}.out") for name in "abcd"] == [["a"], ["none"], ["c"], ["none"]]


def waits_as_a_child(place):
    return current_executor().options(checkpoint=True, grace=60).submit(waits_once, place).result()


@pytest.mark.parametrize("how", ["--stop", "Ctrl-C"])
def test_stopping_a_served_manager_gives_tasks_their_grace_and_leaves_them_for_a_resume(cluster, how):
    def serve(*words):
        server = cluster.processes.workyard("serve", NAME, "--bind", "127.0.0.1", *words)
        until(manager)
        return server

    server = serve()
    cluster.worker(cores=3)
    yard = Executor.connect(NAME)
    yard.options(key="parent").submit(waits_as_a_child, os.getcwd())
    saves = WAITS_ONCE.format(word="trapped", place=os.getcwd())
    yard.options(key="command", checkpoint=True, grace=60).command(saves)
    yard.options(key="once", retry_on_loss=False).command("[ -e once ] && exit; touch once; sleep 600")
    yard.detach()
    until(lambda: all(map(os.path.exists, ["waiting", "trapped", "once"])))
    if how == "--stop":
        assert workyard("serve", NAME, "--stop").returncode == 0
    else:
        server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
    assert "its manager was stopped" in workyard("explain", NAME, 2).stdout

    serve("--resume")
    with Executor.connect(NAME) as yard:
        assert yard.future("parent").result(60) == ["first", "last"]
        assert yard.future("command").result(60).stdout == "trapped\n"
        assert yard.future("once").exception(60).cause == "lost"


def test_a_command_can_save_while_it_runs():
    save = " ".join([*WORKYARD, "checkpoint"])
    command = f"cd $WORKYARD_CHECKPOINT; ls; [ -e saved ] && exit; touch saved; {save}; touch unsaved; exit 1"
    assert workyard("run", "--checkpoint", "--retries", 1, command + " # {}", ":::", 1).stdout == "saved\n"
    assert "no task with a checkpoint" in workyard("checkpoint").stderr


def writes_slowly(pieces):
    task = current_task()
    if (state := task.checkpoint_dir / "state").exists():
        return state.stat().st_size
    state.write_text("saved")
    task.save_checkpoint()
    with open(state, "w") as file:
        for _ in range(pieces):
            file.write("x" * LARGE)
            time.sleep(0.02)
    return time.sleep(600)


def keeps_a_log_open():
    if found := found_so_far():
        return found
    with open(current_task().checkpoint_dir / "log", "w") as log:
        while True:
            print("a step", file=log, flush=True)
            time.sleep(0.02)


def saves(size_mb):
    with open(current_task().checkpoint_dir / "sparse", "wb") as file:
        file.truncate(size_mb << 20)
    current_task().save_checkpoint()


def test_half_a_file_or_too_large_a_checkpoint_is_never_kept_and_harms_no_other_task(cluster):
    yard = cluster.executor(on_failures="continue")
    cluster.worker("--disk", "50MB", cores=4)
    kept = yard.options(checkpoint=True)
    finishes = kept.options(timeout=0.5, retries=1, grace=60).submit(writes_slowly, 40)
    never_does = kept.options(timeout=0.5, retries=1, grace=1).submit(writes_slowly, 100_000)
    logs = kept.options(timeout=0.5, retries=1, grace=1).submit(keeps_a_log_open)
    neighbour = yard.command("until [ -e over ]; do sleep 0.05; done")

    with pytest.raises(WorkyardError, match="the checkpoint takes 60 MB, and the worker has 50 MB of disk"):
        kept.submit(saves, 60).result()
    assert (finishes.result(), never_does.result()) == (40 * LARGE, len("saved"))
    assert logs.result() == ["log"]
    with pytest.raises(TaskFailed, match="ran out of disk"):
        kept.command("head -c 60M /dev/zero > $WORKYARD_CHECKPOINT/large; sleep 600").result()
    with pytest.raises(BadInput, match="checkpoint=True"):
        yard.submit(lambda: current_task().save_checkpoint()).result()
    assert kept.submit(found_so_far).result() == []
    Path("over").touch()
    assert neighbour.result().exit_code == 0
