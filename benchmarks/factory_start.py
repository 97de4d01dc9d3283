"""Seconds from starting `workyard factory --on slurm` to the first result. Needs an idle Slurm.

python -m benchmarks.factory_start [RUNS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import workyard


def first_result_s():
    name = f"start-{os.urandom(3).hex()}"
    with workyard.Executor(name=name) as yard:
        task = yard.command("true")
        began = time.monotonic()
        with subprocess.Popen([sys.executable, "-m", "workyard", "factory", name, "--on=slurm"]) as factory:
            try:
                task.result(timeout=300)
                return time.monotonic() - began
            finally:
                factory.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        os.chdir(scratch)
        times = [first_result_s() for _ in range(int(sys.argv[1]) if sys.argv[1:] else 10)]
        os.chdir("..")
    print(f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s, of {len(times)} runs")
