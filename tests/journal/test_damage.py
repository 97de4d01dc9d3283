"""Whatever a run stores is flipped and cut at every offset."""

import itertools
import os
import random
from pathlib import Path

import pytest

from tests.harness import until, workyard
from workyard import Executor
from workyard.blobs.store import BlobStore
from workyard.journal.checksums import Damaged, encode_note, first_damaged, name_by_digest, read_note
from workyard.journal.directory import RunDirectory
from workyard.journal.format import HEADER, Reader, encode
from workyard.journal.opening import load, open_journal
from workyard.model.data import Blob
from workyard.model.records import Finished, Noted, Started, Submitted
from workyard.model.resources import Allocation
from workyard.model.result import Detail, Result
from workyard.model.status import RunInfo
from workyard.model.task import Extra, Spec, Task

RUN = RunDirectory(Path(".workyard/r"))


def flipped(data, place, bits=0x04):
    return data[:place] + bytes([data[place] ^ bits]) + data[place + 1 :]


def flips_and_cuts(data):
    for place in range(len(data)):
        yield place, False, flipped(data, place, 1 << place % 8)
        yield place, True, data[:place]


def journal_of(records):
    """The file, and where each record starts and ends."""
    pieces = list(map(encode, records))
    bounds = itertools.accumulate(map(len, pieces), initial=len(HEADER))
    return HEADER + b"".join(pieces), list(itertools.starmap(range, itertools.pairwise(bounds)))


def read(data):
    Path("journal").write_bytes(data)
    reader = Reader(Path("journal"))
    return list(reader.read()), reader.damage


def tasks_in(record):
    parts = record.tasks if isinstance(record, Submitted) else getattr(record, "results", ())
    return {part.id for part in parts} | set(getattr(record, "ids", ()))


def results_in(run_state):
    return {
        entry.task.id: (entry.spec, entry.task, entry.result) for entry in run_state.entries if entry.result
    }


def test_a_flip_or_cut_anywhere_in_a_small_run_costs_only_its_record_and_is_reported(monkeypatch):
    with Executor(name="r", local_cores=1) as yard:
        for number in range(3):
            yard.command(f"echo {number}").result(60)
    records, whole, run = list(RUN.reader().read()), RUN.journal.read_bytes(), RUN.snapshot().run
    spans, results = journal_of(records)[1], results_in(load(RUN, Path()))
    assert len(results) == 3
    monkeypatch.setattr(os, "fsync", lambda _: None)

    for place, is_cut, harmed in flips_and_cuts(whole):
        RUN.journal.unlink()
        RUN.journal.write_bytes(harmed)
        hit = [r for r, span in zip(records, spans) if place in span or (is_cut and place < span.start)]  # noqa: B905
        info = RunInfo(name="r", run="new")

        run_state, notices = open_journal(RUN, info)

        kept = results_in(run_state)
        assert all(results[key] == kept[key] for key in kept), place
        assert results.keys() - kept.keys() <= set().union(*map(tasks_in, hit)), place
        assert [("cut short" if is_cut else "is damaged") in text for text in notices] == [True], place
        assert not kept or (info.run, info.epoch, run_state.sessions) == (run.run, 2, 1), place
        assert is_cut or results_in(load(RUN, Path())) == kept, place
        for copy in RUN.path.glob("journal.damaged-*"):
            copy.unlink()

    for _, _, harmed in flips_and_cuts((RUN.path / "status.json").read_bytes()):
        (RUN.path / "status.json").write_bytes(harmed)
        with pytest.raises(Damaged):
            RUN.checked_snapshot()
    assert "status.json is damaged" in open_journal(RUN, info)[1][0]
    assert "status.json is damaged" in workyard("status", "r").stderr


def test_no_flipped_bit_or_cut_brings_a_record_out_of_a_journal_that_a_task_printed():
    printed, _ = journal_of([Noted(9.0, "another run's"), Finished(9.0, [Result(1, 1, 0.0, b"wrong")])])
    holder = Finished(1.0, [Result(1, 1, 0.0, printed)])
    records = [Noted(0.0, "first"), holder, Noted(2.0, "between"), holder]
    whole, spans = journal_of(records)
    for place in range(len(whole)):
        assert read(whole[:place]) == (
            [r for r, s in zip(records, spans, strict=True) if s.stop <= place],
            {},
        )
        spared = [r for r, span in zip(records, spans, strict=True) if place not in span[4:]]
        for bit in 0, 1 + place % 7:
            found, damage = read(flipped(whole, place, 1 << bit))
            assert (found, len(damage)) == (spared, 1), (place, bit)


