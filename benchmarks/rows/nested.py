"""Tasks that submit tasks: a tree of calls that do nothing but wait for their children and count them."""

import functools
import time

from benchmarks.harness import SUBJECT, Row, expect
from benchmarks.systems import start

_CALLS = 10_000
_WARMING_CALLS = 1000


def shares(calls, width):
    """The sizes of the subtrees below a call whose own tree has so many."""
    each, more = divmod(calls - 1, width)
    return list(filter(None, [each + (place < more) for place in range(width)]))


def on_workyard(calls, width):
    import workyard

    if not (below := shares(calls, width)):
        return 1
    yard = workyard.current_executor()
    return 1 + sum(future.result() for future in [yard.submit(on_workyard, n, width) for n in below])


def on_ray(calls, width):
    import ray

    if not (below := shares(calls, width)):
        return 1
    return 1 + sum(ray.get([_ray_function().remote(n, width) for n in below]))


@functools.cache
def _ray_function():
    import ray

    return ray.remote(enable_task_events=False)(on_ray)


def measure(function, width, trial):
    """Both systems first run a smaller tree, in which they start their processes."""
    with start(trial) as cluster:
        for calls in (100, 100) if trial.quick else (_WARMING_CALLS, _CALLS):
            began = time.perf_counter()
            expect(cluster.results([cluster.submit(function, calls, width)]), [calls])
        return calls / (time.perf_counter() - began)


def row(width):
    functions = {SUBJECT: on_workyard, "ray": on_ray}
    return Row(
        f"nested.{width}",
        f"A tree of {_CALLS:,} nested no-op calls, with {width} children to a parent",
        "calls/s",
        {name: functools.partial(measure, function, width) for name, function in functions.items()},
        required_ratio=2,
        timeout_s=600,
    )


ROWS = [row(10), row(100)]
