"""Keep Python's cycle collector from going through the same live objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """While making what the process will keep, such as modules or rules. It is never gone through later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_seldom() -> None:
    """For a process that holds many tasks, which make no cycles."""
    gc.set_threshold(50_000, 20, 100)
