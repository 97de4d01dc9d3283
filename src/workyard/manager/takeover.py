"""Become a run's one manager: check that nobody else is, then open its directory."""

import asyncio
import contextlib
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
from workyard.catalog import registry
from workyard.journal.compact import compact, sweep_blobs
from workyard.journal.directory import RunDirectory
from workyard.journal.ledger import Ledger
from workyard.model.errors import BadInput, Refused, Unreachable, WorkyardError
from workyard.model.settings import Settings
from workyard.model.status import RunInfo
from workyard.protocol import keys
from workyard.protocol.dial import NotListening, dial, greet
from workyard.protocol.listen import own_addresses
from workyard.protocol.messages import VERSION, Open, ToClient

_PROBE_S = 3.0


@dataclass
class TakenRun:
    info: RunInfo
    directory: RunDirectory
    """A temporary one if the run has no journal."""
    ledger: Ledger
    notices: list[str] = field(default_factory=list)


@contextlib.asynccontextmanager
async def take_over(settings: Settings, port: int) -> AsyncIterator[TakenRun]:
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
            run = TakenRun(info, RunDirectory(Path(scratch)), Ledger())
            run.directory.blobs.mkdir()
        elif settings.dry_run:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="workyard-manager-"))
            directory = RunDirectory(Path(os.fsdecode(settings.directory)))
            run = TakenRun(info, RunDirectory(Path(scratch)), load(directory, Path(scratch)))
        else:
            directory = RunDirectory(Path(os.fsdecode(settings.directory)))
            await _check_directory(directory, info, stack.enter_context(directory.lock()))
            try:
                run = _open(directory, info, settings.resume)
            except OSError as error:
                raise WorkyardError(
                    f"cannot open the journal in {directory.path}: {error.strerror}. Nothing in it is lost.",
                    hint="starting needs leave to write there, and room for two more copies of the journal",
                ) from error
        yield run


def load(directory: RunDirectory, scratch: Path, until: int | None = None) -> Ledger:
    return Ledger(os.fsencode(directory.blobs), scratch).apply_journal(directory.reader(), until)


def _describe(settings: Settings, port: int) -> RunInfo:
    return RunInfo(
        name=settings.name,
        run=secrets.token_hex(8),
        owner=_owner(),
        host=socket.gethostname(),
        pid=os.getpid(),
        port=port,
        addresses=own_addresses(settings),
        private=settings.private,
        working_dir=_text(os.getcwdb()),
        directory="" if settings.dry_run else _text(settings.directory or b""),
        version=__version__,
        started_at=time.time(),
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
            raise BadInput(
                f"the name {info.name!r} is in use, by process {other.pid} on {other.host}",
                hint="choose another name, or end that run",
            )


async def _check_directory(directory: RunDirectory, info: RunInfo, locked: bool) -> None:
    last = directory.snapshot()
    elsewhere = last and not last.run.ended_at and last.run.host != info.host
    if not locked or (last and elsewhere and await _is_live(last.run, info)):
        raise BadInput(
            f"the run in {directory.path} is in use"
            + (f", by process {last.run.pid} on {last.run.host}" if last else ""),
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
        return here  # Its process exists and its port is open, so it is only stopped or busy.
    try:
        opened = await asyncio.wait_for(greet(channel, Open(VERSION)), _PROBE_S)
    except (Unreachable, Refused, asyncio.TimeoutError):
        return True
    finally:
        channel.abort()
    return (opened.run.host, opened.run.pid) == (other.host, other.pid)


def _open(directory: RunDirectory, info: RunInfo, resume: bool) -> TakenRun:
    run = TakenRun(info, directory, Ledger(os.fsencode(directory.blobs), directory.path))
    if not resume and directory.journal.exists():
        complete = directory.is_complete()
        aside = directory.set_aside()
        if not complete:
            run.notices.append(
                f"an unfinished run of this name was set aside, in {aside.path}. "
                "Next time, resume=True or --resume would reuse what it finished."
            )
    reader = directory.reader()
    run.ledger.apply_journal(reader)
    if reader.damaged:
        kept = directory.journal.with_name(f"journal.damaged-{secrets.token_hex(3)}")
        os.link(directory.journal, kept)
        run.notices.append(
            f"the journal is damaged at byte {reader.offset:,}, so what finished after that point will "
            f"run again. The whole file is kept as {kept}."
        )
    if earlier := run.ledger.run:
        info.run, info.epoch = earlier.run, earlier.epoch + 1
    compact(directory, run.ledger, reader.offset)
    directory.blobs.mkdir(exist_ok=True)
    if not reader.damaged:
        sweep_blobs(directory, run.ledger)
    return run
