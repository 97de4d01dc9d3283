"""Run the task on the same engine as before, so that it succeeds and fails by the same rules."""

import contextlib
import os
import reprlib
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.journal.directory import RunDirectory
from workyard.model.errors import BadInput, say
from workyard.model.policy import Policy
from workyard.model.resources import KINDS
from workyard.model.result import Outcome, Result
from workyard.model.settings import DEBUGGER_VARIABLE, ManagerSettings
from workyard.model.task import CHILD, Spec, Task, show_id
from workyard.model.units import show_duration
from workyard.observe.explain import find_task
from workyard.observe.logs import OutputReader, OutputWriter
from workyard.observe.runs import ObservedRun
from workyard.pickling import loading
from workyard.replay import rebuild
from workyard.replay.outputs import RedirectedOutputs
from workyard.system.process_limit import start_thread
from workyard.wire.requests import EndCalls, Persist


def replay(run: ObservedRun, task_id: int, debug: bool) -> bool:
    """Whether the task succeeds."""
    history, _ = find_task(run, task_id)
    if not (history and run.directory):
        raise BadInput(f"{run.name} has no journal that can be read here")
    spec, task = history.spec, history.task
    if debug and not spec.function:
        raise BadInput(f"task {show_id(task_id)} is a command, and --pdb is for a Python function")
    outputs = RedirectedOutputs(task)
    rebuild.restore_environment(run.directory, spec)
    rebuild.fill_in_parents(run.directory, task)
    with contextlib.ExitStack() as stack:
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        scratch = os.fsencode(stack.enter_context(tempfile.TemporaryDirectory(prefix="workyard-replay-")))
        kept = stack.enter_context(_outputs_directory(outputs)) if outputs else b""
        session = stack.enter_context(_open_session(spec, scratch + b"/run"))
        spec, task = rebuild.carry_blobs(spec, task, run.directory.store, session.store)
        spec, task = _for_one_attempt(spec, task)
        origin = outputs.redirect(task, _origin_of(spec), scratch + b"/shadow", kept)
        # One that came over ssh is no directory of this machine.
        if spec.origin and spec.origin.boot_id:
            spec.origin = session.origin(origin)
        if debug:
            stack.enter_context(_lend_terminal(spec, scratch + b"/terminal"))
        spec.id = task.spec = session.first_id
        session.enter(TaskHandle(task.id, spec, task))
        result = _await_result(session, task.id)
        if spec.function:
            sys.stderr.buffer.write(session.ask(EndCalls(), bytes))
        _report(show_id(task_id), result, session, debug)
    return not result.outcome


def _for_one_attempt(spec: Spec, task: Task) -> tuple[Spec, Task]:
    """Without what would make it wait, try again, or leave a mark on the run."""
    if extra := task.extra:
        if spec.mirrors_origin:
            extra.directories += [above for it in extra.outputs or () if (above := os.path.dirname(it.name))]
        extra.adopt = extra.starts_early = False
        extra.not_before, extra.deadline, extra.lineage = 0.0, None, b""
    spec = replace(spec, nodes=1, expected_s=0.0, retries=0, max_attempts=1, retry_on_loss=False, pin=False)
    spec = replace(spec, made_in=b"", mirrors_origin=False, keeps_failed=False, output_grace_s=0.0)
    spec = replace(spec, temporary=False, streams_output=False, env_file="", depth=0)
    return spec, Task(task.id % CHILD, spec.id, task.body, extra=extra)


def _origin_of(spec: Spec) -> bytes:
    if not (spec.origin and spec.origin.boot_id):
        return os.getcwdb()
    if not os.path.isdir(spec.origin.path):
        say(f"{os.fsdecode(spec.origin.path)} is gone, so this directory stands for it")
        return os.getcwdb()
    return spec.origin.path


def _open_session(spec: Spec, directory: bytes) -> Session:
    """Its worker offers whatever the task asks for, even if this machine has less."""
    flags = [f"--feature={feature}" for feature in spec.features]
    for name, amount in spec.request.rounded_up(KINDS).items():
        if amount:
            flags.append(f"--{name}={amount}" if name in KINDS else f"--resource={name}={amount}")
    settings = ManagerSettings(private=True, directory=directory, policy=Policy(fixed_pool=True))
    cores = int(spec.request.rounded_up(KINDS).get("cores") or 0)
    return Session(settings, local_cores=cores or "auto", worker_flags=flags)


@contextlib.contextmanager
def _outputs_directory(outputs: RedirectedOutputs) -> Iterator[bytes]:
    kept = tempfile.mkdtemp(prefix="workyard-outputs-")
    try:
        yield os.fsencode(kept)
    finally:
        outputs.gather()
        if os.listdir(kept):
            say(f"its outputs are in {kept}")
        else:
            os.rmdir(kept)


@contextlib.contextmanager
def _lend_terminal(spec: Spec, path: bytes) -> Iterator[None]:
    """For `worker.task.debugger`."""

    def lend() -> None:
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as link:
                    socket.send_fds(link, [b"."], [0, 1])

    spec.timeout_s = None
    spec.env = spec.env | {
        DEBUGGER_VARIABLE: path,
        b"PYTHONBREAKPOINT": b"workyard.worker.task.debugger.set_trace",
    }
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        start_thread(lend, "workyard-terminal")
        yield


def _await_result(session: Session, task_id: int) -> Result:
    """Shows what the task prints as it comes."""
    writers = {"stdout": OutputWriter(sys.stdout), "stderr": OutputWriter(sys.stderr)}
    session.ask(Persist())
    with ObservedRun("the replay", session.run, RunDirectory(Path(session.run.directory))) as observed:
        for stream, data in OutputReader(observed, task_id).pieces(follow=True):
            writers[stream].write(data)
    (handle,) = session.results()
    assert handle.result
    return handle.result


def _report(name: str, result: Result, session: Session, was_debugged: bool) -> None:
    took = show_duration(result.run_s)
    if result.detail and result.outcome:
        # A command's stderr, and a debugged call's traceback, have been shown.
        is_shown = result.outcome is Outcome.EXIT or (was_debugged and result.outcome is Outcome.EXCEPTION)
        say(
            f"task {name} failed after {took}: {result.detail.summary if is_shown else result.detail.message}"
        )
        return
    returned = ""
    if result.value:
        # It may name a class of the program.
        with contextlib.suppress(Exception):
            returned = f", and returned {reprlib.repr(loading.load_result(result, session.store.path))}"
    say(f"task {name} succeeded after {took}{returned}")
