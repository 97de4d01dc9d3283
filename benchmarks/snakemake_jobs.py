"""Time 200 Snakemake jobs of `sleep 1` on a Slurm of 24 CPUs, which this starts on loopback.

The Slurm plug-in's side takes over five minutes, and needs `pip install snakemake-executor-plugin-slurm`.
The exit status is 1 if a requirement was missed, among those that the chosen sides can show.
"""

import argparse
import contextlib
import os
import resource
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import expect, timed
from tests.factory.clusters import program, start_slurm
from workyard.worker.machine.process_tree import adopt_orphans

JOBS = 200
SNAKEFILE = f"""\
rule all:
    input: expand("out/{{n}}.txt", n=range({JOBS}))

rule nap:
    output: "out/{{n}}.txt"
    shell: "sleep 1; echo {{wildcards.n}} > {{output}}"
"""
SIDES = {
    "cores": "--cores 24",
    "workyard": "--executor workyard --workyard-on slurm --jobs 500",
    "slurm": "--executor slurm --slurm-status-command squeue --jobs 500",
}


class Figures(NamedTuple):
    seconds: float
    cpu_s: float
    """Of Snakemake and of all that ran on the nodes."""
    submissions: int
    """Calls of `sbatch`."""
    batch_jobs: int
    """Slurm's jobs that ran a part of the workflow."""


def _cpu_s() -> float:
    """Of the processes started here, ended or not. Orphans count, since they are adopted."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = ended.ru_utime + ended.ru_stime
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _wrap(directory: Path, name: str, first: str) -> None:
    (directory / name).write_text(f'#!/bin/sh\n{first}\nexec {program(name)} "$@"\n')
    (directory / name).chmod(0o755)


def measure(side: str, directory: Path) -> Figures:
    (directory / "Snakefile").write_text(SNAKEFILE)
    (calls := directory / "calls").touch()
    # The daemons' logs are printed when they stop.
    with contextlib.redirect_stdout(None), contextlib.ExitStack() as stack:
        cluster = start_slurm(stack, ("n1", "n2", "n3"))
        _wrap(directory, "sbatch", f"echo >> {shlex.quote(str(calls))}")
        # Inside a job, the Slurm plug-in unsets every variable that starts with SLURM_.
        for name in ("srun", "scontrol"):
            _wrap(directory, name, f"export SLURM_CONF={cluster.conf}")
        environment = {
            **os.environ,
            "PATH": os.pathsep.join([str(directory), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "SLURM_CONF": str(cluster.conf),
            "WORKYARD_HOME": str(directory / "home"),
            "XDG_CACHE_HOME": str(directory / "cache"),
            "CATALOG_HOST": "",
        }
        stack.callback(cluster.clear)

        def run() -> None:
            command = [sys.executable, "-m", "snakemake", *SIDES[side].split()]
            done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{side} failed:\n{done.stderr[-3000:]}")

        before = _cpu_s()
        seconds = timed(run)
        cluster.clear()
        cpu_s = _cpu_s() - before
        started = cluster.run("squeue", "--noheader", "--array", "--states=all", "--format=%N").split()
    expect([(directory / f"out/{n}.txt").read_text() for n in range(JOBS)], [f"{n}\n" for n in range(JOBS)])
    return Figures(seconds, cpu_s, len(calls.read_text()), len(started))


def verdicts(figures: dict[str, Figures]) -> dict[str, bool]:
    if not (ours := figures.get("workyard")):
        return {}
    found = {f"{ours.submissions} submissions, and at most 5 are allowed": ours.submissions <= 5}
    for side, most in {"cores": 2.5, "slurm": 0.1}.items():
        if side in figures:
            ratio = ours.seconds / figures[side].seconds
            found[f"{ratio:.3g} times the time of {side}, and at most {most} is allowed"] = ratio <= most
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.snakemake_jobs", description=__doc__)
    parser.add_argument("--only", metavar="SIDE,...", default=",".join(SIDES), help="default: %(default)s")
    sides = parser.parse_args().only.split(",")
    if unknown := set(sides) - SIDES.keys():
        parser.error(f"no side is called {unknown.pop()!r}; choose from {', '.join(SIDES)}")
    adopt_orphans()
    print("| Flags | Seconds | CPU seconds | Calls of `sbatch` | Slurm jobs that ran |\n" + "|---" * 5 + "|")
    figures = {}
    for side in sides:
        with tempfile.TemporaryDirectory() as directory:
            figures[side] = measure(side, Path(directory))
        print("| `{}` | {:.1f} | {:.1f} | {} | {} |".format(SIDES[side], *figures[side]), flush=True)
    for text, met in verdicts(figures).items():
        print(f"{'met' if met else 'MISSED'}: {text}")
    return int(not all(verdicts(figures).values()))


if __name__ == "__main__":
    sys.exit(main())
