"""The factory of a program that has detached: run as a module, with a pickled `Handover` on stdin."""

import contextlib
import os
import pickle
import sys
from pathlib import Path

from workyard.factory.link import ManagerLink, follow
from workyard.factory.runner import FactoryLoop, Handover, set_on_signal, stop_if_stranded
from workyard.journal.directory import RunDirectory
from workyard.model.errors import WorkyardError, exit_status
from workyard.system import daemon

_RESUME_S = 900.0
"""Workers keep their tasks for this long after their manager is killed."""


def _serve() -> int:
    handover: Handover = pickle.load(sys.stdin.buffer)
    run, directory = handover.run, RunDirectory(Path(handover.run.directory))
    runner = FactoryLoop(handover.settings, link := ManagerLink(run.name, follow(run)))
    runner.on_unfit, runner.exit_after_s, runner.directory = link.fail_unfit, _RESUME_S, handover.directory
    set_on_signal(runner.stopping)
    with directory.accompany(), contextlib.closing(runner.steps()) as steps:
        try:
            for number, pause_s in enumerate(steps):
                if not number:
                    os.write(1, b".")
                    daemon.write_to(directory.log)
                if not link.is_connected and (last := directory.snapshot()) and last.run.ended_at:
                    break
                runner.stopping.wait(pause_s)
        except WorkyardError as error:
            stop_if_stranded(run, error)
    return 0


sys.exit(exit_status(_serve, 2))
