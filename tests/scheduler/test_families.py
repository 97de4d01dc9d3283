"""Tasks that submit tasks."""

import msgspec
import pytest

from tests.scheduler.simulation import Simulation
from tests.scheduler.test_random_runs import run_seed
from workyard.manager.children import specs
from workyard.model.children import MOST_DEPTH, Call
from workyard.model.errors import Refused
from workyard.model.result import Outcome
from workyard.model.task import Extra, Input, Output, Spec
from workyard.wire.task_requests import Exchange


def child(sim, seconds=1.0, children=(), fails=None, **options):
    return seconds, {"children": children, "fails": fails}, sim.spec(**options)


def submit_parents(sim, number, children, **options):
    plans = [sim.plan(0.01, children=children) for _ in range(number)]
    sim.submit_plans(plans, sim.spec(function=[b"f"], **options))
    sim.step()
    return plans


def test_only_a_few_parents_start_while_their_children_wait_and_other_tasks_go_on(sim):
    sim.add_worker(cores=2)
    parents = submit_parents(sim, 100, [child(sim, category="train", gpus=1)], category="parents")
    plain = sim.submit()
    sim.advance(10)
    assert sim.snapshot().tasks.with_children == 8 and plain.outcome is Outcome.SUCCESS
    assert "its fill of tasks that wait" in sim.why(parents[-1])

    sim.add_worker(gpus=1)
    sim.run_until_idle()

    assert not any(plan.outcome for plan in parents)


def test_a_parent_whose_children_get_on_outlasts_any_number_of_workers(sim):
    [parent] = submit_parents(sim, 1, [child(sim, 10) for _ in range(12)])
    while not parent.result:
        worker = sim.add_worker()
        sim.advance(15)
        sim.lose(worker)

    assert parent.outcome is Outcome.SUCCESS and len(parent.starts) == 12
    assert sim.snapshot().is_all_done


def test_a_child_that_kills_its_worker_each_time_is_given_up_with_its_parent(sim):
    [parent] = submit_parents(sim, 1, [child(sim, 1), child(sim, 100)])
    while not parent.result:
        worker = sim.add_worker()
        sim.advance(15)
        sim.lose(worker)

    assert parent.outcome is Outcome.LOST and len(parent.starts) == 5


def test_a_failure_that_climbs_a_thousand_parents_counts_once_and_halts_nothing():
    sim, children = Simulation(checked=False), ()
    sim.add_workers(3)
    for level in range(MOST_DEPTH):
        children = (child(sim, 30, children, fails=None if level else Outcome.EXCEPTION),)
    [root] = submit_parents(sim, 1, children)
    other = sim.submit(extra={"not_before": 15_020})
    sim.run_until_idle()

    snapshot = sim.snapshot()
    assert root.outcome is Outcome.EXCEPTION and other.outcome is Outcome.SUCCESS
    assert [group.count for group in snapshot.failures] == [1] and not snapshot.bad_hosts
    assert snapshot.categories[0].state == "open"


@pytest.mark.parametrize(
    "options, words", [({}, "only a function"), ({"function": [b"f"], "depth": 1000}, "deep")]
)
def test_the_manager_takes_no_child_from_a_command_or_from_too_deep(sim, options, words):
    sim.add_worker()
    plan = sim.submit(**options)

    with pytest.raises(Refused, match=words):
        sim.children.tree.exchange(plan.id, Exchange(1, 0, [], 0), print)


def test_a_child_chooses_no_code_secret_or_path_at_the_manager():
    root = Spec(id=1, category="root", function=[b"f"], program_env=b"mine")
    wanted = Spec(
        id=9, category="", function=[b"g"], program_env=b"x", made_in=b"/made", temporary=True, retries=2
    )
    files = Extra(inputs=[Input(b"a", b"/in", command=b"c")], outputs=[Output(b"b", b"/out", staged=False)])
    call = Call(b"key", msgspec.msgpack.encode(wanted), "g", False, b"", extra=files)

    spec = specs.ChildSpecs(1).spec_for(root, root, call)
    extra = specs.extra_for(files, None, lambda position: b"/spool/%d" % position)

    assert (spec.function, spec.program_env, spec.made_in, spec.temporary) == ([b"f"], b"mine", b"", False)
    assert spec.retries == 2 and (extra.inputs, extra.outputs) == ([Input(b"a")], [Output(b"b", b"/spool/0")])
    with pytest.raises(Refused, match="stay in its directory"):
        specs.check(Call(b"key", b"", "g", False, b"", extra=Extra(inputs=[Input(b"../a")])))


def test_recursion_stops_with_a_reason_before_it_takes_the_memory_of_other_tasks():
    sim, children = Simulation(checked=False), ()
    sim.add_worker(cores=2, memory_mb=900)
    for _ in range(200):
        children = (child(sim, 0.01, children),)
    other, [root] = sim.submit(100), submit_parents(sim, 1, children)
    sim.run_until_idle()

    assert root.outcome is Outcome.EXCEPTION and other.outcome is Outcome.SUCCESS
    assert (
        "nested 150 deep, and no worker has the memory" in list(sim.plans.values())[-1].result.detail.message
    )


RARE_RUNS = {
    "a stalled child had reserved its worker": 3774,
    "a stalled child takes a fraction of its parent's GPU": 11691,
    "the manager restarts while a child holds a licence": 12939,
}


@pytest.mark.parametrize("what_happens", RARE_RUNS)
def test_nothing_is_overused_or_left_idle_when(what_happens):
    """The invariants assert it."""
    run_seed(RARE_RUNS[what_happens])
