"""Start the processes that belong to a program: its manager and its local worker."""

import contextlib
import functools
import io
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import IO, Protocol, TypeAlias, runtime_checkable

import msgspec

from workyard.client import prefork
from workyard.model.errors import WorkerFailed, WorkyardError
from workyard.model.settings import ManagerSettings
from workyard.model.status import RunInfo
from workyard.system import batch_job
from workyard.system.memory_file import memory_file
from workyard.system.process_limit import start_thread, starting_process
from workyard.wire.listen import listen

LOGIN_NODE_CORES = 4
LOCAL_WORKER_LEFT = "the local worker was drained or ran out of time"
_BATCH_PROGRAMS = ("sbatch", "condor_submit", "qsub", "bsub")
_JOB_VARIABLES = ("SLURM_JOB_ID", "_CONDOR_SCRATCH_DIR", "PBS_JOBID", "JOB_ID", "LSB_JOBID")
_EXIT_WAIT_S = 30
_SAID_WHY = 2
"""The exit status of a command that has printed why it cannot go on."""
# As `python -m`, but a `select.py` in the working directory cannot shadow the real one.
_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
_Process: TypeAlias = "subprocess.Popen[bytes] | prefork.Preforked"
interpreter = sys.executable
"""`workyard dropin` changes this for a program whose own Python does not have Workyard."""


class WorkerSource(Protocol):
    """What `factory=` takes, such as `workyard.Factory`."""

    def check(self) -> None:
        """Raise if it cannot work. Called before the manager starts."""

    def start(self, run: RunInfo, failed: Callable[[Exception], None]) -> None:
        """Begin to supply workers to `run`. Call `failed`, from any thread, on giving up."""

    def stop(self) -> None:
        """Take the workers away. Called before the manager stops."""


@runtime_checkable
class Detachable(Protocol):
    """A `WorkerSource` that can outlive its program."""

    def detach(self) -> None:
        """Go on in a process of its own, until the run ends."""


def module_command(module: str, *words: object) -> list[str]:
    return [interpreter, "-c", _RUN_MODULE, module, *map(str, words)]


def unasked_cores(say: Callable[[str], None]) -> int | None:
    """The cores for a local worker that the user did not size. None leaves it to the worker."""
    in_job = any(name in os.environ for name in _JOB_VARIABLES)
    if (
        in_job
        or len(os.sched_getaffinity(0)) <= LOGIN_NODE_CORES
        or not any(map(shutil.which, _BATCH_PROGRAMS))
    ):
        return None
    say(f"this looks like a login node, so the local worker takes only {LOGIN_NODE_CORES} cores")
    return LOGIN_NODE_CORES


def point_to_allocation(say: Callable[[str], None]) -> None:
    """For a run with no factory. One that is itself a task or one of many copies was placed on purpose."""
    is_placed = "WORKYARD_WORKSPACE" in os.environ or os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1"
    if (nodes := batch_job.node_count()) > 1 and not is_placed:
        say(f'this job has {nodes} nodes: to use them all, give --on allocation, or Factory("allocation")')


def _start(
    module: str,
    words: list[str],
    stdin: int,
    passed: Sequence[int] = (),
    cwd: str | None = None,
    stderr: int | None = None,
) -> _Process:
    """Run `module` in a session of its own. The numbers of the `passed` descriptors follow `words`."""
    with starting_process():
        return prefork.start(module, words, [stdin, *passed]) or subprocess.Popen(
            module_command(module, *words, *passed),
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            cwd=cwd,
            pass_fds=passed,
            start_new_session=True,
        )


