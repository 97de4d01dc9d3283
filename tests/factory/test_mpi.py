"""Tasks on several nodes, with real Open MPI on a real Slurm, and with workers that share a `--group`."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest

import workyard
from tests import harness
from tests.factory.clusters import program
from tests.factory.test_planner import ONE, full, plan
from tests.factory.test_runs import status
from tests.harness import is_alive, until
from workyard.factory.planner import Supply, Workload
from workyard.factory.sizes import Site
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.resources import Resources

SLURM = Site(most_nodes=8, place=" of partition p")
NODE = "printenv SLURMD_NODENAME"
ALLREDUCE = """
import os
from ctypes import CDLL, RTLD_GLOBAL, byref, c_char, c_int
mpi, rank, total = CDLL("libmpi.so.40", RTLD_GLOBAL), c_int(), c_int()
names = "comm_world", "int", "op_sum"
world, integer, add = (byref(c_char.in_dll(mpi, f"ompi_mpi_{name}")) for name in names)
mpi.MPI_Init(None, None)
mpi.MPI_Comm_rank(world, byref(rank))
mpi.MPI_Allreduce(byref(rank), byref(total), 1, integer, add, world)
os.write(1, b"%d " % total.value)  # In one write, since the ranks share the output.
mpi.MPI_Finalize()
"""


@pytest.fixture(autouse=True)
def _open_mpi(monkeypatch):
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    # The nodes are all one small machine, where bound ranks would have to share cores.
    monkeypatch.setenv("OMPI_MCA_hwloc_base_binding_policy", "none")


def pid_of(worker):
    return int(worker.offer.worker.split("-")[-2])


def ranks(number):
    """The process ids that the ranks of `hang` have left."""
    found = until(lambda: len(files := list(Path().glob("rank.*"))) == number and files)
    return [int(file.suffix[1:]) for file in found]


def test_the_factory_gets_a_job_in_which_mpirun_and_srun_use_just_the_tasks_nodes(slurm_nodes):
    program("mpirun")
    with workyard.Executor(factory=workyard.Factory("slurm", max_workers=3, cores=2)) as yard:
        three, two = yard.options(nodes=3), yard.options(nodes=2, timeout=60)
        assert sorted(three.command(f"srun {NODE}").result().stdout.split()) == ["n1", "n2", "n3"]
        assert slurm_nodes.jobs("%D") == ["3"]

        Path("allreduce.py").write_text(ALLREDUCE)
        over_tcp = "--mca btl self,tcp --mca btl_tcp_if_include lo"
        summed = two.command(f"mpirun {over_tcp} {sys.executable} allreduce.py").result()
        assert summed.stdout.split() == [str(0 + 1 + 2 + 3)] * 4

        one = yard.options(nodes=1).command(
            f"echo $WORKYARD_NODES; cat $WORKYARD_HOSTFILE; mpirun {NODE}; srun {NODE}"
        )
        count, *names = one.result().stdout.split()
        assert count == "1" and len(names) == 3 and len(set(names)) == 1

        launchers = [f"{words} {NODE} | sort | xargs" for words in ("srun", "srun -n4", "mpirun")]
        hang = "srun sh -c 'touch rank.$$; exec sleep 600'"
        task = two.command(
            f"[ -e again ] || {{ touch again; {hang}; exit; }}\n"
            f"echo $WORKYARD_NODES $(sort $WORKYARD_HOSTFILE); {'; '.join(launchers)}"
        )
        pids = ranks(2)
        workers = {worker.offer.node_name: worker for worker in status(yard.name).workers}
        held = sorted(name for name, worker in workers.items() if worker.node_of)
        assert f"Nodes      {', '.join(held)}" in harness.workyard("explain", yard.name, 4).stdout

        # Left to itself, Slurm would go on using the first two nodes of the job.
        os.kill(pid_of(workers.pop(held[0])), signal.SIGKILL)
        a, b = sorted(workers)
        assert task.result().stdout.splitlines() == [f"2 {a} {b}", f"{a} {b}", *[f"{a} {a} {b} {b}"] * 2]
        until(lambda: not any(map(is_alive, pids)))


def test_workers_of_a_named_group_are_held_together_and_lost_together(processes):
    program("mpirun")
    with workyard.Executor(name="scan", local_cores=0) as yard:
        with pytest.raises(BadInput, match="only a command"):
            yard.options(nodes=2).submit(abs, 1)
        hang = "[ -e again ] || { touch again rank.$$; exec sleep 600; }"
        task = yard.options(nodes=2, timeout=60).command(f"{hang}; cat $WORKYARD_HOSTFILE; mpirun echo rank")
        words = ["worker", "scan", "--group", "g", "--cores", 1]
        for _ in range(2):
            processes.workyard(*words)
        [pid] = ranks(1)
        [other] = [worker for worker in status().workers if not worker.running]
        assert other.node_of == 1 and other.in_use.cores == 1
        assert "NODE OF TASK" in harness.workyard("status", "scan", "--workers").stdout

        os.kill(pid_of(other), signal.SIGKILL)
        until(lambda: not is_alive(pid))
        processes.workyard(*words)
        assert task.result().stdout.split() == [socket.gethostname()] * 2 + ["rank"] * 2
        with pytest.raises(WorkyardError, match="3"):
            yard.options(nodes=2).command("exit 3").result()


def test_one_machine_refuses_a_task_on_several_nodes():
    done = harness.workyard("run", "--nodes", "{}", "true", ":::", "1", "2")
    assert done.returncode == 1 and done.stderr.count("it needs 2 nodes of one group") == 1


def shapes(made):
    return {request.nodes: number for request, number in made.submit.items()}


def test_the_planner_asks_for_a_job_for_each_task_that_no_free_group_can_take():
    idle = [Supply(ONE, ONE, job="1", group="job 1") for _ in range(3)]
    assert shapes(plan([Workload(ONE, 3, nodes=3)], idle, SLURM)) == {3: 2}
    assert shapes(plan([Workload(ONE, 99, nodes=4), Workload(ONE, 99)], site=SLURM)) == {4: 2, 1: 2}
    assert shapes(plan([Workload(ONE, 1, nodes=2)], site=Site(one_group=True))) == {1: 2}


def test_jobs_of_one_node_make_way_for_one_of_several():
    workloads = [Workload(ONE, 1, nodes=3), Workload(ONE, 99)]
    made = plan(workloads, [full("1"), full("2")], SLURM, max_workers=4)
    assert (made.retire, made.submit) == (["1"], {})
    assert shapes(plan(workloads, [full("2")], SLURM, max_workers=4)) == {3: 1}


@pytest.mark.parametrize(
    ("site", "settings", "why"),
    [
        (SLURM, {}, "no job of partition p can have more than 8 nodes"),
        (SLURM, {"max_workers": 4}, "it has 4 workers at most"),
        (Site(), {}, "use --on allocation"),
    ],
)
def test_the_planner_says_why_no_job_has_so_many_nodes(site, settings, why):
    made = plan([Workload(Resources(2), 1, nodes=9)], site=site, **settings)
    [(workload, reason)] = made.unfit.items()
    assert workload.needs == "9 nodes of 2 cores" and why in reason and not made.submit
