from contextlib import contextmanager

import dask
import distributed

from benchmarks.systems import Cluster

_TUNING = {
    "distributed.scheduler.worker-saturation": "inf",
    "distributed.worker.profile.enabled": False,
}


class Dask(Cluster):
    def __init__(self, client):
        self.client = client

    def submit(self, function, *args):
        return self.client.submit(function, *args, pure=False)

    def results(self, handles):
        return self.client.gather(handles)

    def map(self, function, items):
        return self.client.gather(self.client.map(function, list(items), pure=False))

    def share(self, value):
        return self.client.scatter([value], broadcast=True)[0]


@contextmanager
def start(trial, **options):
    with (
        dask.config.set(_TUNING),
        distributed.Client(
            n_workers=trial.cores, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options
        ) as client,
    ):
        yield Dask(client)
