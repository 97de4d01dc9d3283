"""`--on allocation`: a worker on each node of the job that the program is in."""

import os
import shlex
import socket
import sys
from pathlib import Path

import pytest

import workyard
from tests import harness
from tests.factory.clusters import output, put_on_path
from tests.factory.test_runs import status
from tests.harness import is_alive, until
from workyard.model.errors import BadInput

HOST = socket.gethostname()
PROGRAM = """
import os, signal, workyard
from tests.factory.test_runs import status
from tests.harness import until
with workyard.Executor(factory=workyard.Factory("allocation", worker_options="--workdir .")) as yard:
    def offers():
        workers = [each.offer for each in status(yard.name).workers]
        return {each.job.partition("~")[0]: each for each in workers} if len(workers) == NODES else {}
    for node, offer in sorted(until(offers).items()):
        print(node, offer.resources.memory_mb, offer.resources.gpus, flush=True)
    until(lambda: yard.status().factories[0].running == NODES)
    os.kill(int(offer.worker.split("-")[-2]), signal.SIGTERM)
    until(lambda: offers().get(node, offer).worker != offer.worker)
    print(yard.command("echo works").result().stdout, end="")
"""


def write_program(nodes):
    Path("program.py").write_text(f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n")
    with open("program.py", "a") as file:
        file.write(PROGRAM.replace("NODES", str(nodes)))
    return shlex.join([sys.executable, os.path.abspath("program.py")])


def test_each_node_of_a_slurm_job_has_a_worker_with_all_of_its_share(slurm_nodes):
    script = f"{write_program(3)}; squeue --noheader --steps --format=%j | grep -c workyard; touch ended"
    size = ["-N3", "--ntasks-per-node=2", "--mem-per-cpu=500", "--gpus-per-task=1"]
    assert output("sbatch", *size, "-o", "said", f"--wrap={script}")
    until(Path("ended").exists)
    assert Path("said").read_text() == "n1 900 2\nn2 900 2\nn3 900 2\nworks\n0\n"
    assert not list(Path().glob("workyard-*")), "the workers had the time to tidy up"


def test_the_launcher_of_real_grid_engine_starts_the_worker(gridengine):
    Path("job.sh").write_text(
        f"LD_LIBRARY_PATH={os.environ['LD_LIBRARY_PATH']} {write_program(1)}; touch ended"
    )
    assert output("qsub", "-V", "-cwd", "-S", "/bin/sh", "-pe", "smp", 2, "-j", "y", "-o", "said", "job.sh")
    until(Path("ended").exists)
    assert Path("said").read_text().split()[::3] == ["localhost", "works"]


@pytest.mark.parametrize(
    ("job", "launcher", "words"),
    [
        ({"PBS_JOBID": "1.x", "PBS_NODEFILE": "nodes"}, "pbsdsh", "-n 2 --"),
        ({"LSB_JOBID": "1", "LSB_MCPU_HOSTS": f"{HOST} 2 far 3"}, "blaunch", "far"),
    ],
)
def test_other_systems_reach_the_other_nodes_with_their_own_launchers(job, launcher, words, monkeypatch):
    """The stand-in, like pbsdsh, passes on no variable, stream or signal."""
    Path("nodes").write_text(f"{HOST}\n{HOST}\nfar\nfar\nfar\n")
    Path(launcher).write_text(
        f'#!/bin/sh\ncase "$*" in "{words} /bin/sh "*) shift {len(words.split())} ;; *) exit 9 ;; esac\n'
        'setsid -w env -i PATH=/bin:/usr/bin FAR=yes "$@" </dev/null >/dev/null 2>&1\n'
    )
    Path(launcher).chmod(0o755)
    put_on_path(monkeypatch, Path.cwd())
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    with workyard.Executor(factory=workyard.Factory("allocation")) as yard:
        offers = until(
            lambda: len(workers := status(yard.name).workers) == 2 and [each.offer for each in workers]
        )
        [far] = [offer for offer in offers if offer.job.startswith("far~")]
        pid = int(far.worker.split("-")[-2])
        variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
        assert {"FAR=yes", f"PATH={os.environ['PATH']}"} <= set(variables)
        assert launcher == "pbsdsh" or far.resources.cores == 3
    assert not is_alive(pid)


def test_outside_a_job_there_is_no_allocation():
    with pytest.raises(BadInput, match="not inside a Slurm"):
        workyard.Factory("allocation")


@pytest.mark.parametrize(("nodes", "lines"), [("3", 1), ("1", 0)])
def test_a_run_that_uses_one_node_of_several_points_to_the_flag(nodes, lines):
    env = os.environ | {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": nodes}
    assert harness.workyard("run", "true", ":::", "a", env=env).stderr.count("--on allocation") == lines


def test_a_task_that_fits_no_node_of_the_allocation_fails(monkeypatch):
    monkeypatch.setenv("LSB_JOBID", "1")
    monkeypatch.setattr("workyard.factory.runner._UNFIT_GRACE_S", 0)
    with workyard.Executor(factory=workyard.Factory("allocation")) as yard:
        assert "9,999 cores" in str(yard.command("true", cores=9999).exception(60))
