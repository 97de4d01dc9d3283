"""Run one job on a worker, in a fork of a process that has imported Snakemake and never run it."""

import contextlib
import importlib
import os
import socket
import sys
import time
from typing import NamedTuple, NoReturn

from workyard.model.reports import TAIL_BYTES
from workyard.snakemake import marks
from workyard.worker.forking.templates.safety import fork
from workyard.worker.task import ending, leftovers

WARM = "workyard.snakemake.warm"
_REAP_EVERY_S = 0.05


class JobFailed(Exception):
    pass


class Job(NamedTuple):
    arguments: list[str]
    """Snakemake's."""
    log: str
    python: str
    installation: tuple[str, str] | None
    """That Python's `this_installation`. None if the node's own will do."""
    precommand: str


def this_installation() -> tuple[str, str]:
    import snakemake

    return sys.prefix, snakemake.__version__


def _can_fork(job: Job) -> bool:
    """Only a shell can run a precommand, and another installation may have other packages."""
    try:
        is_same = not job.precommand and job.installation in (None, this_installation())
        return is_same and bool(importlib.import_module(WARM))
    except ImportError:
        return False


def run(job: Job) -> None:
    is_forked = _can_fork(job)
    os.makedirs(os.path.dirname(job.log), exist_ok=True)
    with open(job.log, "a", buffering=1) as log:
        print(f"workyard: started on {socket.gethostname()}", file=log)
        if not (child := fork()):
            _become(job, log.fileno(), is_forked)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        killed = leftovers.settle(
            lambda most_s: time.sleep(min(most_s, _REAP_EVERY_S)), lambda text: print(text, file=log)
        )
    if status:
        _repeat_end(job.log)
        how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise JobFailed(f"its Snakemake {how}")
    if unfinished := [leftover.name for leftover in killed if leftover.files]:
        raise JobFailed(f"it left {unfinished[0]} writing to a file, and that was killed")


def _repeat_end(log: str) -> None:
    """As the task's own output, for `workyard logs` and `explain`."""
    with contextlib.suppress(OSError), open(log, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
        sys.stderr.buffer.write(file.read())


def _become(job: Job, log: int, is_forked: bool) -> NoReturn:
    status = 1
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ[marks.VARIABLE] = "1"
        if not is_forked:
            line = f'{job.precommand or ":"} && exec "$@"'
            os.execvp("bash", ["bash", "-c", line, "bash", job.python, "-m", "snakemake", *job.arguments])
        # As `python -m` has them.
        sys.argv = ["snakemake", *job.arguments]
        sys.path.insert(0, os.getcwd())
        status = int(not sys.modules[WARM].main(job.arguments))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        with contextlib.suppress(BaseException):
            ending.end(status)
        os._exit(1)
