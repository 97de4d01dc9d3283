from contextlib import contextmanager
from functools import cache

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import LocalProvider

from benchmarks.systems import Cluster, apply

_app = cache(parsl.python_app)


class Parsl(Cluster):
    def submit(self, function, *args):
        return _app(function)(*args)

    def submit_once(self, function, *args):
        return self.submit(apply, function, args)


@contextmanager
def start(trial):
    executor = HighThroughputExecutor(
        address="127.0.0.1",
        max_workers_per_node=trial.cores,
        prefetch_capacity=16 * trial.cores,
        poll_period=1,
        encrypted=False,
        provider=LocalProvider(init_blocks=1, max_blocks=1),
    )
    config = parsl.Config(
        executors=[executor], strategy="none", strategy_period=0.2, initialize_logging=False, usage_tracking=0
    )
    with parsl.load(config):
        yield Parsl()
