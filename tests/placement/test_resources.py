"""Fractions, named resources, a run's own, pinning and sizes by row, with real workers and stand-in GPUs."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest

from tests.harness import is_alive, need, until, workyard
from workyard import Executor, Factory, TaskFailed, current_executor

# Each task stays until the test lets it go, so that what runs together is known, and not timed.
STAY = 'echo "%s" >said.$$ && mv said.$$ at.$$; until [ -e go ]; do sleep 0.05; done'


def said(number):
    """What the tasks that have started said, once there are so many."""
    until(lambda: len(list(Path().glob("at.*"))) >= number)
    return sorted(path.read_text().strip() for path in Path().glob("at.*"))


def finish(futures):
    Path("go").touch()
    assert [future.result(60).exit_code for future in futures] == [0] * len(futures)


def told(*names):
    return [os.environ.get(name) for name in names]


def test_fractions_share_a_device_and_leave_others_whole(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a,GPU-b")
    stay = STAY % "$GPUS $CUDA_VISIBLE_DEVICES $CORES"
    with Executor(local_cores=2) as yard:
        futures = [yard.command(stay, gpus=gpus, cores=0.1) for gpus in (0.25, 0.5, 1, 0.25, 0.1)]
        assert said(4) == ["0.25 GPU-a 0.1", "0.25 GPU-a 0.1", "0.5 GPU-a 0.1", "1 GPU-b 0.1"]
        status = yard.status()
        assert (status.tasks.waiting, str(status.pool.in_use)) == (1, "0.4 cores, 2 GPUs")
        finish(futures)


def test_every_call_is_told_its_own_sizes_and_items():
    names = "CORES", "GPUS", "MEMORY", "DISK", "WORKYARD_RESOURCE_PORT"
    with Executor(local_cores=2, local_resources={"port": [7001, 7002]}) as yard:
        assert yard.submit(abs, 1).result() == 1
        total = yard.status().pool.total
        shares = [str(total.memory_mb // 2), str(total.disk_mb // 2)]
        assert yard.submit(told, *names).result() == ["1", "0", *shares, None]
        assert yard.options(disk=50).submit(told, "DISK").result() == ["50"]
        sized = yard.options(cores=0.5, memory="1GB", disk=70, resources={"port": 2})
        assert sized.submit(told, *names).result() == ["0.5", "0", "1024", "70", "7001,7002"]
        with pytest.raises(
            TaskFailed, match="needs 2 cores and 3 port, and the nearest offer is 2 cores and 2 port"
        ):
            yard.command("true", cores=2, resources={"port": 3}).result()


def test_a_relay_carries_them_and_status_shows_them(processes):
    gpu = os.environ | {"CUDA_VISIBLE_DEVICES": "5"}
    with Executor(name="top", pool_resources={"matlab": 3}) as yard:
        processes.workyard("worker", "top", "--relay")
        processes.workyard("worker", "top-relay", "--cores", 2, "--resource", "port=7001,7002", env=gpu)
        processes.workyard("worker", "top-relay", "--cores", 2, "--resource", "fpga=1")
        until(lambda: yard.status().pool.total.cores == 4)
        show = STAY % "$CUDA_VISIBLE_DEVICES/$WORKYARD_RESOURCE_PORT"
        futures = [yard.command(show, gpus=0.5, resources={"port": 1, "matlab": 1}) for _ in range(2)]
        futures += [yard.command(show, resources={name: 1, "matlab": 1}) for name in ("fpga", "port")]
        apart = yard.command("true", resources={"fpga": 1, "port": 1})
        assert said(3) == ["/", "5/7001", "5/7002"]
        status = workyard("status", "top").stdout
        assert "1 of 1 fpga, 2 of 2 port" in status and "3 of 3 matlab" in status
        assert "1 of 1 fpga" in workyard("status", "top", "--workers").stdout
        assert "it waits for 1 matlab of the run's 3" in workyard("explain", "top", 4).stdout
        assert "0.5 GPUs, 1 matlab, 1 port" in workyard("explain", "top", 1).stdout
        finish(futures)
        assert "the nearest offer is " in workyard("explain", "top", 5).stdout
        apart.cancel()


def test_a_worker_that_is_cut_off_ends_a_task_that_holds_a_licence(processes, monkeypatch):
    monkeypatch.setenv("WORKYARD_SILENCE", "1")
    manager = processes.workyard("serve", "lab", "--pool-resource", "matlab=1")
    processes.workyard("worker", "lab", "--cores", 2)
    until(lambda: "serving" in manager.output())
    with Executor.connect("lab") as yard:
        futures = [yard.command(STAY % f"{n} $$", resources={"matlab": n}) for n in (0, 1)]
        plain, licensed = (int(line.split()[1]) for line in said(2))
        manager.send_signal(signal.SIGSTOP)
        until(lambda: not is_alive(licensed))
        assert is_alive(plain)
        manager.send_signal(signal.SIGCONT)
        finish(futures)


def test_a_factory_asks_only_for_what_could_run():
    factory = Factory("local", cores=1, max_workers=4, resources={"port": [7001]})
    with Executor(factory=factory, pool_resources={"matlab": 1}) as yard:
        stay = STAY % "$WORKYARD_RESOURCE_PORT"
        futures = [yard.command(stay, resources={"matlab": 1, "port": 1}) for _ in range(4)]
        assert said(1) == ["7001"]
        assert [demand.waiting for demand in yard.status().demand] == [0]
        finish(futures)
        assert yard.status().pool.joined == 1


def test_pinned_tasks_have_cpus_of_their_own_and_later_ones_are_free_again():
    cpus = need(len(os.sched_getaffinity(0)) > 1 and os.sched_getaffinity(0), "two CPUs")
    allowed = "$(grep Cpus_allowed_list /proc/self/status | cut -f2)"
    with Executor(local_cores=2) as yard:
        futures = [yard.command(STAY % allowed, pin=True, cores=cores) for cores in (1, 0.5)]
        first, second = map(int, said(2))
        assert first != second and {first, second} <= cpus
        finish(futures)
        assert yard.command("unset OMP_NUM_THREADS; nproc").result().stdout == f"{len(cpus)}\n"
        assert len(yard.options(pin=True).submit(os.sched_getaffinity, 0).result()) == 1
        assert yard.submit(os.sched_getaffinity, 0).result() == cpus


def test_workers_on_one_host_never_hand_out_the_same_item(processes):
    port = "$WORKYARD_RESOURCE_PORT"
    alone = f"mkdir {port} || exit; {STAY % port}; rmdir {port}"
    with Executor(name="ports") as yard:
        for _ in range(2):
            processes.workyard("worker", "ports", "--cores", 2, "--resource", "port=7001,7002")
        until(lambda: yard.status().pool.total.cores == 4)
        futures = [yard.command(alone, resources={"port": 1}) for _ in range(4)]
        assert said(2) == ["7001", "7002"]
        until(lambda: yard.status().tasks.waiting == 0)
        finish(futures)


@pytest.mark.parametrize("fixed", [{}, {"gpus": 1}])
def test_a_local_factorys_workers_divide_the_gpus(fixed, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with Executor(factory=Factory("local", cores=1, max_workers=2, **fixed)) as yard:
        futures = [yard.command(STAY % "$CUDA_VISIBLE_DEVICES", gpus=1) for _ in range(2)]
        assert said(2) == ["3", "5"]
        finish(futures)


def test_a_task_too_large_for_a_local_factorys_machine_fails(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr("workyard.factory.runner._UNFIT_GRACE_S", 0)
    with Executor(factory=Factory("local")) as yard, pytest.raises(TaskFailed, match="the best offer is 2"):
        yard.command("true", gpus=3).result(60)


def test_pinning_more_than_there_are_cpus_never_hangs():
    too_many = len(os.sched_getaffinity(0)) + 1
    assert workyard("run", "--pin", "-j", too_many, "true", ":::", 1).returncode == 0
    Path("w.mf").write_text("o:\n\ttouch o\n")
    done = workyard("flow", "w.mf", "--pin", "--local-cores", too_many)
    assert done.returncode == 1 and "CPUs of its own" in done.stderr and "that it wrote" not in done.stderr


def test_a_pool_resource_that_is_too_small_or_unused_is_named():
    pool = "--pool-resource", "db=2"
    done = workyard("run", *pool, "--resource", "db=3", "true", ":::", 1)
    assert done.returncode == 2 and done.stderr.startswith(
        "workyard: each task needs 3 db, and the run has only 2"
    )
    Path("w.mf").write_text("o:\n\ttouch o\n")
    for words in ("run", *pool, "true", ":::", 1), ("flow", "w.mf", *pool):
        done = workyard(*words)
        assert done.returncode == 0 and "no task asks for db" in done.stderr


def test_an_executor_names_a_pool_resource_that_neither_a_task_nor_a_child_asks_for(capfd):
    def parent():
        return current_executor().options(resources={"db": 1}).submit(abs, -1).result()

    with Executor(pool_resources={"db": 1, "matlab": 1}) as yard:
        assert yard.submit(parent).result() == 1
    assert re.findall(r"no task asks for (\w+)", capfd.readouterr().err) == ["matlab"]


def test_an_amount_that_looks_like_an_item_is_pointed_out_once():
    offers = [f"--local-resource={text}" for text in ("port=7001", "one=7001,", "mb=7001.0", "fpga=2")]
    done = workyard("run", *offers, "--resource", "port=7001", "true", ":::", 1)
    assert done.returncode == 0
    assert re.findall(r"(\S+) is read as an amount", done.stderr) == ["port=7001"]


@pytest.mark.parametrize(("flags", "gpus"), [((), 1), ((), 0.6), (("--gpus", 1), 1)])
def test_workers_of_one_host_keep_off_each_others_gpus(processes, monkeypatch, flags, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with Executor(name="gpus") as yard:
        for _ in range(2):
            processes.workyard("worker", "gpus", "--cores", 1, *flags)
        until(lambda: yard.status().pool.connected == 2)
        futures = [yard.command(STAY % "$CUDA_VISIBLE_DEVICES", gpus=gpus) for _ in range(2)]
        devices = said(2)
        finish(futures)
    assert devices == ["3", "5"]


def test_a_child_may_use_what_its_parent_holds_on_another_worker_of_the_host(processes, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    needs = {"gpus": 1, "resources": {"port": 1}}

    def parent():
        child = current_executor().command("echo $CUDA_VISIBLE_DEVICES $WORKYARD_RESOURCE_PORT", **needs)
        return child.result().stdout

    with Executor(name="both") as yard:
        for _ in range(2):
            processes.workyard("worker", "both", "--cores", 1, "--resource", "port=80,")
        until(lambda: yard.status().pool.connected == 2)
        future = yard.options(**needs).submit(parent)
        try:
            assert future.result(60) == "3 80\n"
        finally:
            future.cancel()


def test_run_sizes_each_row_and_goes_on_past_one_that_is_too_large():
    Path("t.csv").write_text("name,threads,mem,ports\na,2,1,2\nbig,999,1,\nb,0.5,2,1\nc,,3,\n")
    flags = "--cores", "{threads}", "--memory", "{mem}00M", "--resource", "port={ports}", "--resource", "db=1"
    offers = "--local-cores", 2, "--local-resource", "port=80,81", "--pool-resource", "db=1"
    command = "echo {name} $CORES $MEMORY $WORKYARD_RESOURCE_PORT"
    done = workyard("run", "-k", "--table", "t.csv", *flags, *offers, command)
    assert done.stdout.splitlines() == ["a 2 100 80,81", "b 0.5 200 80", "c 1 300"]
    assert done.returncode == 1 and "it needs 999 cores and 100 MB of memory, and the nearest" in done.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "w.json",
            json.dumps(
                {
                    "rules": [
                        {"command": "%s >o", "outputs": ["o"], "resources": {"gpus": 0.5, "port": 1, "db": 1}}
                    ]
                }
            ),
        ),
        ("w.mf", 'GPUS=.5\nWORKYARD_RESOURCES="port=1 db=1"\no:\n\t%s >o\n'),
    ],
    ids=["json", "classic"],
)
def test_a_rule_asks_for_them(name, text, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    command = "printenv GPUS CUDA_VISIBLE_DEVICES WORKYARD_RESOURCE_PORT; env -u OMP_NUM_THREADS nproc"
    Path("show").write_text(command)
    Path(name).write_text(text % "sh show")
    done = workyard("flow", name, "--pin", "--local-resource", "port=80,", "--pool-resource", "db=1")
    assert done.returncode == 0, done.stderr
    assert Path("o").read_text().split() == ["0.5", "3", "80", "1"]


def test_a_resumed_run_waits_for_the_licence_of_an_attempt_that_it_no_longer_wants(processes):
    processes.workyard("worker", "lic", "--cores", 2)
    # The lock is free once the process that holds it has gone.
    command = "flock -n lock sh -c 'touch {}; [ {} = new ] || sleep 100'"
    flags = "run", "--name", "lic", "--pool-resource", "db=1", "--resource", "db=1", command, ":::"
    first = processes.workyard(*flags, "old")
    until(Path("old").exists)
    for process in (*psutil.Process(first.pid).children(), first):
        process.kill()
    first.wait()
    done = workyard("run", "--resume", *flags[1:], "new")
    assert done.returncode == 0, done.stderr


def test_a_stock_worker_is_given_whole_cores(processes, cctools):
    with Executor(name="top", insecure=True) as yard:
        size = "--cores=2", "--memory=1000", "--disk=1000", "-s", Path.cwd()
        processes.start(cctools / "bin/work_queue_worker", *size, "127.0.0.1", yard.port)
        assert yard.command("echo $CORES", cores=0.5, outputs={}).result(60).stdout == "1\n"
