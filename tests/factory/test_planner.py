import math

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from workyard.factory.planner import Planner, Supply, Workload
from workyard.factory.settings import read_settings
from workyard.factory.sizes import JobShape, Site
from workyard.model.resources import Resources

ONE = Resources(cores=1)
GPU = Resources(cores=2, gpus=1)
HOUR = 3600


def plan(workloads, supplies=(), site=None, delay_s=0, **settings):
    return Planner(read_settings("slurm", **settings), site or Site()).plan(workloads, supplies, delay_s)


def sizes(made):
    return {request.size: number for request, number in made.submit.items()}


def queued(job, size=Resources(4), **rest):  # noqa: B008
    return Supply(size, size, job=job, queued=True, **rest)


def full(job, **rest):
    return Supply(Resources(4), Resources(), job=job, **rest)


def test_the_defaults_are_modest():
    assert plan([Workload(ONE, 1_000_000)]).submit == {JobShape(Resources(4), 4 * HOUR): 10}
    assert sizes(plan([Workload(ONE, 1)])) == {ONE: 1}
    assert plan([]).submit == {}


def test_the_default_time_is_one_that_the_partition_allows():
    assert plan([Workload(ONE, 4)], site=Site(time_s=HOUR)).submit == {JobShape(Resources(4), HOUR): 1}


def test_only_gpu_tasks_get_gpu_workers():
    assert sizes(plan([Workload(ONE, 8), Workload(GPU, 3)])) == {Resources(4): 2, GPU: 3}


def test_gpu_tasks_share_a_worker_whose_gpus_were_given():
    assert sizes(plan([Workload(GPU, 8)], gpus=4)) == {Resources(cores=8, gpus=4): 2}


def test_small_tasks_fill_what_large_ones_leave():
    assert sizes(plan([Workload(ONE, 8), Workload(Resources(16), 1)], cores=24)) == {Resources(24): 1}


def test_memory_is_asked_for_each_slot_but_never_more_than_a_node_has():
    hungry = Workload(Resources(1, 8000), 24)
    assert sizes(plan([hungry], cores=24)) == {Resources(24, 24 * 8000 + 256): 1}
    assert sizes(plan([hungry], cores=24, site=Site((Resources(24, 64000),)))) == {Resources(24, 64000): 3}


def test_free_room_and_queued_jobs_are_counted():
    supplies = [Supply(Resources(4), Resources(2)), queued("a"), queued(None)]
    assert plan([Workload(ONE, 10)], supplies).submit == {}


def test_a_task_that_states_nothing_needs_an_empty_worker():
    assert sizes(
        plan([Workload(Resources(), 3, whole=True)], [Supply(Resources(4), Resources(3)), queued("a")])
    ) == {ONE: 2}


@pytest.mark.parametrize(
    ("workload", "settings", "reason"),
    [
        (Workload(Resources(32), 5), {"cores": 24}, "its workers have cores=24"),
        (Workload(GPU, 5), {"gpus": 0}, "its workers have gpus=0"),
        (Workload(ONE, 5, features=frozenset({"matlab"})), {}, "lack the feature 'matlab'"),
        (Workload(ONE, 5, run_s=5 * HOUR), {"time": "4h"}, "they take 5 h, and a job lasts 4 h"),
        (
            Workload(GPU, 5),
            {"site": Site((Resources(64, 9000),), place=" of cpu")},
            "no node of cpu is that large",
        ),
    ],
)
def test_tasks_that_could_not_fit_get_a_reason_and_no_job(workload, settings, reason):
    made = plan([workload], **settings)
    assert made.submit == {}
    assert reason in made.unfit[workload]


def test_a_guess_that_no_job_can_hold_is_cut_down_and_a_stated_size_is_not():
    guessed = Workload(Resources(1, 12_000), 1, least=Resources())
    assert sizes(plan([guessed], memory=8000)) == {Resources(1, 8000): 1}
    assert plan([guessed], [queued("a", Resources(1, 8000))], memory=8000).submit == {}
    assert plan([Workload(Resources(1, 12_000), 1, least=Resources(0, 9000))], memory=8000).unfit


def test_an_idle_worker_with_another_python_is_no_room_for_functions():
    workload = Workload(ONE, 1, python="cpython-3.12")
    assert sizes(plan([workload], [Supply(Resources(4), Resources(4), python="cpython-3.10")])) == {ONE: 1}
    assert sizes(plan([workload], [Supply(Resources(4), Resources(4), python="cpython-3.12")])) == {}


def test_long_tasks_get_long_jobs():
    assert plan([Workload(ONE, 1, run_s=5 * HOUR)]).submit == {JobShape(ONE, 10 * HOUR): 1}


def test_short_tasks_do_not_get_a_slot_each():
    assert sizes(plan([Workload(ONE, 8000, running=4, run_s=0.01)])) == {Resources(4): 1}
    assert plan([Workload(ONE, 3000, running=4, run_s=0.01)]).submit == {}


def test_the_newest_queued_jobs_are_the_surplus():
    supplies = [queued("a"), queued("b"), queued("c")]
    assert plan([Workload(ONE, 3)], supplies).surplus == ["c", "b"]


