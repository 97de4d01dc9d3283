import fcntl
import random
import threading
import tracemalloc
from pathlib import Path

import pytest

from workyard.journal import opening
from workyard.journal.compact import compact
from workyard.journal.directory import RunDirectory
from workyard.journal.format import HEADER, Reader, encode
from workyard.journal.run_state import RunState
from workyard.model.data import Stamp
from workyard.model.errors import BadInput
from workyard.model.offer import Offer
from workyard.model.records import Finished, Retried, SessionOpened, Started, Submitted, WorkerJoined
from workyard.model.resources import Allocation, Resources
from workyard.model.result import Outcome, Result, failure
from workyard.model.status import RunInfo
from workyard.model.task import SESSION_SHIFT, Spec, Task

SPEC = Spec(id=1, category="c")
AGAIN = 1 << SESSION_SHIFT | 1
RECORDS = [
    SessionOpened(0.0, 0),
    Submitted(1.0, [SPEC], [Task(1, 1, b"false"), Task(2, 1, b"true")]),
    Started(2.0, "w", Allocation(), [1, 2], [1, 1]),
    Finished(3.0, [failure(1, 1, Outcome.EXIT, "exit 1"), Result(2, 1)]),
    SessionOpened(4.0, 1),
    Submitted(5.0, [], [Task(AGAIN, 1, b"false")], {AGAIN: 1}),
]
WHOLE = HEADER + b"".join(map(encode, RECORDS))


def reader_of(data):
    Path("journal").write_bytes(data)
    return Reader(Path("journal"))


def test_a_cut_at_any_byte_leaves_the_records_before_it():
    ends = [len(HEADER) + sum(len(encode(r)) for r in RECORDS[: n + 1]) for n in range(len(RECORDS))]
    for cut in range(len(WHOLE) + 1):
        reader = reader_of(WHOLE[:cut])
        assert list(reader.read()) == RECORDS[: sum(end <= cut for end in ends)]
        assert not reader.damage


def test_a_reader_goes_on_as_the_file_grows():
    reader = reader_of(b"")
    seen = []
    with open("journal", "ab", buffering=0) as file:
        for byte in WHOLE:
            file.write(bytes([byte]))
            seen += reader.read()
    assert seen == RECORDS


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"workyard journal 2\n", "newer Workyard"), (b"dear diary\n", "not a Workyard journal")],
)
def test_another_kind_of_file_is_named_as_such(data, message):
    with pytest.raises(BadInput, match=message):
        list(reader_of(data).read())


@pytest.mark.parametrize("grows", [False, True])
def test_a_journal_that_was_read_ahead_is_read_again_only_if_it_has_changed(grows, monkeypatch):
    directory = RunDirectory(Path())
    reader_of(WHOLE)
    opening.read_ahead(directory)
    if grows:
        with open("journal", "ab") as file:
            file.write(encode(Finished(6.0, [Result(AGAIN, 0)])))
    else:
        monkeypatch.delattr(RunState, "apply_journal")

    run_state, _ = opening.open_journal(directory, RunInfo(name="a", run="b"))

    assert [bool(entry.result) for entry in run_state.in_order()] == [grows, True]


def test_an_attempt_that_a_worker_comes_back_with_is_running_again():
    lost = Retried(3.0, [failure(task_id, 1, Outcome.LOST, "cut off") for task_id in (1, 2)])
    back = WorkerJoined(4.0, Offer(worker="w", host="node", resources=Resources(1)), "", kept={1: 1})
    entries = RunState().apply_all([*RECORDS[:3], lost, back]).entries
    assert (entries.get(1).worker, entries.get(2).worker) == ("w", "")


def test_compaction_drops_what_was_run_again_and_the_torn_tail():
    directory = RunDirectory(Path())
    before = RunState().apply_all(reader_of(WHOLE + encode(RECORDS[1])[:-3]).read())

    compact(directory, before)

    after = RunState().apply_all(directory.reader().read())
    assert list(after.in_order()) == list(before.in_order())
    assert {entry.task.id: entry.first for entry in after.in_order()} == {2: 2, AGAIN: 1}
    assert directory.journal.stat().st_size < len(WHOLE)


def test_looking_at_a_run_neither_keeps_a_manager_out_nor_passes_for_one():
    directory = RunDirectory(Path())
    with open("lock", "a+") as looker:
        fcntl.flock(looker, fcntl.LOCK_SH)
        assert not directory.in_use()
        threading.Timer(0.1, looker.close).start()
        with directory.lock() as first, directory.lock() as second:
            assert (first, second, directory.in_use()) == (True, False, True)


def mixed_records(seed):
    """Two sessions of tasks that finish in any order, finish twice, stay unfinished or are run again."""
    chance, stamp = random.Random(seed), [Stamp(b"/a", b"mark")]
    for session in range(2):
        ids = [session << SESSION_SHIFT | number for number in range(1, 1200)]
        replaces = {new: new & 0xFFFF for new in ids if session and chance.random() < 0.3}
        yield SessionOpened(0.0, session)
        yield Submitted(0.0, [SPEC], [Task(key, 1, b"echo %d" % key) for key in ids], replaces)
        for attempt in range(1, 40):
            some = chance.sample(ids, 50)
            yield Started(0.0, f"w{attempt}", Allocation(), some, [attempt] * 50, {some[0]: stamp})
            yield Finished(
                0.0, [Result(key, attempt, 0.5, b"%d" % key) for key in some[5:]], {some[9]: stamp}
            )


def test_tasks_that_are_put_away_read_back_as_they_were(monkeypatch):
    held = RunState().apply_all(mixed_records(1))
    monkeypatch.setattr("workyard.journal.run_state.PUT_AWAY_EVERY", 1)
    monkeypatch.setattr("workyard.journal.task_table._FILE_FROM_BYTES", 1000)
    shelved = RunState(scratch=Path()).apply_all(mixed_records(1))

    assert len(shelved.entries.in_memory) < len(held.entries.in_memory) / 2
    assert list(shelved.in_order()) == sorted(held.entries.in_memory.values(), key=lambda entry: entry.first)
    assert {entry.task.id: entry for entry in shelved.entries} == held.entries.in_memory
    assert len(shelved.entries) == len(held.entries.in_memory)


def test_a_finished_task_takes_little_memory_however_large_it_is(monkeypatch):
    def records():
        for start in range(1, 20_000, 100):
            ids = list(range(start, start + 100))
            yield Submitted(0.0, [SPEC], [Task(key, 1, bytes(500)) for key in ids])
            yield Finished(0.0, [Result(key, 1, 0.0, bytes(500)) for key in ids])

    monkeypatch.setattr("workyard.journal.run_state.PUT_AWAY_EVERY", 100)
    tracemalloc.start()
    try:
        run_state = RunState(scratch=Path()).apply_all(records())
        assert tracemalloc.get_traced_memory()[0] < 40 * len(run_state.entries)
    finally:
        tracemalloc.stop()
