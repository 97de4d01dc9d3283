from contextlib import contextmanager
from functools import cache

import ray

from benchmarks.systems import Cluster, apply

_remote = cache(lambda function: ray.remote(enable_task_events=False)(function))


class Ray(Cluster):
    def submit(self, function, *args):
        return _remote(function).remote(*args)

    def submit_once(self, function, *args):
        return self.submit(apply, function, args)

    def results(self, handles):
        return ray.get(list(handles))

    def share(self, value):
        return ray.put(value)


@contextmanager
def start(trial, **offered):
    with ray.init(
        num_cpus=trial.cores,
        include_dashboard=False,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        **offered,
    ):
        yield Ray()
