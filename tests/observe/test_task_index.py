"""Searching, plotting and reading the tasks of a journal."""

import csv
import dataclasses
import io
import os
import pickle
from pathlib import Path

import pytest

from tests.harness import workyard
from workyard.journal.directory import RunDirectory
from workyard.journal.format import HEADER, encode
from workyard.model.offer import Offer
from workyard.model.records import Finished, Retried, Started, Submitted, WorkerJoined, WorkerLeft
from workyard.model.reports import last_words
from workyard.model.resources import Allocation, Request, Resources
from workyard.model.result import Detail, Outcome, Result, Usage, failure
from workyard.model.task import Spec, Task, parse_id
from workyard.observe.arguments import show_arguments
from workyard.observe.dashboard import downloads
from workyard.observe.dashboard.board import Board
from workyard.observe.dashboard.details import RunDetails
from workyard.observe.dashboard.task_view import OutputPlace
from workyard.observe.index.search import TaskFilter
from workyard.observe.index.timeline import MOST_BARS, Window
from workyard.observe.runs import ObservedRun

FIT = Spec(id=1, category="fit", request=Request(memory_mb=400), timeout_s=8)
PLOT = Spec(id=2, category="plot")


def details_of(*records):
    directory = RunDirectory(Path("run"))
    directory.path.mkdir()
    directory.journal.write_bytes(HEADER + b"".join(map(encode, records)))
    details = RunDetails(ObservedRun("run", directory=directory))
    while details.read_on() < 1:
        pass
    return details


def joined(host, at=0, cores=2):
    return WorkerJoined(at, Offer(worker=f"{host}-1", host=host, resources=Resources(cores)), "")


def started(at, host, *ids):
    return Started(at, f"{host}-1", Allocation(), list(ids), [1] * len(ids))


def success(task_id, run_s, memory_mb=0):
    return Result(task_id, 1, run_s, detail=Detail(usage=Usage(memory_mb=memory_mb)))


@pytest.fixture
def mixed():
    """Task 1 fails on bad and succeeds on good. 2 and 3 fail alike, and a resume runs 3 again as 1.10."""
    commands = [b"fit Caf\xc3\xa9.csv", b"=cmd|' /C calc'!A0", b"fit c.csv", b'fit "d,\n4.csv"']
    tasks = [Task(number, 1, command) for number, command in enumerate(commands, 1)]
    again = parse_id("1.10")
    return details_of(
        Submitted(0, [FIT, PLOT], [*tasks, Task(5, 2, b"plot 1"), Task(6, 2, b"plot 2")]),
        joined("bad"),
        joined("good"),
        started(0, "bad", 1, 4),
        Retried(1, [failure(1, 1, Outcome.EXIT, "exit code 1: disk full", 1)]),
        Retried(1, [failure(4, 1, Outcome.RETURNED, "handed back")]),
        started(1, "bad", 5),
        WorkerLeft(2, "bad-1", "lost"),
        started(1, "good", 1, 2, 3),
        Finished(5, [success(1, 4, 100)]),
        Finished(5, [failure(n, 1, Outcome.EXIT, f"@bad row {n}", 2) for n in (2, 3)]),
        Finished(5, [failure(6, 0, Outcome.PARENT_FAILED, "it needs task 2")]),
        Submitted(6, [], [Task(again, 1, b"fit c.csv")], {again: 3}),
        started(6, "good", again),
        Finished(9, [success(again, 3, 300)]),
    )


@pytest.mark.parametrize(
    ("wanted", "ids"),
    [
        ({}, "1 2 4 5 6 1.10"),
        ({"text": "CAFÉ fit"}, "1"),
        ({"text": "disk full"}, "1"),
        ({"text": "5"}, "5"),
        ({"text": "1.10", "state": "failed"}, ""),
        ({"text": "c.csv"}, "1.10"),
        ({"text": ".*"}, ""),
        ({"state": "unfinished"}, "4 5"),
        ({"state": "unfinished", "category": "plot"}, "5"),
        ({"state": "not run"}, "6"),
        ({"host": "bad"}, "1 5"),
        ({"host": "good", "state": "succeeded"}, "1 1.10"),
        ({"failure": "exit:@bad row 77"}, "2"),
        ({"failure": "exit:@bad row 77", "category": "plot"}, ""),
        ({"skipped": 500}, "1 2 4 5 6 1.10"),
    ],
)
def test_filters(mixed, wanted, ids):
    page = mixed.tasks(TaskFilter(**wanted))
    assert [row[0] for row in page.table.rows] == ids.split()
    assert (page.matches, page.total) == (len(ids.split()), 6)


