"""Whole runs: a real manager, the factory, a batch system and real workers."""

import base64
import json
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import workyard
from tests import harness
from tests.factory.clusters import output
from tests.harness import need, until
from workyard.catalog import registry
from workyard.client.session.connection import Connection
from workyard.factory.bundle import build_worker
from workyard.model.errors import WorkyardError
from workyard.model.status import Snapshot
from workyard.wire.requests import GetStatus


def status(name="scan"):
    with Connection(name) as manager:
        return manager.ask(GetStatus(), Snapshot)


def wait_for(name):
    """A command that runs until the file `name` exists."""
    return f"touch {name}.started.$$; until [ -e {name} ]; do sleep 0.1; done"


def starts(name):
    return len(list(Path().glob(f"{name}.started.*")))


@pytest.mark.parametrize("on", ["slurm", "local", "ssh", "pbs", "sge", "lsf", "condor"])
def test_a_program_gets_its_results_and_leaves_no_job(on, prepare):
    with workyard.Executor(factory=workyard.Factory(on, **prepare(on))) as yard:
        assert list(yard.map(abs, range(-50, 0))) == list(range(50, 0, -1))
        worker = psutil.Process(int(status(yard.name).workers[0].offer.worker.split("-")[-2]))
        assert "workyard-ticket" not in "".join([*worker.cmdline(), *worker.environ().values()])
    until(lambda: not harness.is_alive(worker.pid))
    assert not list(Path(os.environ["WORKYARD_HOME"]).glob("factories/*-1"))


def test_the_script_in_a_kubernetes_secret_brings_a_worker(kubernetes, processes):
    """The test plays the kubelet, without a container."""
    with workyard.Executor(factory=workyard.Factory("kubernetes", image="lab/workyard")) as yard:
        task = yard.submit(abs, -3)
        [job] = until(lambda: json.loads(kubernetes("get", "jobs", "--output=json"))["items"])
        pod = job["spec"]["template"]["spec"]
        secret = json.loads(kubernetes("get", "secret", pod["volumes"][0]["secret"]["secretName"], "-ojson"))
        Path("job.sh").write_bytes(base64.b64decode(secret["data"]["job.sh"]))
        env = {each["name"]: each["value"] for each in pod["containers"][0]["env"]}
        processes.start("/bin/sh", "job.sh", env=env | {"WORKYARD_HOME": os.path.abspath("none")})
        assert task.result() == 3
        until(lambda: [(each.running, each.pending) for each in status(yard.name).factories] == [(1, 0)])
    assert kubernetes("get", "jobs,secrets", "--output=name") == ""


def test_only_gpu_tasks_get_gpu_jobs_and_the_pool_goes_to_zero(slurm):
    show = "echo ${SLURM_GPUS_ON_NODE:-0}"
    with workyard.Executor(factory=workyard.Factory("slurm", idle_timeout=2)) as yard:
        assert yard.command(show).result().stdout == "0\n"
        assert yard.command(show, gpus=2).result().stdout == "2\n"
        until(lambda: not slurm.jobs())


def test_tasks_in_one_slurm_job_each_get_a_gpu_of_their_own(slurm):
    """Slurm sets the variables of AMD and Intel too, unless it is told the maker."""
    with workyard.Executor(factory=workyard.Factory("slurm", cores=2, gpus=2, max_workers=1)) as yard:
        tasks = [yard.command(f"{wait_for('go')}; echo $CUDA_VISIBLE_DEVICES", gpus=1) for _ in range(2)]
        until(lambda: starts("go") == 2)
        Path("go").touch()
        assert sorted(task.result().stdout for task in tasks) == ["0\n", "1\n"]


def test_a_job_that_is_cancelled_is_replaced_and_its_task_runs_again(slurm):
    with workyard.Executor(factory=workyard.Factory("slurm")) as yard:
        task = yard.command(wait_for("go"))
        until(lambda: starts("go") == 1)
        slurm.run("scancel", *slurm.jobs())
        until(lambda: starts("go") == 2)
        Path("go").touch()
        assert task.result().exit_code == 0


def test_qdel_on_real_grid_engine_is_an_eviction_and_no_loss(gridengine):
    with workyard.Executor(factory=workyard.Factory("sge")) as yard:
        task = yard.command(wait_for("go"))
        until(lambda: starts("go") == 1)
        output("qdel", status(yard.name).workers[0].offer.job)
        until(lambda: starts("go") == 2)
        Path("go").touch()
        assert task.result().exit_code == 0
        assert ((pool := status(yard.name).pool).evicted, pool.lost) == (1, 0)