def test_the_minimum_is_kept_and_not_cancelled():
    assert sizes(plan([], [queued("a")], min_workers=3)) == {Resources(4): 2}
    assert plan([], [queued("a"), queued("b")], min_workers=1).surplus == ["b"]


def test_a_worker_is_replaced_one_queue_delay_before_its_end():
    busy = [Workload(ONE, 100)]
    assert plan(busy, [full("a", left_s=700)], delay_s=600, max_workers=1).submit == {}
    assert sizes(plan(busy, [full("a", left_s=500)], delay_s=600, max_workers=1)) == {Resources(4): 1}
    assert plan(busy, [full("a", left_s=400), full("b")], delay_s=600, max_workers=1).retire == ["a"]


def test_a_worker_with_too_little_time_is_no_room_for_a_long_task():
    assert sizes(plan([Workload(ONE, 1, run_s=HOUR)], [Supply(Resources(4), Resources(4), left_s=600)])) == {
        ONE: 1
    }


def test_another_factory_counts_towards_the_limit_only_if_it_could_run_the_tasks():
    rivals = [full(None, rival=True) for _ in range(10)]
    assert plan([Workload(ONE, 1000)], rivals).submit == {}
    assert sizes(plan([Workload(GPU, 2)], rivals)) == {GPU: 2}


def test_an_adopted_job_is_taken_to_be_what_is_wanted():
    made = plan([Workload(GPU, 2)], [queued("a", None), queued("b", None), queued("c", None)])
    assert (made.submit, made.surplus) == ({}, ["c"])


shapes = st.builds(
    Resources, st.integers(1, 8), st.sampled_from([0, 500, 9000]), st.just(0), st.integers(0, 2)
)


@given(
    st.lists(st.builds(Workload, shapes, st.integers(1, 60)), max_size=4),
    st.sampled_from([None, 4, 24]),
    st.sampled_from([None, 16000]),
    st.integers(1, 200),
)
@example(
    [Workload(Resources(cores, mb, 0, 2), 1) for cores, mb in [(1, 9000), (2, 0), (2, 9000)]], 4, None, 3
)
def test_once_its_jobs_are_queued_a_plan_has_nothing_to_add_or_cancel(workloads, cores, memory, most):
    settings = {"cores": cores, "memory": memory, "max_workers": most}
    first = plan(workloads, **settings)
    assert first.submit.total() <= min(most, 100)
    assert all(any(workload.size.fits(size) for workload in workloads) for size in sizes(first))
    supplies = [queued(str(n), job.size, left_s=math.inf) for n, job in enumerate(first.submit.elements())]
    second = plan(workloads, supplies, **settings)
    assert (second.submit, second.surplus) == ({}, [])


def test_tasks_that_will_start_before_a_new_job_could_get_none():
    planner, workload = Planner(read_settings("slurm"), Site()), Workload(ONE, 16, running=40, run_s=600)
    assert sizes(planner.plan([workload], [], queue_delay_s=180, clear_within_s=360)) == {Resources(4): 1}
    # The running tasks have turned out longer than they were taken for.
    assert sizes(planner.plan([workload], [], queue_delay_s=180, clear_within_s=0)) == {Resources(4): 4}


def test_fractions_of_a_gpu_share_a_job_and_what_is_left_on_several_devices_holds_none():
    assert sizes(plan([Workload(Resources(0.5, gpus=0.25), 8)])) == {Resources(2, gpus=1): 2}
    in_use = Supply(Resources(8, gpus=4), Resources(4, gpus=1.6))
    assert sizes(plan([Workload(Resources(1, gpus=0.6), 1)], [in_use])) == {Resources(1, gpus=1): 1}


def test_jobs_are_counted_by_the_named_resources_that_they_offer():
    want = Workload(Resources.of({"cores": 1, "port": 0.5}), 6)
    assert sizes(plan([want], resources="port=80,81")) == {Resources.of({"cores": 2, "port": 2}): 3}
    assert list(plan([want]).unfit.values()) == ["its workers offer no port"]


def test_a_run_s_limit_on_running_tasks_is_spent_only_on_those_that_can_run():
    planner = Planner(read_settings("slurm"), Site((Resources(8, 1000, 1000),)))
    workloads = [Workload(GPU, 9), Workload(Resources(2), 1), Workload(ONE, 40)]
    assert sizes(planner.plan(workloads, [], startable=3)) == {Resources(2): 2}
    assert sizes(planner.plan(workloads, [], startable=0)) == {}


def test_an_idle_worker_that_is_too_small_makes_way_in_a_full_pool():
    def retired(workload, max_workers):
        supplies = [Supply(Resources(4, 500), Resources(4, 500), job="idle"), full("busy")]
        planner = Planner(read_settings("slurm", max_workers=max_workers), Site(), ["memory"])
        return planner.plan([workload], supplies).retire

    large = Workload(Resources(1, 900), 1)
    assert (retired(large, 2), retired(large, 3), retired(Workload(ONE, 99), 2)) == (["idle"], [], [])
