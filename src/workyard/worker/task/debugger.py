"""pdb in a call's process, on the terminal of `workyard replay --pdb`, which lends it over a socket."""

import bdb
import functools
import os
import pdb
import socket
import sys
import traceback
from typing import TextIO

from workyard.model.settings import DEBUGGER_VARIABLE


@functools.cache
def _terminal() -> tuple[TextIO, TextIO]:
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(os.environb[DEBUGGER_VARIABLE])
        _, (reading, writing), _, _ = socket.recv_fds(link, 1, 2)
    return open(reading), open(writing, "w", 1)


def _debugger() -> pdb.Pdb:
    commands, screen = _terminal()
    return pdb.Pdb(stdin=commands, stdout=screen, nosigint=True)


def set_trace() -> None:
    """For `breakpoint()`."""
    _debugger().set_trace(sys._getframe(1))


def post_mortem(error: BaseException) -> None:
    if error.__traceback__ and not isinstance(error, bdb.BdbQuit):
        debugger = _debugger()
        traceback.print_exception(error, file=debugger.stdout)
        debugger.reset()
        debugger.interaction(None, error.__traceback__)
