"""A template's life: take the environment, import the libraries, and fork a slot for each request.

It exits if it cannot be shared, and the fork server then has each slot import for itself.
"""

import contextlib
import functools
import importlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from typing import NoReturn

import msgspec

from workyard.system.collector import collector_paused
from workyard.system.memory_file import memory_file
from workyard.worker.forking import launch
from workyard.worker.forking.templates import first_use, generators, safety
from workyard.worker.forking.templates.blueprint import Blueprint
from workyard.worker.machine import process_tree
from workyard.worker.machine.workspace import Workspace
from workyard.worker.task import process, progress_file
from workyard.worker.task.environment import Variables
from workyard.worker.task.footprint import held_mb

RELEASE = signal.SIGRTMIN
"""The fork server ends a go-between with this signal, which nothing else would send."""
_IMPORT_LIMIT_S = 300
"""After this the slots import for themselves, under their tasks' time limits."""
_ADOPTION_CHECK_S = 0.0005


class SlotStarted(msgspec.Struct, array_like=True):
    """From a new slot to the fork server."""

    pid: int
    go_between: int


def start(blueprint: Blueprint, workspace: Workspace, link: socket.socket) -> NoReturn:
    """In a process that the fork server has just forked."""
    try:
        with contextlib.suppress(OSError):
            os.chdir(blueprint.directory)
        if blueprint.needs_new_interpreter():
            _restart(blueprint, workspace, link)
        workers = dict(os.environb)
        os.environb.clear()
        os.environb.update(blueprint.variables)
        time.tzset()
        _serve(blueprint, workers, workspace, link)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _restart(blueprint: Blueprint, workspace: Workspace, link: socket.socket) -> NoReturn:
    handover = memory_file("blueprint")
    os.write(handover, msgspec.msgpack.encode((blueprint, dict(os.environb), workspace.root, link.fileno())))
    os.lseek(handover, 0, os.SEEK_SET)
    os.set_inheritable(handover, True)
    link.set_inheritable(True)
    # Workyard itself may have been found through the worker's PYTHONPATH.
    os.execve(sys.executable, launch.command(__name__, handover, sys.path), dict(blueprint.variables))


def main() -> NoReturn:
    """In the new interpreter."""
    with open(int(sys.argv.pop()), "rb") as handover:
        blueprint, workers, root, descriptor = msgspec.msgpack.decode(
            handover.read(), type=tuple[Blueprint, Variables, bytes, int]
        )
    os.set_inheritable(descriptor, False)
    _serve(blueprint, workers, Workspace(root), socket.socket(fileno=descriptor))


def _serve(blueprint: Blueprint, workers: Variables, workspace: Workspace, link: socket.socket) -> NoReturn:
    """`workers` is the worker's own environment."""
    # The fork server imports this module, and a worker that runs only commands does without that one.
    from workyard.worker.task.functions import FunctionRunner, Inherited

    runner = functools.partial(FunctionRunner, inherited=Inherited(workers, dict(blueprint.variables)))
    fork_server = os.getppid()
    before_mb = held_mb(process_tree.read_proc("self", "status"))
    # The collector writes to each object that it visits, so every slot would copy all their pages.
    with collector_paused():
        reseeds = _import(blueprint.libraries)
    shared_mb = held_mb(process_tree.read_proc("self", "status")) - before_mb
    os.chdir("/")
    while (request := socket.recv_fds(link, 32, 2))[0]:
        number, (orders, shared) = int(request[0]), request[1]
        progress_file.write(shared, progress_file.SHARED_MB, shared_mb)
        if not (go_between := safety.fork()):
            _fork_slot(link, fork_server)
            for reseed in reseeds:
                reseed()
            process.main(runner, workspace, number, orders, shared)
        os.close(orders)
        os.close(shared)
        if os.waitstatus_to_exitcode(os.waitpid(go_between, 0)[1]) != -RELEASE:
            break
    os._exit(0)


def _import(libraries: tuple[str, ...]) -> list[Callable[[], object]]:
    """Returns what a slot must call to reseed them. Exits unless they can be shared."""
    connections, log = safety.connections(), os.dup(2)
    # The program has already shown what its libraries say on import.
    os.dup2(1, 2)
    signal.alarm(_IMPORT_LIMIT_S)
    try:
        with generators.finding_unseeded() as reseeds:
            for name in libraries:
                _import_if_installed(name)
            first_use.warm_up()
    except BaseException:
        # A half-made import cannot be tried again, and the task that needs it should see the first error.
        os._exit(1)
    signal.alarm(0)
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(log, 2)
    os.close(log)
    if safety.connections() - connections or safety.has_threads():
        os._exit(1)
    return reseeds


def _import_if_installed(name: str) -> None:
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise


def _fork_slot(link: socket.socket, fork_server: int) -> None:
    """In the go-between. Returns in the slot, once that is the fork server's child."""
    go_between = os.getpid()
    try:
        if slot := os.fork():
            os.waitid(os.P_PID, slot, os.WEXITED | os.WNOWAIT)
            os._exit(1)
        with link:
            link.send(msgspec.msgpack.encode(SlotStarted(os.getpid(), go_between)))
    except OSError:
        os._exit(1)
    while os.getppid() == go_between:
        time.sleep(_ADOPTION_CHECK_S)
    process_tree.die_with_parent()
    if os.getppid() != fork_server:
        os._exit(1)
