"""Where the module goes beyond stock, or differs from it on purpose."""

import importlib.util
import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

import workyard
from tests.harness import need, until
from workyard import work_queue as wq
from workyard.model.errors import BadInput, WorkyardError


@pytest.fixture
def served(processes):
    def serve(*flags, kind=wq.WorkQueue):
        queues.append(q := kind(0))
        processes.workyard("dropin", "work_queue_worker", "--cores", 2, *flags, "127.0.0.1", q.port)
        return q

    queues = []
    yield serve
    for q in queues:
        q.__exit__()


def one_core(task):
    task = wq.Task(task) if isinstance(task, str) else task
    task.specify_cores(1)
    return task


def run(q, task):
    q.submit(one_core(task))
    return q.wait(100)


def test_work_goes_on_between_waits_but_begins_only_at_one(served, tmp_path):
    q = served()
    for number in range(6):
        q.submit(one_core(f"touch {tmp_path}/made{number}"))
    q.wait(100)
    q.submit(one_core(f"touch {tmp_path}/late"))
    until(lambda: q.stats.tasks_with_results == 5)
    assert (len(list(tmp_path.glob("made*"))), q.stats.tasks_done, q.stats.tasks_waiting) == (6, 1, 1)
    assert [task["taskid"] for task in q.status("tasks")] == [7]
    assert not Path("late").exists()


def test_faults_of_stock_are_not_copied(served, tmp_path, monkeypatch):
    monkeypatch.setenv("UNWANTED", "set")
    q = served()
    q.submit(cancelled := one_core(f"touch {tmp_path}/ran"))
    assert q.cancel_by_taskid(cancelled.id) is cancelled
    for text in ("old", "newer"):
        Path("cached").write_text(text)
        task = wq.Task("echo $(cat cached buffer) ${UNWANTED-unset}")
        task.specify_input_file("cached", cache=True)
        task.specify_buffer(" é" * 20_000, "buffer")
        task.specify_environment_variable("UNWANTED")
        task.specify_start_time_min(start := int((time.time() + 0.2) * 1e6))
        assert run(q, task).output == f"{text}{' é' * 20_000} unset\n"
        assert task.execute_cmd_start >= start and task.total_submissions == 1
    assert not Path("ran").exists()


def test_what_kills_a_stock_program_raises():
    with wq.WorkQueue(0) as q:
        q.submit(task := wq.Task("true"))
        for mistake in (
            lambda: q.submit(task),
            lambda: q.status("other"),
            lambda: task.specify_input_file("a", "/absolute"),
            lambda: task.specify_output_file("a", "../outside"),
            lambda: task.specify_file_command("true", "a"),
        ):
            with pytest.raises(BadInput):
                mistake()
        assert (q.specify_min_taskid(50), q.submit(wq.Task("true")), q.task_state(20)) == (50, 50, 0)
        assert [q.submit(wq.Task("true")) and q.hungry() for _ in range(9)] == [1] * 7 + [0] * 2


def test_setting_without_effect_says_so(capsys):
    wq.Task("true").specify_snapshot_file("events")
    assert "specify_snapshot_file has no effect" in capsys.readouterr().err
    with wq.WorkQueue(0) as q:
        q.specify_min_resources({"wall_time": 5})
    assert "wall_time in a minimum or a first guess has no effect" in capsys.readouterr().err


def test_large_python_task_and_one_that_dies(served):
    q, data = served(), os.urandom(1 << 20)
    assert run(q, wq.PythonTask(lambda more: data + more, data)).output == data * 2
    died = run(q, wq.PythonTask(os._exit, 3))
    assert died.result and isinstance(died.output, wq.PythonTaskNoResult)
    with pytest.raises(ZeroDivisionError):
        q.map(lambda x: 1 / x, [1, 0])
    assert q.empty()


