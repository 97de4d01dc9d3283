"""Time a program from its start to its first results on Slurm, beside dask-jobqueue and Parsl.

Each program asks a Slurm on loopback, which this starts, for one job of 8 cores. It then makes one
trivial call, or eight one-second calls that use pandas and scikit-learn. The `bare` program marks
Slurm's own delay: it gives `sbatch` the same script, which forks a process for each call.

Slurm starts jobs at the ticks of a clock, so each system's runs begin at times spread evenly over a second.

    python -m benchmarks.slurm_start [RUNS]
"""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import peers
from tests.factory.clusters import start_slurm

STARTS = {
    "workyard": """
import workyard
factory = workyard.Factory("slurm", cores=8, max_workers=1, time="10m")
with workyard.Executor(name="start", factory=factory, bind="127.0.0.1") as yard:
    main(yard.submit)
""",
    "dask": """
from dask_jobqueue import SLURMCluster
options = dict(cores=8, processes=8, memory="4GB", walltime="10", interface="lo")
options["job_directives_skip"] = ["--mem"]
with SLURMCluster(n_workers=8, scheduler_options={"dashboard_address": None}, **options) as cluster:
    with cluster.get_client() as client:
        main(client.submit)
""",
    "parsl": """
import parsl
from parsl.providers import SlurmProvider
provider = SlurmProvider(cores_per_node=8, walltime="00:10:00", exclusive=False, init_blocks=1, max_blocks=1)
executor = parsl.HighThroughputExecutor(
    address="127.0.0.1", max_workers_per_node=8, encrypted=False, provider=provider
)
config = parsl.Config(executors=[executor], strategy_period=0.2, initialize_logging=False, usage_tracking=0)
with parsl.load(config):
    main(lambda function, n: parsl.python_app(function)(n))
""",
    "bare": """
import os, subprocess, sys
if "SLURM_JOB_ID" not in os.environ:
    os.mkfifo("ended")
    job = f"{sys.executable} program.py > ended"
    subprocess.run(["sbatch", "--quiet", "--cpus-per-task=8", "--time=10", "--wrap", job], check=True)
    print(open("ended").read())
else:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context
    with ProcessPoolExecutor(COUNT, get_context("fork")) as pool:
        main(pool.submit)
""",
}
FIT = """
COUNT = 8
def work(n):
    import time, pandas
    from sklearn.linear_model import LinearRegression
    rows = pandas.DataFrame({"dose": [0, 1, 2], "effect": [0, n, 2 * n]})
    time.sleep(1)
    return round(LinearRegression().fit(rows[["dose"]], rows["effect"]).coef_[0])
"""
WORKLOADS = {
    "One trivial call": "COUNT = 1\ndef work(n):\n    return n",
    "Heavy imports in the function": FIT,
    "The same, also at the top of the script": "import pandas, sklearn.linear_model" + FIT,
}
MAIN = """
import time
def main(submit):
    futures = [submit(work, n) for n in range(COUNT)]
    assert [future.result() for future in futures] == list(range(COUNT))
    print(time.time())
"""


def seconds(system: str, workload: str, conf: Path) -> float:
    programs = peers.programs_of(system, peers.default_folder())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        Path(directory, "program.py").write_text(workload + MAIN + STARTS[system])
        environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "SLURM_CONF": str(conf)}
        environment |= {"WORKYARD_HOME": str(conf.with_name("home")), "CATALOG_HOST": ""}
        began = time.time()
        done = subprocess.run(
            [programs / "python", "program.py"],
            cwd=directory,
            env=environment,
            capture_output=True,
            timeout=120,
        )
    if done.returncode:
        sys.exit(f"{system} failed:\n{done.stderr.decode()[-3000:]}")
    return float(done.stdout) - began


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 5
    lines = ["| Seconds | Workyard | dask-jobqueue | Parsl | Ratio | Bare |\n" + "|---" * 6 + "|"]
    # The daemons' logs are printed when they stop.
    with contextlib.redirect_stdout(None), contextlib.ExitStack() as stack:
        cluster = start_slurm(stack)
        for title, workload in WORKLOADS.items():
            times: dict[str, list[float]] = {system: [] for system in STARTS}
            for run, system in itertools.product(range(runs), STARTS):
                time.sleep((run / runs - time.monotonic()) % 1)
                times[system].append(seconds(system, workload, cluster.conf))
                cluster.clear()
            ours, dask, parsl, bare = map(statistics.median, times.values())
            ratio = min(dask, parsl) / ours
            lines.append(f"| {title} | {ours:.2f} | {dask:.2f} | {parsl:.2f} | {ratio:.2f}x | {bare:.2f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
