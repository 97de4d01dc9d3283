"""The per-user list of live managers: one small file each, in a home that the nodes may share."""

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec

from workyard.catalog.local_status import entries_directory, entry_prefix
from workyard.model.places import home, writing
from workyard.model.status import RunInfo
from workyard.system.atomic_write import write_whole
from workyard.system.heartbeat import pid_space, process_began
from workyard.system.shared_directory import boot_id


def entry(run: RunInfo) -> Path:
    # The host and pid keep two claims to a name apart, and let each manager remove only its own.
    process = "-".join([str(run.pid), *re.findall(r"\[(\d+)]", run.pid_space)])
    return entries_directory() / f"{entry_prefix(run.name)}{quote(run.host, safe='')[:64]}@{process}.json"


def register(run: RunInfo) -> None:
    path = entry(run)
    with writing(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(path, msgspec.json.encode(run))


def unregister(run: RunInfo) -> None:
    entry(run).unlink(missing_ok=True)


def remember(run: RunInfo) -> None:
    """Note where its journal is, so that the name still leads there from any directory once it has ended."""
    link = remembered(run.name)
    with contextlib.suppress(OSError):
        link.parent.mkdir(mode=0o700, exist_ok=True)
        for old in link.parent.iterdir():
            if old == link or not os.path.exists(old):
                old.unlink(missing_ok=True)
        link.symlink_to(run.directory)


def remembered(name: str) -> Path:
    """A link to the directory of the latest such run, if there is one."""
    return home() / "runs" / name.replace("/", "%")


def managers() -> list[RunInfo]:
    """Those listed, newest first. One on another host may have died without a word: only dialling tells."""
    return sorted((run for _, run in _entries() if not _has_died(run)), key=lambda run: -run.started_at)


def sweep() -> None:
    """Remove the entries of this host's managers that were killed."""
    for path, run in _entries():
        if _has_died(run):
            path.unlink(missing_ok=True)


def _entries() -> Iterator[tuple[Path, RunInfo]]:
    for path in entries_directory().glob("*.json"):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            yield path, msgspec.json.decode(path.read_bytes(), type=RunInfo)


def addresses(run: RunInfo) -> list[tuple[str, int]]:
    """Where to dial a listed manager from this host."""
    if not _is_here(run):
        return [] if run.private else [(host, run.port) for host in run.addresses or [run.host]]
    return [(host, run.port) for host in dict.fromkeys(["127.0.0.1", *run.addresses])]


def _is_here(run: RunInfo) -> bool:
    return run.host == socket.gethostname()


def _has_died(run: RunInfo) -> bool:
    """False if that cannot be told: a container may have its host's name, and process ids of its own."""
    if not _is_here(run):
        return False
    if run.pid_space in ("", pid_space()):
        return not process_began(run.pid)
    return not run.pid_space.startswith(boot_id())