def test_the_cells_of_the_csv_stay_text(mixed):
    text, more = mixed.csv(TaskFilter(), 0)
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))
    assert more is None and [row["id"] for row in rows] == ["1", "2", "4", "5", "6", "'1.10"]
    assert [row["command"] for row in rows[:3]] == ["fit Café.csv", "'=cmd|' /C calc'!A0", 'fit "d,\n4.csv"']
    assert [row["why"] for row in rows[:2]] == ["earlier: exit code 1: disk full", "'@bad row 2"]
    assert [rows[0][name] for name in ("host", "attempts", "run_s", "memory_mb")] == [
        "good",
        "2",
        "4.0",
        "100.0",
    ]


def test_attempts_are_laid_on_their_workers_and_set_against_what_was_asked(mixed):
    spent = mixed.time_spent(Window())
    bad, good = spent.timeline.lanes
    assert (bad.connected, good.connected, good.tracks) == ([(0, 2)], [(0, 9)], 2)
    assert [(bar.task, bar.kind, bar.start, bar.end) for bar in bad.bars] == [("1", "failed", 0, 1)]
    # Results that came together cannot all have ended then on two cores.
    laid = {bar.task: (bar.start, bar.end) for bar in good.bars}
    assert laid == {"1": (1, 5), "2": (1, 3), "3": (3, 5), "1.10": (6, 9)}
    (lane,) = mixed.time_spent(Window(7, 8, "good")).timeline.lanes
    assert [bar.task for bar in lane.bars] == ["1.10"]
    (fit,) = spent.spreads
    assert (fit.attempts, fit.core_s, sum(fit.time.failed), fit.memory.measured) == (5, 12, 3, 2)
    assert fit.time.summary == "least 1 s, median 2 s, 95% within 4 s, most 4 s"
    assert [mark.label for mark in fit.time.asked + fit.memory.asked] == ["limit 8 s", "asked for 400 MB"]


def test_many_attempts_are_drawn_as_cores_in_use_and_paged():
    ids = range(1, 7 * MOST_BARS)
    details = details_of(
        Submitted(0, [FIT], [Task(number, 1, b"true") for number in ids]),
        joined("node", cores=4),
        started(0, "node", *ids),
        *(Finished(number, [success(number, 1)]) for number in ids),
    )
    (lane,) = details.time_spent(Window()).timeline.lanes
    assert {(bar.task, round(bar.height, 3)) for bar in lane.bars} == {("", 0.25)}
    (mark,) = details.time_spent(Window()).spreads[0].time.asked
    assert (mark.place, mark.label) == (None, "limit 8 s, 8 times the most")
    assert details.time_spent(Window(10, 20)).timeline.attempts == 10
    assert details.tasks(TaskFilter(skipped=200)).table.rows[0][0] == "201"
    first, more = details.csv(TaskFilter(), 0)
    rest, end = details.csv(TaskFilter(), more)
    assert end is None and [line.split(",")[0] for line in (first + rest).split()[1:]] == list(map(str, ids))


@dataclasses.dataclass
class Settings:
    depth: int


class Command:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    ("call", "shown"),
    [
        (("a.csv", 17, None), "('a.csv', 17, None)"),
        ([(Path("/data/a.fq"),), {"how": Settings(3)}], "('/data/a.fq', how=Settings(depth=3))"),
        (([1, {"k": (2,)}],), "([1, {k=[2]}])"),
        ((Command(),), "(...)"),
    ],
)
def test_a_call_is_shown_without_running_any_of_it(call, shown):
    assert show_arguments(pickle.dumps(call, 5)) == shown and not os.path.exists("made")


def test_a_call_that_is_vast_or_damaged_is_shown_briefly():
    assert len(show_arguments(pickle.dumps(([[[0] * 999] * 999] * 999,)))) < 510
    assert show_arguments(b"\x80\x05nonsense") == "(...)"


def test_a_message_says_when_it_is_cut_and_starts_with_a_whole_line():
    assert last_words(b"cause\n" + b"a warning\n" * 300).startswith("[the start is left out]\na warning\n")
    assert last_words(b"cause\na warning\n") == "cause\na warning"


def test_the_whole_output_of_a_retried_attempt_outlasts_a_resume():
    Path("text").write_text("€" * 200_000)
    command = "cat text; echo {}; [ -e again ] || { touch again; exit 1; }"
    for resume in ([], ["--resume"]):
        done = workyard(
            "run", "--name", "long", "--local-cores", 1, "--retries", 1, *resume, command, ":::", 1
        )
        assert done.returncode == 0, done.stderr
    board = Board("long", None)
    name, pieces = downloads.whole_output(board, "", OutputPlace("1", 1, "stdout"))
    assert name == "long-1-1-stdout.txt"
    assert "".join(piece.decode() for piece in pieces) == "€" * 200_000 + "1\n"
