"""Filling free room: the best-ranked task that fits goes first."""

import heapq
import math

from workyard.model.result import Outcome
from workyard.model.task import Allocation
from workyard.model.units import count
from workyard.scheduler import grants, prefetch, quarantine, reservations, stragglers, tasks
from workyard.scheduler.backlog import Entry, Shape
from workyard.scheduler.category import Category
from workyard.scheduler.diagnosis import likeness
from workyard.scheduler.lane import Lane, Rank
from workyard.scheduler.needs import UNSTATED
from workyard.scheduler.state import State
from workyard.scheduler.worker import Health, Worker

FEW_SHAPES = 4
"""This many of those that found no room may hold back workers."""
MANY_SHAPES = 32
PASS_S_PER_SHAPE = 50e-6
"""A look at a shape takes about 2 µs, so full passes stay a small part of the manager's time."""
_UNFIT_PATIENCE_S = 3.0
"""Workers that start together join one by one, and the first may be the wrong kind."""

Place = tuple[Worker, Allocation, int]
"""Where tasks can start, and how many."""


def dispatch(state: State) -> None:
    if not state.gathered:
        if len(state.pool.workers) < state.policy.wait_for_workers:
            return
        state.gathered = state.policy.wait_for_workers > 0
    _fill(state)
    if state.starving and reservations.release_unneeded(state):
        _fill(state)
    if state.backlog.newly_unfit:
        _warn_of_unfit(state)
    if state.backlog.active:
        if state.prefetching:
            prefetch.overtake(state)
        if state.flowing:
            prefetch.top_up(state)


def _fill(state: State) -> None:
    backlog, pool, most = state.backlog, state.pool, state.policy.max_running
    if most is not None:
        most += state.with_results
    passed: list[Entry] = []
    starved: list[Shape] = []
    while (entry := backlog.first()) and (most is None or state.on_workers < most):
        lane = entry[2]
        shape = lane.shape
        heapq.heappop(backlog.order)
        if found := _seek(state, shape, lane, starved):
            worker, allocation, number = found
            if most is not None:
                number = min(number, most - state.on_workers)
            rival = backlog.first()
            _start(state, worker, lane, allocation, number, shape.second(rival[0] if rival else None))
            if shape.listed is entry:
                heapq.heappush(backlog.order, entry)
            if len(pool.workers) >= prefetch.LARGE_POOL and not passed and not worker.room(allocation):
                prefetch.bundle(state, worker, lane)
        elif pool.able(shape) is None and pool.workers and not pool.awaits_finding(shape.need):
            _set_aside(state, shape)
        else:
            passed.append(entry)
            if len(passed) > FEW_SHAPES and _is_enough(state, len(passed)):
                break
            if len(starved) < FEW_SHAPES:
                starved.append(shape)
    for entry in passed:
        heapq.heappush(backlog.order, entry)


def _is_enough(state: State, passed: int) -> bool:
    """With thousands of shapes, a pass through them all is made only now and then."""
    if state.now >= state.full_pass_at:
        if passed >= len(state.backlog.active):
            state.full_pass_at = state.now + passed * PASS_S_PER_SHAPE
        return False
    if passed <= MANY_SHAPES and (state.pool.has_free_core() or state.backlog.coreless):
        return False
    if state.woken_for < state.full_pass_at:
        state.woken_for = state.full_pass_at
        state.timers.at(state.full_pass_at, lambda: None)
    return True


def _seek(state: State, shape: Shape, lane: Lane, starved: list[Shape]) -> Place | None:
    pool = state.pool
    if shape.need.near:
        worker = pool.workers.get(shape.need.near)
        return _place_on(state, worker, lane, starved) if worker else None
    while (worker := pool.current(shape)) is not None:
        if place := _place_on(state, worker, lane, starved):
            return place
        worker.passed = True
        shape.cursor += 1
    return None


def _place_on(state: State, worker: Worker, lane: Lane, starved: list[Shape]) -> Place | None:
    shape = lane.shape
    if not worker.usable or worker.queue or not worker.room(shape.least):
        return None
    allocation = worker.allocation(shape)
    if allocation is None or not (worker.ends_at == math.inf or worker.has_time(shape, state.now)):
        return None
    number = worker.room(allocation)
    if number and (worker.health is Health.SUSPECT or lane.category.is_set_apart):
        number = int(min(number, quarantine.trusted_with(state, worker, lane)))
    if number and starved:
        number = int(min(number, reservations.spare(state, worker, allocation, starved)))
    return (worker, allocation, number) if number else None


def _start(
    state: State, worker: Worker, lane: Lane, allocation: Allocation, number: int, before: Rank | None
) -> None:
    category = lane.category
    if category.limited:
        number = int(min(number, state.allowance(category)))
    if category.in_doubt and _is_restricted(worker, lane):
        jobs = [lane.at(state.random.random())]
        lane.remove(jobs[0])
    else:
        jobs = lane.take(number, before)
    grant = grants.open_grant(state, worker, lane, allocation, jobs)
    if each_s := prefetch.expected_s(worker, lane):
        grant.each_s = each_s
        state.flowing[worker] = None
    worker.hold(grant, len(jobs))
    grants.send(state, grant, jobs)
    state.backlog.rank(lane)
    if lane.ask.grown is UNSTATED:
        category.allocation = allocation
    if worker.reserved_for is lane.shape:
        reservations.release(state, worker)
    if (state.policy.fast_abort or category.policy.fast_abort) and not category.sweeping:
        stragglers.watch(state, category)


def _is_restricted(worker: Worker, lane: Lane) -> bool:
    standing = worker.standings.get(lane.category)
    return standing is not None and standing.is_restricted


def _set_aside(state: State, shape: Shape) -> None:
    """No connected worker could take the shape."""
    if shape.need.avoid or shape.need.near:
        for job in [job for lane in shape.waiting_lanes() for job in lane.jobs()]:
            tasks.nowhere_else(state, job)
    else:
        state.backlog.set_aside(shape, state.pool.why_unfit(shape.need))


def _warn_of_unfit(state: State) -> None:
    """Once for each category and thing that it lacks."""
    lanes, state.backlog.newly_unfit = state.backlog.newly_unfit, []
    for lane in lanes:
        category, why = lane.category, state.backlog.unfit.get(lane.shape, "")
        kind = likeness(why)
        if why and state.policy.fixed_pool:
            for job in list(lane.jobs()):
                tasks.end(state, job, Outcome.UNFIT, f"it cannot run on this machine: {why}")
        elif why and kind not in category.warned:
            category.warned.add(kind)
            state.timers.at(state.now + _UNFIT_PATIENCE_S, _warn_if_still_unfit, state, category, kind)


def _warn_if_still_unfit(state: State, category: Category, kind: str) -> None:
    """Workers that are kept for a feature count only for tasks that ask for one."""
    has_general_worker = any(not offer.exclusive for offer in state.pool.offers())
    for lane in category.lanes.values():
        why = state.backlog.unfit.get(lane.shape, "")
        if lane.waiting and likeness(why) == kind and (has_general_worker or lane.shape.need.features):
            if objection := state.pool.objection(lane.shape.need):
                # It is the same news for every category.
                state.say_once(objection[1], f"tasks are waiting, because {why}")
                return
            waiting = count(lane.waiting, "task")
            text = (
                f"{category.name} fits no connected worker: {why}. {waiting} will wait for one that it fits."
            )
            state.say("tasks that fit no worker", text)
            return
    category.warned.discard(kind)
