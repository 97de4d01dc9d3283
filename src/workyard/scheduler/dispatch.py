"""Filling free room: the best-ranked task that fits goes first."""

import heapq
import math

from workyard.model.task import Allocation
from workyard.model.units import count
from workyard.scheduler import grants, prefetch, quarantine, reservations, stragglers, tasks
from workyard.scheduler.backlog import Shape
from workyard.scheduler.lane import Lane, Rank
from workyard.scheduler.needs import UNSTATED, why_unfit
from workyard.scheduler.state import State
from workyard.scheduler.worker import Worker

MOST_STARVED = 8
"""How many shapes may hold back workers at once."""


def dispatch(state: State) -> None:
    if not state.gathered:
        if len(state.pool.workers) < state.policy.wait_for_workers:
            return
        state.gathered = state.policy.wait_for_workers > 0
    while _fill(state) | (bool(state.starving) and reservations.release_unneeded(state)):
        pass
    if state.backlog.active:
        if state.prefetching:
            prefetch.overtake(state)
        if state.flowing:
            prefetch.top_up(state)


def _fill(state: State) -> bool:
    """Whether tasks changed lanes, so that another pass may place more."""
    active, most = state.backlog.active, state.policy.max_running
    ranked = []
    for shape in active:
        if first := shape.first():
            ranked.append(first)
    heapq.heapify(ranked)
    starved: list[Shape] = []
    again = False
    while ranked and (most is None or state.on_workers < most):
        entry = heapq.heappop(ranked)
        lane = entry[2]
        shape = lane.shape
        if entry is shape.first():
            found = _seek(state, shape, lane, starved)
            if found is None:
                if state.pool.able(shape) is None:
                    again |= _set_aside(state, shape)
                elif len(starved) < MOST_STARVED:
                    starved.append(shape)
                continue
            worker, allocation, number = found
            if most is not None:
                number = min(number, most - state.on_workers)
            _start(state, worker, lane, allocation, number, shape.second(ranked[0][0] if ranked else None))
        if shape in active and (first := shape.first()):
            heapq.heappush(ranked, first)
    return again


def _seek(
    state: State, shape: Shape, lane: Lane, starved: list[Shape]
) -> tuple[Worker, Allocation, int] | None:
    pool = state.pool
    while (worker := pool.current(shape)) is not None:
        if worker.usable and not worker.queue and (allocation := worker.allocation(shape)):
            number = worker.room(allocation)
            if number and (worker.suspect or lane.category.particular):
                number = int(min(number, quarantine.trusted_with(state, worker, lane.category)))
            if number and (worker.ends_at == math.inf or worker.has_time(shape, state.now)):
                if starved:
                    number = int(min(number, reservations.spare(state, worker, allocation, starved)))
                if number:
                    return worker, allocation, number
        worker.passed = True
        shape.cursor += 1
    return None


def _start(
    state: State, worker: Worker, lane: Lane, allocation: Allocation, number: int, before: Rank | None
) -> None:
    category = lane.category
    if category.limited:
        number = int(min(number, state.allowance(category)))
    if category.state == "probing" or (category.in_doubt and _is_restricted(worker, lane)):
        jobs = [lane.draw(state.random)]
    else:
        jobs = lane.take(number, before)
    grant = grants.open_grant(state, worker, lane, allocation, jobs)
    if category.state == "probing":
        grant.probe = True
        category.probes_out += 1
        state.gate(category)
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
    return standing is not None and standing.restricted


def _set_aside(state: State, shape: Shape) -> bool:
    """No connected worker could take the shape. Says whether its tasks went to other lanes instead."""
    if not state.pool.workers:
        return False
    lanes = [entry[2] for entry in shape.lanes if entry[2].entry is entry]
    if shape.need.avoid or shape.need.near:
        for lane in lanes:
            for job in lane.jobs():
                tasks.nowhere_else(state, job)
        return True
    del state.backlog.active[shape]
    state.backlog.unfit[shape] = None
    why = why_unfit(shape.need, [worker.offer for worker in state.pool.workers.values()])
    for lane in lanes:
        warn_unfit(state, lane, why)
    return False


def warn_unfit(state: State, lane: Lane, why: str) -> None:
    category, kind = lane.category, "".join(filter(str.isalpha, why))
    if kind not in category.warned:
        category.warned.add(kind)
        waiting = count(lane.waiting, "task")
        state.say(
            "tasks that fit no worker",
            f"{category.name} fits no connected worker: {why}. {waiting} will wait for one that it fits.",
        )