def _fill_standard_streams() -> None:
    """A socket that took the number of a closed one could not be passed to a child."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _reap(process: _Process) -> int:
    # `wait` with a time-out doubles its pauses, and so can double the wait.
    began = time.monotonic()
    while process.poll() is None and (waited_s := time.monotonic() - began) < _EXIT_WAIT_S:
        time.sleep(0.0005 + waited_s / 20)
    process.kill()
    return process.wait()


def reap_later(process: _Process) -> None:
    """For one that may outlive this program."""
    start_thread(process.wait, "workyard-detached")


def _pass_on_errors(pipe: IO[bytes]) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 1 << 16):
            with contextlib.suppress(OSError):
                os.write(2, data)


class OwnManager:
    """A manager that exits when its connection to this process ends."""

    def __init__(self, settings: ManagerSettings) -> None:
        self.settings = settings
        self.port = 0
        self._directory = os.getcwd()
        self._process: _Process | None = None
        _fill_standard_streams()

    def start(self) -> socket.socket:
        """Every start but the first carries on with the run, on the same port if it can."""
        settings = msgspec.structs.replace(self.settings, resume=True) if self.port else self.settings
        with listen(settings, prefer=self.port) as listener, open(memory_file("settings"), "w+b") as file:
            file.write(msgspec.msgpack.encode(settings))
            file.seek(0)
            ours, theirs = socket.socketpair()
            with theirs:
                passed = (listener.fileno(), theirs.fileno())
                self._process = _start(prefork.MANAGER, [], file.fileno(), passed, self._directory)
            self.port = listener.getsockname()[1]
        return ours

    def address(self) -> str:
        bind = "" if self.settings.private else self.settings.bind
        return f"{'127.0.0.1' if bind in ('', '0.0.0.0', '::') else bind}:{self.port}"

    def wait(self) -> int | None:
        return _reap(self._process) if self._process else None

    def detach(self) -> None:
        if self._process:
            reap_later(self._process)


class LocalWorker:
    """A worker that exits with this process, and is replaced unless it says that it has left for good."""

    def __init__(
        self,
        locate: Callable[[], str],
        words: list[str],
        give_up: Callable[[Exception], None],
        may_detach: bool,
        is_alone: bool,
    ) -> None:
        """If it `may_detach`, it does not hold this process's stderr, whose reader would wait for it.

        If it `is_alone`, no other worker can take its place, so its leaving is a reason to `give_up`.
        """
        self.has_left, self._is_alone = False, is_alone
        self._stderr = subprocess.PIPE if may_detach else None
        self._passing: threading.Thread | None = None
        self._locate, self._words, self._give_up = locate, words, give_up
        self._lock = threading.Lock()
        self._stopped = False
        self._start()
        start_thread(self._watch, "workyard-local-worker")

    def follow_manager(self) -> None:
        """Start again if the manager has moved to another port."""
        if self._address != self._locate():
            self.let_go()

    def let_go(self) -> None:
        self._stdin.close()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        self.let_go()

    def detach(self) -> None:
        """It ends with the run instead, and is no longer replaced."""
        with self._lock, contextlib.suppress(OSError, ValueError):
            self._stopped = True
            self._stdin.write(b".")

    def wait(self) -> None:
        _reap(self._process)

    def _start(self) -> None:
        self._address = self._locate()
        theirs, ours = (end.detach() for end in socket.socketpair())
        os.set_blocking(ours, False)
        self._stdin = io.FileIO(ours, "r+")
        with io.FileIO(theirs):
            words = ["worker", self._address, "--local", *self._words]
            self._process = _start(prefork.WORKER, words, theirs, stderr=self._stderr)
        if pipe := self._process.stderr:
            self._passing = start_thread(functools.partial(_pass_on_errors, pipe), "workyard-local-errors")

    def _watch(self) -> None:
        try:
            self._replace_until_stopped()
        except (WorkyardError, OSError) as error:
            if self._passing:
                self._passing.join(1)
            self._give_up(error)

    def _replace_until_stopped(self) -> None:
        quick_deaths = 0
        while quick_deaths < 10:
            began = time.monotonic()
            status, has_left_for_good = self._process.wait(), False
            with contextlib.suppress(OSError, ValueError):
                has_left_for_good = bool(self._stdin.read(1))
            self.let_go()
            with self._lock:
                if self._stopped:
                    return
                if has_left_for_good and self._address == self._locate():
                    self.has_left = True
                    if self._is_alone:
                        raise WorkyardError(f"{LOCAL_WORKER_LEFT}, and this run has no other")
                    return
                quick_deaths = quick_deaths + 1 if time.monotonic() - began < 10 else 0
                if status == _SAID_WHY or (
                    status > 0 and status != WorkerFailed.LOCAL_STATUS and quick_deaths
                ):
                    break
                self._start()
        raise WorkyardError(f"the local worker cannot run (exit status {status})")
