"""workyard checkpoint"""

import argparse
import os
import signal

from workyard.model.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    from workyard.worker.task import save_socket

    if not (directory := os.environb.get(b"WORKYARD_CHECKPOINT")):
        raise BadInput("this is no task with a checkpoint", hint="call it in a command that has --checkpoint")
    # A shell runs its trap, which may write to the directory, only once this has ended.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    save_socket.ask(os.path.dirname(directory))
    return 0
