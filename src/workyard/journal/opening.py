"""Make a run's directory ready for a new manager, and say what was found amiss. Everything here blocks."""

import contextlib
import functools
import os
import secrets
from pathlib import Path

from workyard.journal.checksums import Damaged, first_damaged
from workyard.journal.compact import compact, sweep_blobs
from workyard.journal.directory import RunDirectory
from workyard.journal.format import Reader
from workyard.journal.hidden_run import longer_run
from workyard.journal.run_state import RunState
from workyard.model.data import Blob
from workyard.model.errors import WorkyardError, say
from workyard.model.result import blobs_of
from workyard.model.status import RunInfo

_read_ahead: dict[tuple[object, ...], tuple[Reader, RunState]] = {}


def load(directory: RunDirectory, scratch: Path, until: int | None = None) -> RunState:
    reader = directory.reader()
    run_state = RunState(scratch).apply_journal(reader, until)
    if reader.damage:
        say(reader.describe_damage())
    return run_state


def start_afresh(directory: RunDirectory) -> list[str]:
    if not directory.journal.exists():
        return []
    complete, aside = directory.is_complete(), directory.set_aside()
    if complete:
        return []
    return [
        f"an unfinished run of this name was set aside, in {aside.path}. "
        "To reuse what it finished, stop this one and start it with resume=True or --resume."
    ]


def go_back_to_longer_run(directory: RunDirectory) -> list[str]:
    if not (longer := longer_run(directory, directory.runs_set_aside())):
        return []
    text = f"resuming {longer.path.name}, which got further than the run that was started afresh after it"
    if directory.journal.exists():
        text += f". That one is now {directory.set_aside().path.name}."
    directory.take_back(longer)
    return [text]


def read_ahead(directory: RunDirectory) -> None:
    """For a process that may become the run's manager. It changes nothing, and so needs no lock."""
    with contextlib.suppress(OSError, WorkyardError):
        if version := _version_of(directory.journal):
            _read_ahead[version] = _read(directory)


def _version_of(journal: Path) -> tuple[object, ...]:
    # Opening it makes an NFS client ask the server.
    with contextlib.suppress(OSError), journal.open("rb") as file:
        status = os.fstat(file.fileno())
        return journal, status.st_ino, status.st_size, status.st_ctime_ns
    return ()


def _read(directory: RunDirectory) -> tuple[Reader, RunState]:
    reader = directory.reader()
    return reader, RunState(directory.path).apply_journal(reader)


def open_journal(directory: RunDirectory, info: RunInfo) -> tuple[RunState, list[str]]:
    """Read it, and write it afresh for a new writer. `info` becomes that of the run's next manager."""
    already = _read_ahead.get(_version_of(directory.journal))
    _read_ahead.clear()
    reader, run_state = already or _read(directory)
    try:
        last, notices = directory.checked_snapshot(), []
    except Damaged as error:
        last, notices = None, [f"{error.args[0]}. No result was in it, and it is written afresh."]
    saved = last.run if last else None
    if reader.damage:
        kept = directory.journal.with_name(f"journal.damaged-{secrets.token_hex(3)}")
        os.link(directory.journal, kept)
        notices.append(f"{reader.describe_damage()}. The rest is used, and the file is kept as {kept.name}.")
    elif _is_cut(reader, run_state, saved):
        notices.append(
            f"the journal {reader.path} is cut short at byte {reader.offset:,}, by a crash or by damage. "
            "What finished after that point runs again."
        )
    # The record of the last manager's start may be among those that are lost.
    if known := [run for run in (run_state.run, saved if reader.offset else None) if run]:
        earlier = max(known, key=lambda run: run.epoch)
        info.run, info.epoch = earlier.run, earlier.epoch + 1
    compact(directory, run_state, 0 if reader.damage else reader.offset)
    directory.blobs.mkdir(exist_ok=True)
    if not reader.damage:
        sweep_blobs(directory, run_state)
    return run_state, notices


def damaged_arguments(directory: RunDirectory, run_state: RunState) -> dict[int, bytes]:
    """The unfinished tasks whose stored function, arguments or parents' values are damaged, and where.

    So are those whose spec has not been given back the environment that was stored for it.
    """
    damage_in = functools.cache(lambda blob: first_damaged(directory.store, [blob]))
    found = {}
    for task_id, entry in run_state.entries.in_memory.items():
        if entry.result:
            continue
        if entry.spec.env_file and not (entry.spec.program_env or entry.spec.inherited_env):
            found[task_id] = os.fsencode(directory.environments / entry.spec.env_file)
        needs = [*entry.spec.function, entry.spec.modules]
        if extra := entry.task.extra:
            needs += extra.parts
            needs += [entry.data for given in extra.inputs or () for entry in given.entries]
            for parent in extra.parents:
                earlier = run_state.entries.get(parent.id)
                if parent.uses_value and (result := parent.result or (earlier.result if earlier else None)):
                    needs += blobs_of(result)
        if path := next(filter(None, (damage_in(it) for it in needs if isinstance(it, Blob))), b""):
            found[task_id] = path
    return found


def _is_cut(reader: Reader, run_state: RunState, saved: RunInfo | None) -> bool:
    """A cut between two records shows only if the run ended in order, which adds a last record."""
    if reader.path.exists() and reader.offset < reader.path.stat().st_size:
        return True
    is_last_manager = saved and (not run_state.run or run_state.run.epoch <= saved.epoch)
    return bool(is_last_manager and saved and saved.ended_at and run_state.last_at < saved.ended_at)
