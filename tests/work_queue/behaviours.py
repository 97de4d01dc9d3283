"""One Work Queue program, run on stock and on Workyard. It prints what it saw and what it should have.

It uses only the standard library and `ndcctools`, since stock's Python has nothing else.
"""

import json
import os
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path

from ndcctools import work_queue as wq

TABLE = {}


def gives(expected):
    def register(behaviour):
        TABLE[behaviour.__name__] = (behaviour, expected)

    return register


def task(command, **settings):
    made = wq.Task(command) if isinstance(command, str) else command
    for name, value in settings.items():
        getattr(made, f"specify_{name}")(*value if isinstance(value, tuple) else [value])
    return made


def drain(q):
    returned, deadline = [], time.time() + 60
    while not q.empty() and time.time() < deadline:
        if (ended := q.wait(1)) is not None:
            returned.append(ended)
    return returned


def run(q, *tasks):
    for each in tasks:
        q.submit(each)
    drain(q)
    return tasks


def ending(t):
    return [t.result_str, t.result, t.return_status, t.output]


def error_of(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__ if isinstance(error, TypeError) else isinstance(error, ValueError)


@gives([[1, 2], 1, 0, 2, 2, 1, None, [{"workers": 1, "cores": 8, "gpus": 2, "memory": 7680, "disk": 7680}]])
def first_wait_admits_workers_and_reads_late_inputs(q):
    first, second = task("cat late", input_file="late"), task("true")
    ids, state, empty = [q.submit(first), q.submit(second)], q.task_state(1), q.empty()
    counts = q.stats.tasks_submitted, q.stats.tasks_waiting
    time.sleep(0.2)
    Path("late").write_text("x")
    drain(q)
    return [ids, state, empty, *counts, q.empty(), first.result or None, q.workers_summary()]


@gives([0, None, "default", "ls", 0.0, 0, ["UNKNOWN", 32, -1, None], None, None, 0, 0, -1.0, -1.0, None])
def new_task(q):
    t = task("ls")
    names = [t.id, t.tag, t.category, t.command, t.priority, t.algorithm, ending(t), t.hostname, t.host]
    sizes = [t.resources_requested.cores, t.resources_measured.memory, t.limits_exceeded]
    return [*names, t.submit_time, t.finish_time, *sizes]


@gives(
    [["SUCCESS", 0, 0, "a\nb\nc\n"], ["SUCCESS", 0, 3, ""], ["SUCCESS", 0, 9, ""], ["SUCCESS", 0, 137, ""]]
)
def exit_codes(q):
    commands = [
        "echo a; echo b >&2; echo c",
        "exit 3",
        "kill -9 $$",
        "exec 2>&-; sh -c 'kill -9 $$'; exit $?",
    ]
    return list(map(ending, run(q, *map(task, commands))))


@gives([137, 127])
def simple_command_is_a_child_of_the_shell(q):
    killed = task("./die", buffer=("#!/bin/sh\nkill -9 $$\n", "die"))
    return [t.return_status for t in run(q, killed, task("no-such-program"))]


@gives(["a\udcffb", 200_000])
def output_is_text_up_to_a_nul(q):
    odd, long = run(q, task(r"printf 'a\377b\0c'"), task("head -c 200000 /dev/zero | tr '\\0' x"))
    return [odd.output, len(long.output)]


@gives([["INPUT_MISS", 1, -1, None], ["OUTPUT_MISS", 2, 4, "said\n"], "made\n", ["INPUT_MISS", 1]])
def missing_files(q):
    partial = task("echo said; echo made > b; exit 4", output_file="a")
    partial.specify_output_file("b")
    failing = task("true", file_command=("false %%", "f"))
    absent, *_ = run(q, task("true", input_file="absent"), partial, failing)
    return [ending(absent), ending(partial), Path("b").read_text(), ending(failing)[:2]]


@gives([["MAX_WALL_TIME", 56, 9, "so far\n"], ["END_TIME", 24, -1, None]])
def time_limits(q):
    late = task("true", end_time=int((time.time() - 5) * 1e6))
    return list(map(ending, run(q, task("echo so far; sleep 50", running_time_max=1), late)))


@gives(["END_TIME", 9])
def end_time_while_running(q):
    run(q, task("true"))
    (t,) = run(q, task("sleep 50", end_time=int((time.time() + 3) * 1e6)))
    return [t.result_str, t.return_status]


@gives([[1, 1000, 1000], [8, 8000, 8000]] * 2)
def first_share_in_bucketing_modes(q):
    shares = []
    for name in ("GREEDY", "EXHAUSTIVE"):
        q.specify_category_mode(name, getattr(wq, f"WORK_QUEUE_ALLOCATION_MODE_{name}_BUCKETING"))
        for t in run(q, task("true", category=name), task("true", category=name, cores=6)):
            shares.append(
                [t.resources_allocated.cores, t.resources_allocated.memory, t.resources_allocated.disk]
            )
    return shares


@gives([False, True, {}])
def unset_key_and_task_table(q):
    number = q.submit(t := task("true"))
    is_listed = q._task_table == {number: t}
    drain(q)
    return [bool(wq.WorkQueue(port=0, ssl=(None, None)).using_ssl), is_listed, q._task_table]


@gives(["one two three 234 five six\n", [], "tree\n", True, "tree\n"])
def file_kinds(q):
    Path("dir/sub").mkdir(parents=True)
    for name, text in {"plain": "one", "dir/sub/x": "three", "digits": "0123456", "linked": "six"}.items():
        Path(name).write_text(text)
    command = (
        "echo $(cat 'a b/in') $(cat buffer) $(cat d/sub/x) $(cat piece) $(cat made) $(cat url); ls empty"
    )
    t = task(command + "; mkdir -p o/p; echo tree > o/p/q; cp o/p/q single")
    t.specify_input_file("plain", "a b/in", cache=True)
    t.specify_buffer("two", "buffer")
    t.specify_directory("dir", "d", recursive=True)
    t.specify_directory("dir", "empty")
    t.specify_file_piece("digits", "piece", 2, 4)
    t.specify_file_command("echo five > %%", "made")
    t.specify_url(f"file://{os.getcwd()}/linked", "url")
    t.specify_directory("back", "o", wq.WORK_QUEUE_OUTPUT)
    t.specify_file("deep/er/out", "single", wq.WORK_QUEUE_OUTPUT)
    run(q, t)
    outputs = [
        Path("back/p/q").read_text(),
        os.access("deep/er/out", os.X_OK),
        Path("deep/er/out").read_text(),
    ]
    return [t.output, [t.result] if t.result else [], *outputs]


@gives(["always0", "always1", "bad1", "good0"])
def conditional_outputs(q):
    tasks = [task(f"touch always good bad; exit {code}") for code in (0, 1)]
    for code, t in enumerate(tasks):
        t.specify_output_file(f"when/always{code}", "always")
        t.specify_output_file(f"when/good{code}", "good", flags=wq.WORK_QUEUE_SUCCESS_ONLY)
        t.specify_output_file(f"when/bad{code}", "bad", failure_only=True)
    run(q, *tasks)
    return sorted(os.listdir("when"))


@gives([1, 1, 0, 0, 1, 0, 1])
def clashing_names(q):
    t = task("true")
    inputs = [t.specify_input_file("a"), t.specify_input_file("a"), t.specify_input_file("b", "a")]
    outputs = [t.specify_output_file("a"), t.specify_output_file("o"), t.specify_output_file("o", "p")]
    return [*inputs, *outputs, t.specify_input_file("i", "o")]


@gives(["2 2 2000 2000 v w", True, True, True])
def sandbox_and_environment(q):
    command = (
        'echo $CORES $OMP_NUM_THREADS $MEMORY $DISK "$K"; pwd -P; echo $TMPDIR; echo $WORK_QUEUE_SANDBOX'
    )
    (t,) = run(q, task(command, cores=2, environment_variable=("K", "v w")))
    sizes, here, temporary, workspace = t.output.splitlines()
    return [
        sizes,
        here.endswith(f"/t.{t.id}"),
        f"/t.{t.id}/" in temporary,
        os.path.dirname(here) == workspace,
    ]


ALLOCATIONS = [
    ({}, [8, 8000, 8000, 0]),
    ({"cores": 0}, [8, 8000, 8000, 0]),
    ({"cores": 5}, [8, 8000, 8000, 0]),
    ({"cores": 1}, [1, 1000, 1000, 0]),
    ({"cores": 1, "memory": 100, "disk": 100}, [1, 1000, 1000, 0]),
    ({"cores": 0, "memory": 1000}, [1, 1000, 1000, 0]),
    ({"cores": 3}, [4, 4000, 4000, 0]),
    ({"cores": 1, "memory": 3000}, [4, 4000, 4000, 0]),
    ({"memory": 1500}, [1, 1600, 1600, 0]),
    ({"gpus": 1}, [0, 4000, 4000, 1]),
    ({"gpus": 1, "cores": 2}, [4, 4000, 4000, 1]),
    ({"category": "capped"}, [2, 2000, 2000, 0]),
    ({"category": "capped", "cores": 4}, [4, 4000, 4000, 0]),
]


def allocated(t):
    return [getattr(t.resources_allocated, name) for name in ("cores", "memory", "disk", "gpus")]


@gives([given for _, given in ALLOCATIONS])
def allocations(q):
    q.specify_category_max_resources("capped", {"cores": 2, "unknown": 1})
    return list(map(allocated, run(q, *(task("true", **asked) for asked, _ in ALLOCATIONS))))


@gives([[3, 3000, 3000, 0], [1, 8000, 8000, 0], 0, -1])
def tuning(q):
    seen = []
    for knob, cores in (("proportional-whole-tasks", 3), ("proportional-resources", 1)):
        q.tune(knob, 0)
        seen += map(allocated, run(q, task("true", cores=cores)))
        q.tune(knob, 1)
    return [*seen, q.tune("hungry-minimum", 10), q.tune("no-such-knob", 1)]


@gives(["SUCCESS", 0])
def no_enforcement_without_monitoring(q):
    hog = f"{sys.executable} -c \"import time; x = b'x' * 10**8; time.sleep(0.5)\""
    q.tune("proportional-resources", 0)
    (t,) = run(q, task(hog, cores=1, memory=10, disk=10))
    q.tune("proportional-resources", 1)
    return [t.result_str, t.return_status]


@gives("high mid1 mid2 low")
def priorities(q):
    for name, priority in {"low": -1, "mid1": 0, "mid2": 0, "high": 2.5}.items():
        q.submit(task(f"echo {name} >> {os.getcwd()}/order", priority=priority))
    drain(q)
    return " ".join(Path("order").read_text().split())


@gives([True, "b", ["a"], 5, 0, True, "again\n"])
def tags_states_and_resubmission(q):
    first, second = task("echo again", tag="a"), task("true", tag="b")
    q.submit(first), q.submit(second)
    tagged, old_id = q.wait_for_tag("b", 60), first.id
    rest = [t.tag for t in drain(q)]
    states = [q.task_state(old_id), q.task_state(10**6)]
    run(q, first)
    return [tagged is second, tagged.tag, rest, *states, first.id == old_id + 2, first.output]


@gives([None, True, 6, ["UNKNOWN", 32, -1, None], 1, None, None])
def cancelling_a_running_task(q):
    q.submit(t := task(f"touch {os.getcwd()}/began; sleep 1000", tag="doomed", cores=1))
    while not Path("began").exists():
        early = q.wait(1)
    cancelled = q.cancel_by_tasktag("doomed")
    return [
        early,
        cancelled is t,
        q.task_state(t.id),
        ending(t),
        q.empty(),
        *map(q.cancel_by_taskid, (t.id, 0)),
    ]


@gives(["copy\n", 0, "kept", "t"])
def clone(q):
    original = task("cat f", buffer=("copy\n", "f"), tag="t", cores=1)
    original.note = "kept"
    twin = original.clone()
    before = twin.id
    return [run(q, twin)[0].output, before, twin.note, twin.tag]


@gives([True] * 5)
def times_and_hosts(q):
    began = time.time() * 1e6
    (t,) = run(q, task("sleep 0.1", cores=1))
    return [
        began <= t.submit_time <= t.execute_cmd_start <= t.finish_time <= time.time() * 1e6 + 1e5,
        1e5 <= t.cmd_execution_time == t.total_cmd_execution_time,
        t.hostname.split(".")[0] in (socket.gethostname().split(".")[0], "localhost"),
        t.host.startswith("127.0.0.1:"),
        t._task.try_count == 1,
    ]


@gives([3, 3, 1, 0, 1, 8, 8000, True, 1, 1])
def stats(q):
    before = {name: getattr(q.stats, name) for name in ("tasks_submitted", "tasks_done", "tasks_failed")}
    run(
        q,
        *(task(line, cores=1, category="counted") for line in ("true", "false")),
        task("true", output_file="x"),
    )
    now = q.stats
    pool = [now.workers_connected, now.total_cores, now.max_memory, now is q.stats, q.hungry()]
    changes = [getattr(now, name) - count for name, count in before.items()]
    return [*changes, now.tasks_waiting, *pool, len(q.status("workers"))]


@gives(
    [["SUCCESS", 0, 0, [6, "k"]], "printed\n[6, 'k']\n", [0, 0, "ZeroDivisionError"], "PythonTaskNoResult"]
)
def python_tasks(q):
    def work(numbers, key):
        print("printed")
        return [sum(numbers) + int(Path("extra").read_text()), key]

    numbers = [1, 2]
    good = task(wq.PythonTask(work, numbers, key="k"), buffer=("3", "extra"), cores=1)
    numbers.append(100)
    raising = task(wq.PythonTask(lambda: 1 / 0), cores=1)
    starved = task(wq.PythonTask(int), input_file="absent", cores=1)
    run(q, good, raising, starved)
    raised = [raising.result, raising.return_status, type(raising.output).__name__]
    return [ending(good), good.std_output, raised, type(starved.output).__name__]


@gives([[1, 1], [1, 22], ["OUTPUT_MISS", 3, "PythonTaskNoResult"], "wrapped"])
def python_tasks_behave_as_processes_of_their_own(q):
    calls = []

    def count():
        calls.append(1)
        return len(calls)

    def imported():
        import shipped

        return shipped.NUMBER

    counts = [wq.PythonTask(count) for _ in range(2)]
    imports = [task(wq.PythonTask(imported), buffer=(f"NUMBER = {n}", "shipped.py")) for n in (1, 22)]
    left, wrapped = wq.PythonTask(sys.exit, 3), wq.PythonTask(os.getenv, "WRAPPER")
    wrapped.specify_command(f"WRAPPER=wrapped {wrapped.command}")
    run(q, *counts, *imports, left, wrapped)
    ended = [left.result_str, left.return_status, type(left.output).__name__]
    return [[t.output for t in counts], [t.output for t in imports], ended, wrapped.output]


@gives("x")
def input_said_to_exist_travels_anyway(q):
    Path("existing").write_text("x")
    return run(q, task("cat e", input_file=("existing", "e", wq.WORK_QUEUE_PREEXIST)))[0].output


@gives([1.0, 1, [1, 0]])
def first_guess_needs_no_monitoring_and_a_category_can_be_set_late(q):
    q.specify_category_mode("guessed", wq.WORK_QUEUE_ALLOCATION_MODE_MAX)
    q.specify_category_first_allocation_guess("guessed", {"cores": 1, "memory": 100})
    q.submit(t := task("true"))
    t.specify_category("guessed")
    drain(q)
    switched_off = [q.activate_fast_abort(0), q.activate_fast_abort(-1)]
    return [t.resources_allocated.cores, q.stats_category("guessed").tasks_done, switched_off]


@gives([[1, 4, 9], [11, 21, 12, 22], 15])
def map_pair_and_reduce(q):
    return [
        q.map(lambda x: x * x, [1, 2, 3], 2),
        q.pair(sum, [1, 2], [10, 20], 3),
        q.tree_reduce(sum, [1, 2, 3, 4, 5], 3),
    ]


@gives(["TypeError"] * 5 + [True, 1, 0])
def wrong_types(q):
    wrong = [{"tag": 3}, {"memory": 100.0}, {"cores": None}]
    errors = [error_of(lambda each=each: task("true", **each)) for each in wrong]
    errors += [
        error_of(lambda: q.wait(1.5)),
        error_of(lambda: q.wait(None)),
        error_of(lambda: wq.WorkQueue("9555")),
    ]
    return [*errors, wq.cctools_debug_flags_set("dns"), wq.cctools_debug_flags_set("no such flag")]


@gives([True, "MINE\n", True])
def subclassing(q):
    class Mine(wq.Task):
        def __len__(self):
            return 0

        @property
        def output(self):
            return super().output.upper()

    class Queue(wq.WorkQueue):
        def __init__(self):
            self.staging_dir = "set early"
            super().__init__(port=0, shutdown="True")
            self.tasks_submitted = self.tmpdir = 0

        def __del__(self):
            super().__del__()

    q.submit(t := Mine("echo mine"))
    returned = drain(q)[0] is t
    port = Queue().port
    with wq.WorkQueue(port) as successor:
        return [returned, t.output, successor.port == port]


@gives([56, True, ["WAITING", "RUNNING", "WAITING_RETRIEVAL", "RETRIEVED", "DONE"], ["SUCCESS", "0"], True])
def logs(q):
    header, *rows = Path("stats.log").read_text().splitlines()
    records = [
        line.split() for line in Path("transactions.log").read_text().splitlines() if line[:1].isdigit()
    ]
    first = [record[4:] for record in records if record[2:4] == ["TASK", "1"]]
    address = next(record[4] for record in records if record[-1] == "CONNECTION")
    shape = [len(header.split()) - 1, all(len(row.split()) == 56 for row in rows) and bool(rows)]
    return [*shape, [record[0] for record in first], first[-1][1:3], first[1][1] == address]


@gives([True] * 5)
def transfers_take_time(q):
    Path("timed").write_bytes(bytes(200_000))
    t = wq.Task("cp timed copy")
    t.specify_input_file("timed")
    t.specify_output_file("timed.copy", "copy")
    q.submit(t)
    drain(q)
    records = [line.split() for line in Path("transactions.log").read_text().splitlines()]
    took = {r[3]: float(r[7]) for r in records if r[2:3] == ["TRANSFER"] and r[4] == str(t.id)}
    cached = [r[5] for r in records if r[2:5] == ["TRANSFER", "INPUT", str(t.id)]]
    return [
        cached == ["0"],
        took["INPUT"] > 0,
        took["OUTPUT"] > 0,
        t.total_transfer_time > 0,
        t.send_input_start < t.finish_time,
    ]


def main():
    q = wq.WorkQueue(0, stats_log="stats.log", transactions_log="transactions.log")
    sizes = ["--cores", "8", "--memory", "8000", "--disk", "8000", "--gpus", "2", "--workdir", os.getcwd()]
    worker = subprocess.Popen(["work_queue_worker", *sizes, "127.0.0.1", str(q.port)])
    seen = {}
    try:
        for name, (behaviour, _) in TABLE.items():
            try:
                seen[name] = behaviour(q)
            except Exception:
                seen[name] = traceback.format_exc()
    finally:
        worker.terminate()
        worker.wait()
    Path("table.json").write_text(json.dumps([seen, {name: wanted for name, (_, wanted) in TABLE.items()}]))


main()