def test_a_job_that_reaches_its_time_limit_is_replaced(slurm):
    with workyard.Executor(factory=workyard.Factory("slurm", time="1h")) as yard:
        task = yard.command(wait_for("go"))
        until(lambda: starts("go") == 1)
        # Slurm counts in minutes, and looks at its limits twice a minute. A limit of zero would be none.
        [job] = slurm.jobs("%A")
        slurm.run("scontrol", "update", f"jobid={job}", "EndTime=now+1seconds")
        until(lambda: starts("go") == 2, timeout_s=150)
        assert "JobState=TIMEOUT" in slurm.run("scontrol", "show", "job", job)
        Path("go").touch()
        assert task.result().exit_code == 0
        assert status(yard.name).pool.lost == 0


def test_lsf_s_signal_for_the_end_of_a_job_is_an_eviction_and_no_loss():
    with workyard.Executor(factory=workyard.Factory("local", cores=1, max_workers=1)) as yard:
        task = yard.command(wait_for("go"))
        until(lambda: starts("go"))
        os.kill(int(status(yard.name).workers[0].offer.worker.split("-")[-2]), signal.SIGUSR2)
        until(lambda: starts("go") == 2)
        Path("go").touch()
        assert task.result().exit_code == 0
        assert ((pool := status(yard.name).pool).evicted, pool.lost) == (1, 0)


def test_a_restarted_factory_adopts_its_jobs_and_cancels_no_others(slurm, processes):
    slurm.run("sbatch", "--partition=closed", "--job-name=other", "--output=/dev/null", "--wrap=true")
    command = ["factory", "scan", "--on=slurm", "--partition=closed", "--max-workers=3", "--cores=1"]
    first = processes.workyard(*command)
    until(lambda: "waiting for a manager named scan" in first.output())
    yard = workyard.Executor(name="scan")
    try:
        tasks = [yard.command("true") for _ in range(20)]
        before = until(lambda: len(jobs := slurm.jobs()) == 4 and jobs)
        until(lambda: set(slurm.jobs("%r")) == {"PartitionDown"})
        first.kill()
        until(lambda: not status().factories)
        second = processes.workyard(*command)
        until(lambda: [each.pending_reasons for each in status().factories] == [{"PartitionDown": 3}])
        assert sorted(slurm.jobs()) == sorted(before)
        assert "PartitionDown" in harness.workyard("doctor", "scan").stdout
        second.send_signal(signal.SIGINT)
        assert second.wait(60) == 0 and slurm.jobs("%j") == ["other"]
        assert "3 jobs pending: PartitionDown" in second.output() and not tasks[0].done()
    finally:
        yard.shutdown(cancel_futures=True)


def test_a_program_that_was_killed_resumes_with_the_worker_that_it_had(slurm, processes):
    command = ["run", "--name=scan", "--resume", "--on=slurm", wait_for("{}"), ":::", "go"]
    first = processes.workyard(*command)
    until(lambda: starts("go") and status().tasks.running)
    jobs = slurm.jobs()
    first.kill()
    until(lambda: not registry.managers())
    second = processes.workyard(*command)
    until(lambda: registry.managers() and [each.running for each in status().factories] == [1])
    assert slurm.jobs() == jobs
    Path("go").touch()
    assert second.wait(60) == 0 and starts("go") == 1
    until(lambda: not slurm.jobs())


def test_two_factories_do_not_double_the_pool(slurm, processes):
    command = ["factory", "scan", "--on=slurm", "--partition=closed", "--max-workers=6", "--cores=1"]
    twins = [processes.workyard(*command) for _ in range(2)]
    until(lambda: all("waiting for a manager" in twin.output() for twin in twins))
    yard = workyard.Executor(name="scan")
    try:
        for _ in range(100):
            yard.command("true")
        until(lambda: len(all_ := status().factories) == 2 and sum(each.pending for each in all_) >= 6)
        for twin in twins:  # when one leaves, the other makes up the number
            assert len(slurm.jobs()) <= 6
            twin.terminate()
            assert twin.wait(60) == 0
            until(lambda: len(slurm.jobs()) == (6 if twin is twins[0] else 0))  # noqa: B023
    finally:
        yard.shutdown(cancel_futures=True)


def test_a_refused_submission_fails_the_run_with_the_reason(slurm):
    with (
        workyard.Executor(factory=workyard.Factory("slurm", partition="nowhere")) as yard,
        pytest.raises(WorkyardError, match="invalid partition specified: nowhere"),
    ):
        yard.command("true").result()