def test_python_task_in_a_packed_environment(served, tmp_path, monkeypatch):
    with pytest.raises(RuntimeError, match="poncho_package_run"):
        wq.PythonTask(int).specify_environment("env.tar.gz")
    Path("poncho_package_run").write_text(
        f'#!/bin/sh\nPACKED=$(cat "$2"); shift 5; export PACKED\n{sys.executable} "$@"'
    )
    Path("poncho_package_run").chmod(0o755)
    Path("env.tar.gz").write_text("inside")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    task = wq.PythonTask(lambda name, end: os.environ[name] + end, "PACKED", end="!")
    task.specify_environment("env.tar.gz")
    q = served()
    assert run(q, task).output == "inside!"
    with pytest.raises(ZeroDivisionError):
        q.pair(lambda pair: pair[0] / pair[1], [1], [0], env="env.tar.gz")


COPROCESS = """
import json, socket
server = socket.create_server(("127.0.0.1", 0))
def frame(value): return f"{len(json.dumps(value))}\\n{json.dumps(value)}"
print(frame({"name": "sums", "port": server.getsockname()[1]}), end="", flush=True)
functions = {"all": sum, "each": lambda items: [sum(item) for item in items]}
while True:
    with server.accept()[0] as peer, peer.makefile("rw") as file:
        name, _, size = file.readline().split()
        items = json.loads(file.read(int(size)))["fn_kwargs"]["items"]
        known = name in functions
        file.write(frame({"Result": known and functions[name](items), "StatusCode": 200 if known else 500}))
"""


def test_remote_maps(served, tmp_path):
    Path("sums").write_text(f"#!{sys.executable}{COPROCESS}")
    Path("sums").chmod(0o755)
    q = served("--coprocess", tmp_path / "sums")
    assert q.remote_map("each", [[1, 2], [3], [4, 5]], "sums", "items", 2) == [3, 3, 9]
    assert q.remote_pair("each", [1, 2], [10, 20], "sums", "items", 3) == [11, 21, 12, 22]
    assert q.remote_tree_reduce("all", range(11), "sums", "items", 3) == 55
    with pytest.raises(WorkyardError, match="absent failed"):
        q.remote_map("absent", [1, 2], "sums", "items")
    assert q.empty()


def test_fast_abort_reruns_a_straggler(served, tmp_path):
    q = served()
    for _ in range(10):
        run(q, "true")
    q.activate_fast_abort(5)
    ended = run(q, f"mkdir {tmp_path}/once 2>/dev/null && sleep 1000; echo again")
    assert ended.output == "again\n" and ended.total_submissions > 1


def test_unreadable_password_closes_an_insecure_queue(cctools, processes, monkeypatch, capfd):
    monkeypatch.setenv("WORKYARD_INSECURE", "1")
    with wq.WorkQueue(0) as q:
        assert q.specify_password_file("absent") == 0
        capfd.readouterr()
        processes.start(cctools / "bin/work_queue_worker", "--workdir", ".", "127.0.0.1", q.port)
        until(lambda: q.wait(1) or q.stats.workers_joined or "password" in capfd.readouterr().err)
        assert not q.stats.workers_joined


def test_watchdog_ends_a_task_over_its_stated_memory(served):
    q = served("--memory", 2000)
    q.enable_monitoring("summaries")
    q.tune("proportional-resources", 0)
    task = wq.Task(f"{sys.executable} -c \"import time; x = b'x' * (300 << 20); time.sleep(100)\"")
    task.specify_memory(100)
    assert (run(q, task).result_str, task.limits_exceeded.memory) == ("RESOURCE_EXHAUSTION", 100)
    assert task.resources_measured.memory > 100
    summary = Path(f"summaries/wq-{os.getpid()}.summaries")
    assert json.loads(summary.read_text())["memory"] == [task.resources_measured.memory, "MB"]
    q.specify_category_mode("default", wq.WORK_QUEUE_ALLOCATION_MODE_MAX)
    q.initialize_categories(summary, {})
    assert task.resources_measured.memory <= run(q, "true").resources_allocated.memory < 1000