@pytest.mark.parametrize(
    "filler", [bytes, random.Random(1).randbytes, lambda size: b""], ids=["zeros", "noise", "gap"]
)
def test_a_spoiled_block_costs_only_the_records_in_it(filler):
    records = [Noted(float(number), "text" * (number % 9)) for number in range(60)]
    whole, spans = journal_of(records)
    for start, size in itertools.product(range(0, len(whole) - 300, 13), (8, 200)):
        harmed = whole[:start] + filler(size) + whole[start + size :]
        spared = [
            r for r, s in zip(records, spans, strict=True) if s.stop <= start or s.start >= start + size
        ]
        found, damage = read(harmed)
        missed = [span for r, span in zip(records, spans, strict=True) if r in spared and r not in found]
        # By chance, a record's length may now lead to the start of a later one.
        assert all(span.stop <= start + size + 256 for span in missed), (start, size)
        assert all(record in records for record in found)
        assert damage or harmed == whole


def test_a_success_whose_start_was_lost_does_not_stand_on_an_earlier_attempts_files():
    RUN.path.mkdir(parents=True)
    submitted = Submitted(
        0.0, [Spec(id=1, category="c")], [Task(1, 1, b"cat a", extra=Extra(watched=[b"a"]))]
    )
    starts = [Started(1.0, "w", Allocation(), [1], [attempt]) for attempt in (1, 2)]
    whole, spans = journal_of([submitted, *starts, Finished(2.0, [Result(1, 2)])])
    for data, stands in (whole, True), (flipped(whole, spans[2][20]), False):
        RUN.journal.write_bytes(data)
        assert bool(results_in(load(RUN, Path()))) == stands


def test_a_flip_or_cut_anywhere_in_a_note_or_a_blob_is_found():
    Path("note").write_bytes(note := encode_note({"open": [True, 1]}))
    assert read_note(b"note", dict) == {"open": [True, 1]}
    for _, _, harmed in flips_and_cuts(note):
        Path("note").write_bytes(harmed)
        with pytest.raises(Damaged):
            read_note(b"note", dict)

    Path("blob").write_bytes(content := bytes(range(100)))
    name_by_digest(store := BlobStore(b"."), detail := Detail(parts=[Blob(os.urandom(16), 100, b"blob")]))
    assert not first_damaged(store, detail.parts)
    for _, _, harmed in flips_and_cuts(content):
        Path(os.fsdecode(path := store.path(detail.parts[0]))).write_bytes(harmed)
        assert first_damaged(store, detail.parts) == path


def test_a_damaged_value_or_output_is_never_given_and_only_its_task_runs_again(capfd):
    def run(yard):
        values = [yard.submit(os.urandom, 100_000) for _ in range(2)]
        return [future.result(60) for future in values], yard.command("seq 20000").result(60).stdout

    with Executor(name="r", local_cores=1) as yard:
        values, printed = run(yard)
    for blob in RUN.blobs.glob("[23]-*"):
        blob.write_bytes(flipped(blob.read_bytes(), blob.stat().st_size // 2))

    assert "is damaged" in workyard("logs", "r", 3).stderr
    with Executor(name="r", local_cores=1, resume=True) as yard:
        with pytest.raises(Damaged):
            _ = list(yard.results())[1].value
        again, printed_again = run(yard)
    assert (again[0], printed_again) == (values[0], printed)
    assert sum(old != new for old, new in zip(values[1], again[1], strict=True)) > 1
    assert "damaged" in capfd.readouterr().err


def test_a_value_that_was_damaged_while_it_lay_unread_reaches_neither_its_program_nor_a_dependant(processes):
    with Executor(name="r", local_cores=1) as yard:
        value = yard.submit(bytes, 100_000)
        until(value.done)
        (blob,) = RUN.blobs.iterdir()
        content = flipped(blob.read_bytes(), 50_000)
        blob.unlink()
        blob.write_bytes(content)
        os.utime(blob, (0, 0))
        processes.workyard("worker", "r", "--cores", 1, "--feature", "other")
        assert "is damaged" in str(yard.options(features=["other"]).submit(sum, value).exception(60))
        assert "is damaged" in str(value.exception())


def test_a_served_task_whose_stored_argument_is_damaged_fails_and_the_others_go_on(processes):
    server = processes.workyard("serve", "r")
    until(lambda: "serving" in server.output())
    program = "import os, workyard; y = workyard.Executor.connect('r')\n"
    program += "y.submit(len, bytes(100_000)); y.submit(abs, 1); y.status(); os._exit(0)"
    assert processes.python("-c", program).wait(60) == 0
    server.terminate()
    server.wait(60)
    (argument,) = (path for path in RUN.spool.glob("*/*") if path.stat().st_size >= 100_000)
    argument.write_bytes(flipped(argument.read_bytes(), 50_000))

    server = processes.workyard("serve", "r", "--resume")
    until(lambda: "serving" in server.output())

    assert "1 task cannot go on" in server.output()
    assert argument.name in server.output()
    assert until(lambda: (last := RUN.snapshot()).run.epoch == 2 and last).tasks.waiting == 1
