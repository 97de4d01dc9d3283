"""The table of a task's states, and what the scheduler believes about starts."""

from pathlib import Path

import pytest

from workyard.model.result import Outcome, Result, failure
from workyard.scheduler import events
from workyard.scheduler.state.task_states import HELD, MOVES, WrongMove


def test_a_wrong_move_is_refused(sim):
    record = sim.scheduler.state.records[sim.submit().id]

    with pytest.raises(WrongMove, match="task 1 cannot go from waiting to held"):
        record.move(HELD)


def test_the_manual_has_the_same_table():
    text = (Path(__file__).parents[2] / "docs/scheduler.md").read_text().partition("## A task's states")[2]
    rows = [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if line.startswith("| ")]

    assert {row[1]: set(filter(None, row[3].split(", "))) for row in rows[1:]} == MOVES


def sent_ahead(sim):
    sim.submit_many(3000, 0.001)
    sim.advance(0.1)
    return [task.id for task in sim.scheduler.list_tasks(None, "queued", None, 1000, sim.now)]


def test_a_lost_worker_is_charged_to_the_task_that_it_reported_and_not_to_the_first_in_line(sim):
    worker = sim.add_worker(2)
    ids = sent_ahead(sim)
    sim.tell(events.AttemptsRunning(worker.name, {ids[-1]: 0.0}))
    sim.lose(worker)

    assert [result.id for result in sim.retried] == ids[-1:]


@pytest.mark.parametrize(
    ("started_before", "tasks_fail_too", "goes_on"),
    [(False, False, False), (True, False, True), (True, True, False)],
)
def test_only_a_success_that_started_after_a_failure_ends_its_streak(
    sim, started_before, tasks_fail_too, goes_on
):
    worker, _ = sim.add_workers(2, 2)
    ids = [key for key in sent_ahead(sim) if sim.scheduler.worker_of(key) == worker.name]
    if tasks_fail_too:
        sim.tell(
            events.AttemptsEnded(
                worker.name, [failure(ids.pop(0), 1, Outcome.EXIT, "no"), Result(ids.pop(), 1)]
            )
        )
    if started_before:
        sim.tell(events.AttemptsRunning(worker.name, {ids[-1]: 0.0}))
    sim.tell(events.AttemptsEnded(worker.name, [failure(ids[0], 1, Outcome.EXIT, "no"), Result(ids[-1], 1)]))

    (standing,) = sim.scheduler.state.pool.workers[worker.name].standings.values()
    assert bool(standing.streak) == goes_on
