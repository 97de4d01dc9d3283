"""Tasks on several nodes: gathering, filling in, and the loss of a node."""

import pytest

from tests.scheduler.simulation import Simulation
from workyard.model import steering
from workyard.model.policy import Policy
from workyard.model.result import Outcome


@pytest.fixture
def sim():
    return Simulation()


def test_it_holds_whole_workers_of_one_group(sim):
    sim.add_workers(2, 4, group="small")
    large = sim.add_workers(3, 4, group="large")
    sim.add_workers(3, 4)
    wide = sim.submit(10, nodes=3)
    plain = sim.submit_many(32, 20, category="plain")
    sim.advance(1)

    assert set(wide.nodes) == set(large) and wide.allocation.cores == 4
    assert sum(bool(plan.starts) for plan in plain) == 20
    assert [worker.node_of for worker in sim.snapshot().workers].count(wide.id) == 3
    sim.run_until_idle()
    assert not wide.outcome and not any(worker.is_on_standby for worker in sim.workers.values())


def test_later_tasks_do_not_starve_it_and_earlier_ones_go_first(sim):
    sim.add_workers(4, 4, group="job")
    earlier = [sim.submit(5 + index % 7) for index in range(40)]
    wide = sim.submit(10, category="mpi", nodes=4)
    later = [sim.submit(5 + index % 7) for index in range(100)]
    sim.run_until_idle()

    assert max(plan.ended_at for plan in earlier) <= wide.started_at < 40
    assert sum(plan.started_at < wide.started_at for plan in later) < 16


@pytest.mark.parametrize("stated", [{"expected_s": 100}, {}])
def test_short_tasks_fill_in_while_it_gathers(sim, stated):
    sim.add_workers(2, 1, group="job")
    sim.submit(100, category="long", **stated)
    wide = sim.submit(10, category="mpi", nodes=2)
    too_long = sim.submit(150, category="longer", expected_s=150)
    short = sim.submit_many(500, 1, category="short")
    sim.advance(1)
    assert sim.why(wide).endswith("2 are reserved, and 0 of them idle")
    sim.run_until_idle()

    assert 100 < wide.started_at < 101.1 and too_long.started_at > wide.started_at
    assert sum(plan.started_at < wide.started_at for plan in short) > 95


def test_it_does_not_wait_for_ever_on_the_workers_that_it_chose_first(sim):
    sim.add_workers(2, 1, group="one")
    sim.add_workers(2, 1, group="other")
    for seconds in (50, 50, 50, 1e5):
        sim.submit(seconds, category="first")
    wide = sim.submit(10, category="mpi", nodes=2)
    sim.submit_many(100, 70, category="later")
    sim.advance(400)

    assert {worker.offer.group for worker in wide.nodes} == {"one"}


@pytest.mark.parametrize("lost", [0, 1])
def test_losing_any_node_ends_the_attempt_and_reruns_it(sim, lost):
    sim.add_workers(3, group="job")
    wide = sim.submit(10, nodes=2)
    sim.advance(5)
    sim.lose(gone := wide.nodes[lost])
    sim.run_until_idle()

    assert not wide.outcome and gone not in wide.nodes and 15 < wide.ended_at < 15.1
    [result] = sim.retried
    assert result.outcome is Outcome.LOST and gone.offer.host in result.detail.message


@pytest.mark.parametrize("is_dead", [True, False])
def test_a_failure_is_the_tasks_only_if_every_node_is_alive(sim, is_dead):
    sim.add_workers(3, group="job")
    wide = sim.submit(10, nodes=2, fails=Outcome.EXIT)
    sim.advance(5)
    other, wide.fails = wide.nodes[1], None
    if is_dead:
        other.link = None
        sim.after(30, lambda: (setattr(other, "link", object()), sim.lose(other)))
    sim.run_until_idle()

    assert wide.outcome is (Outcome.SUCCESS if is_dead else Outcome.EXIT)


def test_a_drained_node_stays_until_the_attempt_ends(sim):
    sim.add_workers(2, group="job")
    wide = sim.submit(10, nodes=2)
    sim.advance(1)
    sim.tell(steering.Drain(wide.nodes[1].name))
    sim.run_until_idle()

    assert len(wide.starts) == 1 and sim.dismissed[0][0] > 10


def test_a_result_outlasts_its_manager_and_a_running_attempt_starts_again(sim):
    workers = sim.add_workers(4, group="job")
    ended, running = sim.submit(1, nodes=2), sim.submit(10, nodes=2)
    sim.advance(1.00015)
    sim.restart()
    for worker in workers:
        sim.rejoin(worker)
    sim.run_until_idle()

    assert [(plan.outcome, len(plan.starts)) for plan in (ended, running)] == [(0, 1), (0, 2)]


def test_a_request_that_no_group_can_meet_is_said_once_and_waits(sim):
    sim.add_workers(2, 8, group="two")
    sim.add_workers(3, 2, group="small")
    wide = sim.submit_many(5, category="mpi", nodes=3, cores=4)
    sim.advance(60)

    [notice] = sim.notices
    assert (
        "it needs 3 nodes of one group with 4 cores each, and the best offer is 2, in the group two" in notice
    )
    assert sim.why(wide[0]) in notice
    sim.add_worker(4, group="two")
    sim.run_until_idle()
    assert not any(plan.outcome for plan in wide)


def test_it_fails_at_once_where_no_worker_can_join():
    sim = Simulation(Policy(fixed_pool=True))
    sim.add_worker(8, local=True)

    assert sim.submit(nodes=2).outcome is Outcome.UNFIT