def test_lost_workers_spend_retries(served):
    q, task = served(), wq.Task("sleep 1000")
    task.specify_max_retries(1)
    q.submit(task)
    for _ in range(2):
        until(lambda: q.wait(1) is None and q.task_state(task.id) == wq.WORK_QUEUE_TASK_RUNNING)
        os.kill(
            int(q._work_queue.snapshot(workers=True).workers[0].offer.worker.split("-")[-2]), signal.SIGKILL
        )
        if task.total_submissions == 1:
            until(lambda: q.task_state(task.id) == wq.WORK_QUEUE_TASK_READY)
            served(kind=lambda _: q)
    assert (q.wait(100).result_str, task.return_status, task.output) == ("MAX_RETRIES", -1, None)


def test_halt_ends_the_usual_loop_but_exit_codes_never_cause_one(served):
    # A core-hour must be wasted first, which takes a third of a second on this many cores.
    q = served("--cores", 100_000)

    def failing(category, outputs):
        for _ in range(80):
            task = wq.Task("sleep 0.01; exit 1")
            task.specify_category(category)
            for name in outputs:
                task.specify_output_file(name)
            q.submit(task)
        while not q.empty():
            q.wait(5)

    failing("exits", [])
    for _ in range(30):
        q.submit(wq.PythonTask(lambda: time.sleep(0.02) or 1 / 0))
    assert all(isinstance(q.wait(100).output, ZeroDivisionError) for _ in range(30))
    with pytest.raises(workyard.CategoryHalted, match="doomed") as raised:
        failing("doomed", ["never"])
    assert raised.value.tasks and q.empty()


def test_wait_lets_ctrl_c_through(processes):
    source = "import work_queue as wq; q = wq.WorkQueue(0); print('waiting', flush=True); q.wait()"
    program = processes.workyard("dropin", sys.executable, "-c", source)
    until(lambda: "waiting" in program.output())
    program.send_signal(signal.SIGINT)
    assert program.wait(60) and "KeyboardInterrupt" in program.output()


def test_password_set_late_admits_a_stock_worker(cctools, processes):
    Path("password").write_text("secret\n")
    with wq.WorkQueue(0) as q:
        processes.start(
            cctools / "bin/work_queue_worker", "-P", "password", "--workdir", ".", "127.0.0.1", q.port
        )
        assert (q.specify_password_file("absent"), q.specify_password_file("password")) == (0, 1)
        assert run(q, "echo hello").output == "hello\n"


def test_dask_scheduler(served):
    need(importlib.util.find_spec("dask"), "dask")
    import dask

    from workyard.workqueue.api.dask import DaskWQ, DaskWQExecutionError

    q = served(kind=DaskWQ)
    graph = {
        "a": 1,
        "b": (sum, ["a", 2]),
        "c": (lambda b: b * int(os.environ["K"]), "b"),
        "unused": (divmod, 1, 0),
    }
    assert q.get(graph, ["c", ["a"]], env_vars={"K": lambda manager, task: "5"}, low_memory_mode=True) == (
        15,
        (1,),
    )
    assert dask.delayed(sum)([dask.delayed(abs)(-n) for n in range(5)]).compute(scheduler=q.get) == 10
    with pytest.raises(DaskWQExecutionError, match="ZeroDivisionError"):
        q(graph, "unused", retries=2)
    assert q.stats_category("unused").tasks_done == 2


def test_raw_calls_reach_the_same_objects():
    with wq.WorkQueue(0, name="raw") as q:
        task, stats = wq.Task("true"), wq.work_queue_stats()
        wq.work_queue_task_specify_tag(task._task, "tagged")
        q.submit(task)
        wq.work_queue_get_stats(q._work_queue, stats)
        assert (task.tag, wq.work_queue_empty(q._work_queue), stats.tasks_waiting) == ("tagged", 0, 1)
