"""No system at all: each core runs the workload in a loop of its own. It marks the limit for any system.

Arguments and results are pickled and unpickled in memory, as they must be to reach another process.
"""

import multiprocessing
import os
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor

from benchmarks.systems import Cluster

_workload = None


class _Result:
    def __init__(self, value):
        self.pickled = pickle.dumps(value, 5)


class Loop(Cluster):
    def submit(self, function, *args):
        copies = [
            pickle.loads(each.pickled if type(each) is _Result else pickle.dumps(each, 5)) for each in args
        ]
        return _Result(function(*copies))

    def submit_once(self, function, *args):
        import cloudpickle

        return self.submit(pickle.loads(cloudpickle.dumps(function)), *args)

    def results(self, handles):
        return [pickle.loads(handle.pickled) for handle in handles]


def _run(trial):
    os.chdir(tempfile.mkdtemp(dir="."))
    return _workload(Loop(), trial)


def on_each_core(workload):
    """A row's `references`, for a workload that gives a rate."""

    def measure(trial):
        global _workload
        _workload = workload
        with ProcessPoolExecutor(trial.cores, multiprocessing.get_context("fork")) as pool:
            return sum(pool.map(_run, [trial] * trial.cores))

    return {"bare_loop": measure}
