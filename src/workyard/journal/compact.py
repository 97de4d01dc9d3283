"""Write a journal afresh, without the tasks that were run again and without a torn tail.

Every manager starts with this. The new file is a new inode, so a manager that was taken for dead
and is not cannot write into it.
"""

import os
import shutil
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from workyard.journal.directory import RunDirectory
from workyard.journal.format import HEADER, encode
from workyard.journal.run_state import RunState
from workyard.journal.specs import SpecCopies
from workyard.model.data import Stamp
from workyard.model.records import (
    Checkpointed,
    Finished,
    Observed,
    Record,
    Retried,
    Reused,
    Started,
    Submitted,
)
from workyard.model.result import blobs_of
from workyard.model.task import SESSION_SHIFT

_ALWAYS_UP_TO_BYTES = 1 << 20


def _is_worth_sifting(run_state: RunState, length: int) -> bool:
    """A note of a reuse takes about a fortieth of the room of a task."""
    waste = run_state.superseded + run_state.reuses // 40
    return length <= _ALWAYS_UP_TO_BYTES or waste > len(run_state.entries) // 4


def compact(directory: RunDirectory, run_state: RunState, length: int = 0) -> None:
    """`run_state` is that of the whole journal. If the disk is full, the old file stays as it was.

    Given its `length` up to any cut, a large journal with little to drop is copied, not decoded again.
    """
    draft = directory.journal.with_suffix(".draft")
    try:
        with draft.open("wb", buffering=1 << 20) as file:
            if _is_worth_sifting(run_state, length):
                file.write(HEADER)
                file.writelines(map(encode, _current(directory.reader().read(), run_state)))
            else:
                with directory.journal.open("rb") as old:
                    shutil.copyfileobj(old, file, 1 << 20)
                file.truncate(length)
            if run_state.entries:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(directory.journal)
    finally:
        draft.unlink(missing_ok=True)


def sweep_blobs(directory: RunDirectory, run_state: RunState) -> None:
    """Delete the blobs that no current result or checkpoint names."""
    if unnamed := set(map(os.fsencode, directory.blobs.glob("*"))):
        results = (entry.result for entry in run_state.entries if entry.result)
        unnamed.difference_update(
            directory.store.path(blob) for result in results for blob in blobs_of(result)
        )
        saved = (one.blob for one in run_state.checkpoints.values())
        unnamed.difference_update(directory.store.path(blob) for blob in saved if blob)
        for task_id, blobs in run_state.retried_blobs.items():
            if task_id in run_state.entries:
                unnamed.difference_update(map(directory.store.path, blobs))
    for path in unnamed:
        os.unlink(path)


def _current(records: Iterable[Record], run_state: RunState) -> Iterator[Record]:
    entries = run_state.entries
    copies = SpecCopies()
    wanted_reads = _reads_in_use(run_state) if run_state.reads else set()
    for record in records:
        if isinstance(record, Submitted):
            if tasks := [task for task in record.tasks if task.id in entries]:
                specs = [run_state.specs[key] for key in {task.spec for task in tasks} if copies.is_due(key)]
                replaces = {new: first for new, first in record.replaces.items() if new in entries}
                yield Submitted(record.at, specs, tasks, replaces)
        elif isinstance(record, Started):
            if kept := [pair for pair in zip(record.ids, record.attempts, strict=True) if pair[0] in entries]:
                yield replace(
                    record,
                    ids=[task_id for task_id, _ in kept],
                    attempts=[attempt for _, attempt in kept],
                    inputs={
                        key: _completed(run_state, key, stamps)
                        for key, stamps in record.inputs.items()
                        if key in entries
                    },
                    outputs={key: stamps for key, stamps in record.outputs.items() if key in entries},
                )
        elif isinstance(record, Finished):
            if results := [result for result in record.results if result.id in entries]:
                yield Finished(
                    record.at, results, {key: s for key, s in record.files.items() if key in entries}
                )
        elif isinstance(record, Observed):
            histories = [
                one for one in record.histories if run_state.histories.get((one.path, one.use)) == one
            ]
            reads = [one for one in record.reads if one.token in wanted_reads]
            if histories or reads:
                yield Observed(record.at, histories, reads)
        elif isinstance(record, Checkpointed):
            if record.id in entries and run_state.checkpoints.get(record.id) == record:
                yield record
        elif isinstance(record, Retried):
            if results := [result for result in record.results if result.id in entries]:
                yield Retried(record.at, results)
        elif not isinstance(record, Reused) or _may_be_asked_for(record, run_state):
            yield record


def _completed(run_state: RunState, task_id: int, inputs: list[Stamp]) -> list[Stamp]:
    """The parent's record, from which a stamp with no mark is completed, may be among those that go."""
    entry = None if all(stamp.mark for stamp in inputs) else run_state.entries.get(task_id)
    return (entry and entry.inputs) or inputs


def _reads_in_use(run_state: RunState) -> set[int]:
    """A running call's result may yet refer to any of them."""
    tokens: set[int] = set()
    for entry in run_state.entries:
        if entry.worker and not entry.result and entry.worker not in run_state.local_workers:
            return set(run_state.reads)
        token = entry.result.reads if entry.result else 0
        while token not in tokens and token in run_state.reads:
            tokens.add(token)
            token = run_state.reads[token].previous
    return tokens


def _may_be_asked_for(record: Reused, run_state: RunState) -> bool:
    """A client that comes back must not be given a result that it has had. `explain` shows the last one."""
    session = min(record.earlier) >> SESSION_SHIFT
    return session not in run_state.closed or session == run_state.sessions - 1
