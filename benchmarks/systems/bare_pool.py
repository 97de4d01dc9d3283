"""`multiprocessing.Pool`, which has no network, journal or encryption: the limit on one machine."""

import multiprocessing
import pickle
from contextlib import contextmanager

from benchmarks.systems import Cluster


def _call_pickled(function, *args):
    return pickle.loads(function)(*args)


class Pool(Cluster):
    def __init__(self, pool):
        self.pool = pool

    def submit(self, function, *args):
        return self.pool.apply_async(function, args)

    def submit_once(self, function, *args):
        import cloudpickle

        return self.submit(_call_pickled, cloudpickle.dumps(function), *args)

    def results(self, handles):
        return [handle.get() for handle in handles]


@contextmanager
def start(trial):
    with multiprocessing.get_context("fork").Pool(trial.cores) as pool:
        yield Pool(pool)
