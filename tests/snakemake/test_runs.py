"""Real workflows, on real workers."""

import base64
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.harness import is_alive, need, until, workyard
from tests.snakemake.helpers import SNAKEMAKE, slow, snakemake, snakemake_here

EVERYDAY = """
envvars: "TOKEN"
SAMPLES = ["a b", "O'Neil $HOME"]
runs = []

rule all:
    input: expand("{sample}.last", sample=SAMPLES), "retried", "broken"

rule first:
    output: temp("{sample}.first")
    group: "both"
    shell: "echo $TOKEN $PPID > {output:q}"

rule second:
    input: "{sample}.first"
    output: "{sample}.second"
    group: "both"
    shell: "echo $(cat {input:q}) $PPID > {output:q}"

rule last:
    input: "{sample}.second"
    output: "{sample}.last"
    run:
        import random
        runs.append(wildcards.sample)
        print(runs, random.random(), sep="\\n", file=open(output[0], "w"))

rule retried:
    output: "retried"
    resources: mem_mb=lambda wildcards, attempt: 300 * attempt
    shell: "echo $MEMORY >> attempts; test {resources.mem_mb} = 600; touch {output}"

rule broken:
    output: "broken"
    log: "broken.log"
    shell: "echo half > {output}; echo own log > {log}; echo no such column >&2; exit 3"
"""

WAITING = """
rule all:
    input: "quick", "slow"

rule quick:
    output: "quick"
    shell: "echo quick >> starts; touch {output}"

rule slow:
    output: "slow"
    shell: "echo half >> {output}; echo $$ > pid; until [ -e go ]; do sleep 0.1; done; echo whole >> {output}"
"""

ONE = "rule a:\n    output: 'out'\n    {}\n    shell: {!r}\n"


def test_groups_retries_and_logs_on_a_served_pool(processes, monkeypatch):
    Path("Snakefile").write_text(EVERYDAY)
    pool = processes.workyard("serve", "lab")
    processes.workyard("worker", "lab", "--cores=2")
    until(lambda: "serving" in pool.output())
    monkeypatch.setenv("TOKEN", "s3cret")

    printed = snakemake("--workyard-to=lab", "--keep-going", "--retries=1", status=1)

    draws = set()
    for sample in ("a b", "O'Neil $HOME"):
        token, first_parent, second_parent = Path(f"{sample}.second").read_text().split()
        assert (token, first_parent) == ("s3cret", second_parent)
        seen_runs, draw = Path(f"{sample}.last").read_text().splitlines()
        assert seen_runs == repr([sample])
        draws.add(draw)
    assert len(draws) == 2
    assert Path("attempts").read_text().split() == ["300", "600"]
    assert not Path("broken").exists()
    assert Path("broken.log").read_text() == "own log\n"
    logs = {log.parent.name: log for log in Path(".snakemake/workyard_logs").absolute().glob("*/*-1.log")}
    assert logs.keys() == {"broken", "retried"}
    assert "no such column" in logs["broken"].read_text()
    assert str(logs["broken"]) in printed
    name, task = re.search(r"exit 3\n.*\n +external_jobid: (.*) (.*)", printed).groups()
    explained = workyard("logs", name, task)
    assert "no such column" in explained.stdout + explained.stderr
    status = workyard("status", "lab").stdout
    assert all(category in status for category in ("first+second", "last", "retried", "broken"))


GROUP = """
rule last:
    input: "by-shell", "by-python"
    output: "marks"
    group: "all"
    shell: "ls .snakemake/incomplete > {output}"

rule by_shell:
    output: "by-shell"
    group: "all"
    shell: "touch {output}"

rule by_python:
    output: "by-python"
    group: "all"
    run:
        open(output[0], "w").close()
"""


def test_outputs_stay_incomplete_until_the_main_snakemake_has_the_result():
    """A command that is cancelled may exit with 0, so its job cannot tell."""
    Path("Snakefile").write_text(GROUP)
    snakemake("--cores=2")
    marked = {base64.urlsafe_b64decode(name) for name in Path("marks").read_text().split()}
    assert marked == {b"by-shell", b"by-python", b"marks"}
    assert not os.listdir(".snakemake/incomplete")


def is_waiting():
    return Path("pid").exists() and Path("pid").read_text()


def test_ctrl_c_ends_the_jobs_and_only_the_incomplete_are_rerun(slurm, processes, capfd):
    Path("Snakefile").write_text(WAITING)
    # Without the last flag, the job may or may not have time to remove its output.
    run = processes.start(
        *SNAKEMAKE,
        "--workyard-on=slurm",
        "--keep-incomplete",
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    pid = int(until(lambda: "(Rule: quick)" in run.output() and is_waiting()))
    assert slurm.jobs()

    os.killpg(run.pid, signal.SIGINT)

    assert run.wait(60) == 1
    until(lambda: not slurm.jobs() and not is_alive(pid))
    Path("go").touch()
    assert snakemake_here() == 1
    assert "Incomplete files:\nslow\n" in capfd.readouterr().err
    assert snakemake_here("--rerun-incomplete") == 0
    assert Path("slow").read_text() == "half\nwhole\n"
    assert Path("starts").read_text() == "quick\n"


@slow
def test_the_job_of_a_lost_worker_starts_afresh_and_spends_no_retry(slurm, processes):
    Path("Snakefile").write_text(WAITING)
    run = processes.start(*SNAKEMAKE, "--workyard-on=slurm", "slow")
    pid = until(is_waiting)
    slurm.run("scancel", *slurm.jobs())
    until(lambda: is_waiting() not in ("", pid))
    Path("go").touch()
    assert run.wait(60) == 0
    assert Path("slow").read_text() == "half\nwhole\n"


@slow
def test_a_job_runs_in_its_conda_environment(slurm):
    need(shutil.which("conda"), "conda")
    Path("env/conda-meta").mkdir(parents=True)
    Path("env/conda-meta/history").touch()
    Path("env/bin").mkdir()
    Path("env/bin/tool").symlink_to(shutil.which("echo"))
    Path("Snakefile").write_text(ONE.format(f"conda: '{Path.cwd()}/env'", "tool $CONDA_PREFIX > out"))
    snakemake("--workyard-on=slurm", "--software-deployment-method=conda")
    assert Path("out").read_text() == f"{Path.cwd()}/env\n"


@slow
@pytest.mark.parametrize("flag", ["--precommand=export WAY=shell", "--workyard-flags=--ship"])
def test_a_job_that_cannot_be_forked_gets_a_snakemake_of_its_own(slurm, flag):
    Path("Snakefile").write_text(ONE.format("", "echo ${{WAY:-}} $(readlink /proc/$PPID/exe) > out"))
    snakemake("--workyard-on=slurm", flag)
    assert Path("out").read_text().split() == ["shell"] * ("WAY" in flag) + [os.path.realpath(sys.executable)]


@slow
@pytest.mark.parametrize(
    ("line", "command", "said"),
    [
        ("resources: runtime=1", "sleep 100; touch out", "time limit"),
        ("resources: runtime='3h'", "touch out", "they take 3 h, and a job lasts 2 h"),
        ("resources: mem_mb=300", f"{sys.executable} -c 'b\"x\" * 2**30'", "300 MB of memory"),
        ("threads: 9", "touch out", "is that large"),
    ],
)
def test_a_job_past_a_limit_fails_and_says_which(slurm, line, command, said):
    Path("Snakefile").write_text(ONE.format(line, command))
    assert said in snakemake("--workyard-on=slurm", status=1).partition("Error in rule a")[2]
    assert not Path("out").exists()
