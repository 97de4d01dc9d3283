"""The drop-in commands, with the command lines of PhytoOracle, a real pipeline."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.factory.clusters import slurm  # noqa: F401
from tests.flow.helpers import DROPIN, flow, ran, rule, write
from tests.harness import until


def dropin(line, status=0, **options):
    done = subprocess.run(
        [*DROPIN, *shlex.split(line)], capture_output=True, text=True, timeout=150, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def run_stage(stage, batch_type="wq", tool="cp", status=0):
    """Commands write to the shared filesystem by absolute name, and declare relative outputs."""
    here = os.getcwd()
    Path("gcp.txt").write_text("points")
    os.makedirs(f"out{stage}", exist_ok=True)
    outputs = [f"out{stage}/p{plot}.csv" for plot in range(4)]
    command = f"timeout -s SIGKILL 1h {tool} $(pwd)/gcp.txt {here}/"
    rules = [{"command": command + name, "outputs": [name], "inputs": ["gcp.txt"]} for name in outputs]
    write(*rules, name=f"wf_file_{stage}.json")
    printed = dropin(
        f"makeflow -T {batch_type} --json wf_file_{stage}.json -a --shared-fs {here} -X {here}"
        f" -N phyto -M phyto --local-cores 2 -r 1 -p 0 -dall -o dall_{stage}.log --skip-file-check",
        status,
    )
    assert printed.startswith(f"wf_file_{stage}.json has 4 rules.\n")
    assert printed.endswith("workflow failed.\n" if status else "nothing left to do.\n")
    assert status or [Path(name).read_text() for name in outputs] == ["points"] * 4


@pytest.mark.parametrize(
    "line",
    [
        "work_queue_worker -M phyto --cores 2 -t 900 --memory 1000",
        "work_queue_factory -T local -M phyto --max-workers 1 --cores 1 -t 900 --memory 1000",
    ],
)
def test_workers_that_came_first_serve_one_stage_after_another(processes, line):
    processes.start(*DROPIN, *line.split())
    run_stage(1)
    run_stage(2, tool="false", status=1)
    run_stage(2)


def test_a_stage_on_this_machine():
    run_stage(1, "local")


def test_on_slurm(slurm):  # noqa: F811
    worker = shlex.join(
        [*DROPIN, "work_queue_worker", "-M", "phyto", "--cores", "1", "-t", "900", "--memory", "400"]
    )
    subprocess.run(["sbatch", "--array=1-2", "--job-name=phyto", "--wrap", worker], check=True)
    try:
        run_stage(1)
        run_stage(2)
    finally:
        subprocess.run(["scancel", "--name=phyto"], check=True)

    write(rule("a", command="echo $SLURM_JOB_ID > a"))
    flow("--on", "slurm", "--max-workers", 1, "--worker-cores", 1)
    assert int(Path("a").read_text()) > 1
    write(rule("b", command="echo $SLURM_JOB_ID $PWD > b"))
    dropin("makeflow -T slurm -J 1 --json w.json")
    assert Path("b").read_text().split()[1:] == [os.getcwd()]


def test_stock_defaults_and_log():
    Path("Makeflow").write_text(
        "a:\n\techo a >> ran; touch a\nb: a\n\techo b >> ran; test -e go && touch b\n"
    )
    dropin("makeflow", status=1)
    assert ran() == list("abbbbbb")
    row = dropin("makeflow_monitor Makeflow.makeflowlog").splitlines()[1]
    assert " ".join(row.split()[1:8]) == "failed 0 0 1 1 2 50%"
    Path("go").touch()
    dropin("makeflow")
    assert ran() == ["b"]
    os.remove("Makeflow.makeflowlog")
    dropin("makeflow")
    assert ran() == ["a", "b"]
    dropin("makeflow -c Makeflow")
    assert not any(map(os.path.exists, ["a", "b", "Makeflow.makeflowlog"]))


def test_stock_carries_on_from_our_log(cctools):
    write(rule("a"), rule("b", "a", command="test -e go && touch b"))
    dropin("makeflow --json w.json -r 0", status=1)
    Path("go").touch()
    subprocess.run([cctools / "bin/makeflow", "--json", "w.json"], check=True, timeout=60)
    assert ran() == ["a", "b", "b"]


def test_a_stock_worker_with_the_password(cctools, processes):
    Path("secret").write_text("open sesame")
    write(rule("a"), rule("b", "a"))
    line = "makeflow -T wq -Z port --password secret --json w.json"
    manager = processes.start(*DROPIN, *line.split())
    port = until(lambda: Path("port").exists() and Path("port").read_text().strip())
    processes.start(
        cctools / "bin/work_queue_worker", "--password", "secret", "--cores", 1, "127.0.0.1", port
    )
    assert manager.wait(120) == 0
    assert Path("b").read_text() == "b\na\n"


def test_jx2json():
    Path("args.jx").write_text('{"n": 2}')
    assert dropin("jx2json -a args.jx -d m=n+1", input='{"r": range(m), "x": 1.0}') == '{"r":[0,1,2],"x":1}\n'
    assert json.loads(dropin("jx2json -p args.jx")) == {"n": 2}
    assert dropin("jx2json -n", input="1 + x") == "1 + x\n"
    assert dropin("jx2json", status=1, input="1 + x") == ""
