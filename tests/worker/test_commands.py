import os
import sys
from pathlib import Path

from tests.harness import until
from workyard.model.resources import Allocation
from workyard.model.result import Outcome
from workyard.model.task import STOCK_OPTIONS, Place
from workyard.wire import messages as m


def test_a_command_reports_its_output_exit_and_directory(rig):
    detail = rig.command("pwd; echo one > /dev/stderr; echo two > /dev/stderr")
    assert (detail.outcome, detail.exit_code) == (Outcome.SUCCESS, 0)
    assert (detail.stdout, detail.stderr) == (os.getcwdb() + b"\n", b"one\ntwo\n")

    detail = rig.command("echo no such sample >&2; exit 3")
    assert (detail.outcome, detail.exit_code) == (Outcome.EXIT, 3)
    assert detail.summary == "exit code 3: no such sample"
    assert rig.command("exit 3", ok_exit=(0, 3)).outcome is Outcome.SUCCESS
    assert rig.command("kill -9 0").exit_code == -9
    assert rig.command("yes | head -1").stderr == b""
    assert rig.command("cat").stdout == b""


def test_commands_that_cannot_be_executed_directly_behave_as_in_a_shell(rig):
    missing = rig.command("no-such-program x")
    assert missing.exit_code == 127 and b"no-such-program" in missing.stderr
    Path("bare").write_text("echo bare $1\n")
    Path("bare").chmod(0o755)
    assert rig.command("bare x", env={b"PATH": os.getcwdb()}).stdout == b"bare x\n"
    assert rig.command(f"echo {'x' * 200_000} | wc -c").stdout.strip() == b"200001"
    assert "null" in rig.command("true \0").message


def test_long_output_arrives_whole_and_is_served_until_acknowledged(rig):
    rig.acks = False
    detail = rig.command("head -c 3000000 /dev/zero; echo end")
    assert rig.read(detail.stdout) == bytes(3_000_000) + b"end\n"
    assert rig.command("echo short").stdout == b"short\n"


def test_a_running_command_is_announced_and_can_be_tailed(rig):
    task = rig.start("echo so far; sleep 60")
    assert until(lambda: rig.running.get(task)) >= 0.1
    until(lambda: rig.send(m.Tail(1, task, b"stdout", 3)) or rig.tails.get(1) == b"far\n")


def test_threads_and_gpus_follow_the_allocation(bare_rig):
    rig = bare_rig
    rig.start_worker(
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "GPU-aa,GPU-bb", "OMP_NUM_THREADS": "64", "A": "1"}
    )
    show = 'echo "$OMP_NUM_THREADS/$CUDA_VISIBLE_DEVICES/${A-unset}"'
    assert rig.command(show).stdout == b"1//1\n"
    assert rig.command(show, Allocation(2, gpus=2), env={b"A": None}).stdout == b"2/GPU-aa,GPU-bb/unset\n"
    assert rig.command(show, env={b"OMP_NUM_THREADS": b"7"}).stdout == b"7//1\n"
    meet = "touch $CUDA_VISIBLE_DEVICES; until [ -e GPU-aa -a -e GPU-bb ]; do sleep 0.02; done"
    both = [rig.start(meet, Allocation(1, gpus=1)) for _ in range(2)]
    assert [rig.result(task).outcome for task in both] == [Outcome.SUCCESS] * 2


def test_a_shared_gpu_is_named_once(bare_rig):
    bare_rig.start_worker("--gpus", "2", env=os.environ | {"CUDA_VISIBLE_DEVICES": "5"})
    assert bare_rig.command("echo $CUDA_VISIBLE_DEVICES", Allocation(1, gpus=2)).stdout == b"5\n"


def test_work_queue_conventions(rig):
    show = "echo $PWD $WORK_QUEUE_SANDBOX $TMPDIR $CORES $MEMORY; echo merged >&2; touch $TMPDIR/x left"
    for _ in range(2):
        task = rig.start(f"ls; {show}", Allocation(2, 100), place=Place.SANDBOX, **STOCK_OPTIONS)
        detail = rig.result(task).detail
        here, shared, temp, *rest = detail.stdout.decode().split()
        assert here == f"{shared}/t.{task}" and temp.startswith(f"{here}/")
        assert (rest, detail.outcome) == (["2", "100", "merged"], Outcome.SUCCESS)
        assert not os.path.exists(here)


def test_a_time_limit_ends_the_command_and_keeps_what_it_printed(rig):
    result = rig.result(rig.start("echo begun >&2; sleep 60", timeout_s=1.0))
    assert (result.outcome, result.detail.stderr) == (Outcome.TIMEOUT, b"begun\n")
    assert 1 <= result.run_s < 30


def test_memory_is_measured_and_limited_without_harming_a_neighbour(rig):
    eat = f"{sys.executable} -Sc 'import time; x = b\"x\" * (100 << 20); time.sleep(%d)'"
    assert 100 < rig.command(eat % 0).usage.memory_mb < 140
    assert rig.command("true").usage.memory_mb < 5
    neighbour = rig.start("until [ -e go ]; do sleep 0.05; done")
    # Neither process is over the limit by itself.
    detail = rig.command(f"{eat % 60} & {eat % 60}", Allocation(memory_limit_mb=150))
    assert (detail.outcome, detail.usage.memory_mb > 150) == (Outcome.MEMORY, True)
    assert rig.command(eat % 0, Allocation(memory_limit_mb=50)).outcome is Outcome.MEMORY
    Path("go").touch()
    assert rig.result(neighbour).outcome is Outcome.SUCCESS


def test_a_kill_that_the_cgroup_counted_is_a_want_of_memory_and_any_other_is_not(bare_rig):
    Path("sitecustomize.py").write_text(
        "import glob, workyard.worker.machine.cgroups as cgroups\n"
        f"cgroups.oom_kills = lambda root: len(glob.glob('{os.getcwd()}/counted*'))"
    )
    bare_rig.start_worker(env={**os.environ, "PYTHONPATH": os.getcwd()})
    assert bare_rig.command("touch counted; kill -9 $$").outcome is Outcome.MEMORY
    assert bare_rig.command("kill -9 $$").outcome is Outcome.EXIT
    assert bare_rig.call(os.system, "touch counted2; kill -9 $PPID").outcome is Outcome.MEMORY
    assert bare_rig.call(os.system, "kill -9 $PPID").outcome is Outcome.CRASHED


def test_a_task_that_stated_nothing_cannot_overfill_the_worker(bare_rig):
    bare_rig.start_worker("--memory", 100, "--disk", 10)
    eat = f"{sys.executable} -Sc 'import time; x = b\"x\" * (150 << 20); time.sleep(60)'"
    assert bare_rig.command(eat).outcome is Outcome.MEMORY
    assert bare_rig.command("head -c 20M /dev/zero > big; sleep 60", outputs=[]).outcome is Outcome.DISK
    quick = bare_rig.command("head -c 3M /dev/zero > big", Allocation(disk_limit_mb=2), outputs=[])
    assert (quick.outcome, round(quick.usage.disk_mb)) == (Outcome.DISK, 3)
