"""A named run on loopback."""

import contextlib

from workyard import Executor


@contextlib.contextmanager
def named_run(**options):
    yard = Executor("run", bind="127.0.0.1", advertise="127.0.0.1", **options)
    try:
        yield yard
    finally:
        # As after Ctrl-C, so that a failed test does not wait for tasks that fit no worker.
        yard.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