def test_tasks_that_fit_no_job_fail_with_the_reason_and_the_rest_run(monkeypatch):
    monkeypatch.setattr("workyard.factory.runner._UNFIT_GRACE_S", 0)
    with workyard.Executor(factory=workyard.Factory("local", cores=1)) as yard:
        large, small = yard.command("true", cores=2), yard.command("true")
        child = yard.command("true", after=[large])
        with pytest.raises(workyard.TaskFailed, match=r"\(2 cores\): its workers have cores=1") as raised:
            large.result(60)
        assert raised.value.cause == "unfit" and child.exception(60).cause == "parent_failed"
        assert small.result().exit_code == 0


def test_a_task_that_fits_no_job_waits_for_a_busy_worker_that_it_fits(monkeypatch):
    monkeypatch.setattr("workyard.factory.runner._UNFIT_GRACE_S", 0)
    with workyard.Executor(factory=workyard.Factory("local", cores=1), local_cores=2) as yard:
        until(lambda: status(yard.name).workers)
        tasks = [yard.command(wait_for("go"), cores=2) for _ in range(2)]
        # The report follows the step that asked for them to be failed.
        until(lambda: any(each.errors for each in status(yard.name).factories))
        Path("go").touch()
        assert [task.result().exit_code for task in tasks] == [0, 0]


def test_a_halted_category_gets_no_more_jobs_until_it_is_reopened():
    # A core-hour must be wasted first, which is soon done on workers that claim this many cores.
    factory = workyard.Factory("local", cores=100_000, max_workers=1)
    with workyard.Executor(factory=factory) as yard:
        fit = yard.options(cores=50_000, category="fit")
        tasks = [fit.command("sleep 0.05; false") for _ in range(200)]
        assert sum(isinstance(task.exception(60), workyard.CategoryHalted) for task in tasks) > 100
        until(lambda: [each.running + each.pending for each in status(yard.name).factories] == [0])
        assert isinstance(fit.command("true").exception(60), workyard.CategoryHalted)
        assert status(yard.name).pool.joined == 1
        yard.reopen("fit")
        assert fit.command("true").result(60).exit_code == 0


def test_a_failing_set_up_is_shown_to_the_user_and_to_the_doctor(processes):
    yard = workyard.Executor(name="scan")
    try:
        yard.command("true")
        done = harness.workyard("factory", "scan", "--on=local", "--setup=echo no such $((6 * 7)) >&2; false")
        assert done.returncode == 2 and "no such 42" in done.stderr and "3 failed tries" in done.stderr
        assert "no such 42" in harness.workyard("doctor", "scan").stdout
    finally:
        yard.shutdown(cancel_futures=True)


def test_a_worker_that_cannot_reach_the_manager_says_where_it_tried():
    factory = workyard.Factory("local", idle_timeout=2, env={"WORKYARD_HOME": Path("elsewhere").absolute()})
    with (
        workyard.Executor(factory=factory, bind="127.0.0.1", advertise="127.0.0.9") as yard,
        pytest.raises(WorkyardError, match=r"no manager answered \(127\.0\.0\.9"),
    ):
        yard.command("true").result()


def test_functions_run_in_the_python_of_a_packed_environment(tmp_path):
    """The archive in the one-file worker is a whole Python that works wherever it is unpacked."""
    archive = build_worker(tmp_path).read_bytes().partition(b"\n# The archive follows.\n")[2]
    Path("env.tar.gz").write_bytes(archive)
    with workyard.Executor(factory=workyard.Factory("local", environment="env.tar.gz", cores=1)) as yard:
        assert "/environment-" in yard.submit(eval, "__import__('ssl').__file__").result()
        assert "/environment-" in yard.command("command -v python").result().stdout


def test_a_node_with_no_python_and_no_home_gets_the_one_file_worker(slurm, tmp_path, capfd):
    """The job runs in a mount namespace where this Python, Workyard's source and the home are empty."""
    need(output("unshare", "--map-root-user", "--mount", "echo", "yes"), "user namespaces")
    folders = {
        sys.prefix,
        Path(os.__file__).parent,
        Path(workyard.__file__).parent,
        os.environ["WORKYARD_HOME"],
    }
    folders |= {Path.home(), *Path("/usr/lib").glob("python3*")}
    hide = [f"[ ! -d '{folder}' ] || mount -t tmpfs none '{folder}' || exit" for folder in folders]
    Path("bare").write_text("\n".join([*hide, 'exec "$@"']))
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", tmp_path / "bare"]
    with workyard.Executor(factory=workyard.Factory("slurm", wrapper=wrapper, scratch="scratch")) as yard:
        assert yard.command("ls -A ~; echo $LD_LIBRARY_PATH$PYTHONHOME.").result().stdout.endswith(".\n")
        assert yard.submit(os.listdir, Path.home()).result() == []
        assert "workyard-cache" in yard.submit(eval, "__import__('ssl').__file__").result()
    assert "the worker will travel with its own" in capfd.readouterr().err
