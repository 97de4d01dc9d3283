"""Become a run's one manager: check that nobody else is, then open its directory."""

import asyncio
import contextlib
import errno
import getpass
import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path

from workyard import __version__
from workyard.auth import keys
from workyard.catalog import registry
from workyard.journal import opening
from workyard.journal.directory import RunDirectory
from workyard.journal.hidden_run import longer_run
from workyard.journal.opening import load as load
from workyard.journal.run_state import RunState
from workyard.model.errors import InUse, Refused, Unreachable, WorkyardError, say
from workyard.model.settings import ManagerSettings
from workyard.model.status import RunInfo
from workyard.system import heartbeat, threads
from workyard.wire.dial import NotListening, dial, greet
from workyard.wire.listen import own_addresses
from workyard.wire.messages import VERSION, Open, ToClient

_PROBE_S = 3.0


@dataclass
class OpenRun:
    info: RunInfo
    directory: RunDirectory
    """A temporary one if the run has no journal."""
    run_state: RunState
    notices: list[str] = field(default_factory=list)
    lost: "asyncio.Future[OSError]" = field(
        default_factory=lambda: asyncio.get_running_loop().create_future()
    )
    """Set if the directory is deleted, can no longer be written, or is taken over from another node."""


@contextlib.asynccontextmanager
async def open_run(
    settings: ManagerSettings, port: int, *, restarted: bool = False
) -> AsyncIterator[OpenRun]:
    """`restarted` says that a program is replacing its own manager, and needs that very run."""
    info = _describe(settings, port)
    with contextlib.ExitStack() as stack:
        if settings.name and not settings.private and not settings.dry_run:
            # Claim the name before looking, so that of two who start at once the later sees the earlier.
            registry.register(info)
            stack.callback(registry.unregister, info)
            await _check_name(info)
        if settings.directory is None or (settings.dry_run and not settings.resume):
            scratch = tempfile.mkdtemp(prefix="workyard-manager-")
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            run = OpenRun(info, RunDirectory(Path(scratch)), RunState())
            run.directory.blobs.mkdir()
        elif settings.dry_run:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="workyard-manager-"))
            directory = RunDirectory(Path(os.fsdecode(settings.directory)))
            if directory.journal.exists():
                directory = longer_run(directory, directory.runs_set_aside()) or directory
            run = OpenRun(info, RunDirectory(Path(scratch)), load(directory, Path(scratch)))
            run.directory.blobs.symlink_to(directory.blobs.absolute())
        else:
            directory = RunDirectory(Path(os.fsdecode(settings.directory)))
            try:
                await _check_directory(directory, info, stack.enter_context(directory.lock()))
                run = _open(OpenRun(info, directory, RunState()), stack, settings.resume, restarted)
            except OSError as error:
                raise WorkyardError(
                    f"cannot open the journal in {directory.path}: {error.strerror}. Nothing in it is lost.",
                    hint="starting needs leave to write there, and room for two more copies of the journal",
                ) from error
        yield run


def _open(run: OpenRun, stack: contextlib.ExitStack, resume: bool, restarted: bool) -> OpenRun:
    directory, loop = run.directory, asyncio.get_running_loop()
    inodes: dict[Path, int] = {}

    def check() -> None:
        # Writing to a file that has been deleted gives no error.
        for path, inode in inodes.copy().items():
            if path.stat().st_ino != inode:
                raise FileNotFoundError(errno.ENOENT, "it was replaced", str(path))

    def lose(error: OSError) -> None:
        loop.call_soon_threadsafe(run.lost.set_result, error)

    try:
        stack.enter_context(heartbeat.Heartbeat(directory.heartbeat, lose, check))
    except FileExistsError:
        raise _in_use(directory) from None
    if not resume:
        run.notices += opening.start_afresh(directory)
    elif not restarted:
        run.notices += opening.go_back_to_longer_run(directory)
    run.run_state, found = opening.open_journal(directory, run.info)
    run.notices += found
    inodes.update((path, path.stat().st_ino) for path in (directory.journal, directory.blobs))
    return run


def _describe(settings: ManagerSettings, port: int) -> RunInfo:
    return RunInfo(
        name=settings.name,
        run=secrets.token_hex(8),
        owner=_owner(),
        host=socket.gethostname(),
        pid=os.getpid(),
        pid_space=heartbeat.pid_space(),
        port=port,
        addresses=own_addresses(settings),
        private=settings.private,
        working_dir=_text(os.getcwdb()),
        directory="" if settings.dry_run else _text(settings.directory or b""),
        version=__version__,
        started_at=time.time(),
        lifetime="served" if settings.served else "program",
    )


def _owner() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return str(os.getuid())


def _text(path: bytes) -> str:
    return path.decode(errors="replace")


async def _check_name(info: RunInfo) -> None:
    registry.sweep()
    for other in registry.managers():
        rival = other.name == info.name and not other.private and other.started_at <= info.started_at
        if rival and await _is_live(other, info):
            raise InUse(
                f"the name {info.name!r} is in use, by process {other.pid} on {other.host}",
                hint="choose another name, or end that run",
            )


async def _check_directory(directory: RunDirectory, info: RunInfo, locked: bool) -> None:
    if not locked:
        raise _in_use(directory)
    if beat := heartbeat.last_beat(directory.heartbeat):
        if not beat.is_from_here:
            say(f"checking whether this run is still going on {beat.holder.host or 'another node'}")
        if await threads.shared.run(heartbeat.is_alive, directory.heartbeat):
            raise _in_use(directory)
    # A manager of 0.1.0 has no heartbeat, and one that is frozen may still hold its port.
    last = directory.snapshot()
    if last and not last.run.ended_at and last.run.host != info.host and await _is_live(last.run, info):
        raise _in_use(directory)
    if beat and heartbeat.last_beat(directory.heartbeat) == beat:
        directory.heartbeat.unlink(missing_ok=True)


def _in_use(directory: RunDirectory) -> InUse:
    beat, last = heartbeat.last_beat(directory.heartbeat), directory.snapshot()
    holder = beat.holder if beat and beat.holder.pid else last.run if last else None
    return InUse(
        f"the run in {directory.path} is in use"
        + (f", by process {holder.pid} on {holder.host}" if holder else ""),
        hint="choose another name, or end that run",
    )


async def _is_live(other: RunInfo, info: RunInfo) -> bool:
    here = other.host == info.host
    if here and other.port == info.port:
        return False
    try:
        channel = await dial(registry.addresses(other), keys.credentials("client"), ToClient, _PROBE_S)
    except (NotListening, Refused):
        return False
    except Unreachable:
        return here  # Its port is open, so it is only stopped or busy.
    try:
        opened = await asyncio.wait_for(greet(channel, Open(VERSION)), _PROBE_S)
    except (Unreachable, Refused, asyncio.TimeoutError):
        return True
    finally:
        channel.abort()
    return (opened.run.host, opened.run.pid) == (other.host, other.pid)
