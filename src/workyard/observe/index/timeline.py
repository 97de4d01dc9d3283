"""What each worker did and when: a bar for each attempt, or if they are too many, for each slice of time.

The journal says when a result arrived and how long its attempt ran, so a bar ends when its result arrived,
or when the next on its track began, if that was earlier.
"""

import bisect
import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from workyard.model.result import Outcome
from workyard.model.status import TaskStatus
from workyard.model.task import show_id
from workyard.model.units import count, show_duration
from workyard.observe.index.table import Placement, TaskIndex, WorkerRecord

MOST_BARS = 3000
_MOST_LANES = 48
_SLICES = 120
_KINDS = {
    Outcome.SUCCESS: "succeeded",
    **dict.fromkeys((Outcome.EVICTED, Outcome.LOST, Outcome.CANCELLED), "interrupted"),
}
_Time = Annotated[float, Meta(ge=-(2**35), le=2**35)]


class Bar(Struct):
    start: float
    end: float
    kind: str
    """succeeded, failed, interrupted or running."""
    title: str
    task: str = ""
    """Empty for a slice of time."""
    bottom: float = 0.0
    height: float = 1.0
    """This and `bottom` are in tracks."""


class Lane(Struct):
    hosts: list[str]
    """One, or the first and last of several."""
    name: str
    """Its worker's, or how many it has."""
    cores: float
    tracks: int
    bars: list[Bar]
    connected: list[tuple[float, float]]
    """When a worker was there, whether or not it ran anything."""


class Timeline(Struct):
    start: float
    end: float
    attempts: int
    is_sliced: bool
    lanes: list[Lane]


class Window(Struct, frozen=True):
    """What is not given is not limited."""

    start: _Time | None = None
    end: _Time | None = None
    host: str = ""


class _Span(NamedTuple):
    end: float
    run_s: float
    placement: Placement
    kind: str
    task_id: int


def timeline(index: TaskIndex, running: list[TaskStatus], now: float, window: Window) -> Timeline:
    """For a run that has ended, `now` is the time of its last record."""
    ended = index.attempts
    live = [
        _Span(now, max(0, now - it.since), Placement(worker, it.allocation), "running", it.id)
        for it in running
        if it.allocation and (worker := index.workers.get(it.worker)) and window.host in ("", worker.host)
    ]
    longest_s = max(ended.run_s, default=0)
    start = min(index.first_submitted_at, now) if window.start is None else window.start
    end = max(now if window.end is None else window.end, start + 0.001)
    inside, after, beyond = (bisect.bisect(ended.ended_at, at) for at in (start, end, end + longest_s))
    chosen: Sequence[int] = range(inside, after)
    if overlapping := [it for it in range(after, beyond) if ended.ended_at[it] - ended.run_s[it] < end]:
        chosen = [*chosen, *overlapping]
    if window.host:
        chosen = [it for it in chosen if ended.placements[it].worker.host == window.host]
    live = [it for it in live if it.end - it.run_s < end and it.end > start]

    def spans() -> Iterator[tuple[float, float, Placement, str, int]]:
        kinds = [_KINDS.get(outcome, "failed") for outcome in Outcome]
        ends, run_s, placements, outcomes = ended.ended_at, ended.run_s, ended.placements, ended.outcomes
        for it in chosen:
            yield ends[it], run_s[it], placements[it], kinds[outcomes[it]], index.ids[ended.rows[it]]
        yield from live

    placements = {*map(ended.placements.__getitem__, chosen), *(it.placement for it in live)}
    busy, seen_until = {it.worker for it in placements}, min(end, now)
    connected = {
        worker: [
            (max(a, start), min(b, seen_until)) for a, b in worker.connections if a < seen_until and b > start
        ]
        for worker in index.workers.values()
        if window.host in ("", worker.host)
    }
    workers = sorted(
        (it for it in connected if it in busy or connected[it]), key=lambda it: (it.host, it.name)
    )
    number = len(chosen) + len(live)
    if is_sliced := max(number, len(workers)) > MOST_BARS:
        groups = _sliced(spans(), workers, start, end)
    else:
        by_worker = defaultdict(list)
        for span in map(_Span._make, spans()):
            by_worker[span.placement.worker].append(span)
        groups = [([worker], _bars(worker, by_worker[worker])) for worker in workers]
    lanes = [_lane(group, bars, [it for each in group for it in connected[each]]) for group, bars in groups]
    return Timeline(start, end, number, is_sliced, lanes)


def _lane(workers: list[WorkerRecord], bars: list[Bar], connected: list[tuple[float, float]]) -> Lane:
    hosts = list(dict.fromkeys([workers[0].host, workers[-1].host]))
    name = workers[0].name if len(workers) == 1 else count(len(workers), "worker")
    tracks = 1 + int(max((bar.bottom for bar in bars), default=0))
    return Lane(hosts, name, sum(worker.cores for worker in workers), tracks, bars, connected)


def _bars(worker: WorkerRecord, spans: list[_Span]) -> list[Bar]:
    """Tracks are given out from the start, so that a bar keeps its own as the run goes on."""
    bars, busy_until = [], list[float]()
    for span in sorted(_fitted(worker, spans), key=lambda span: span.end - span.run_s):
        start, task = span.end - span.run_s, show_id(span.task_id)
        track = next((track for track, at in enumerate(busy_until) if at <= start), len(busy_until))
        busy_until[track : track + 1] = [span.end]
        title = f"Task {task}: {span.kind}, {show_duration(span.run_s)}"
        bars.append(Bar(start, span.end, span.kind, title, task, track))
    return bars


def _fitted(worker: WorkerRecord, spans: list[_Span]) -> Iterator[_Span]:
    """Each moved back until no more overlap than the worker could run at once."""
    least_cores = min((span.placement.allocation.cores for span in spans), default=1) or worker.cores / 1000
    # Negated, since the heap must give the place that is free until latest.
    free_until = [-math.inf] * min(len(spans), max(1, int(worker.cores / (least_cores or 1))))
    for span in sorted(spans, key=lambda span: (span.end, span.run_s))[::-1]:
        end = min(span.end, -free_until[0])
        heapq.heapreplace(free_until, span.run_s - end)
        yield span._replace(end=end)


def _sliced(
    spans: Iterator[tuple[float, float, Placement, str, int]],
    workers: list[WorkerRecord],
    start: float,
    end: float,
) -> list[tuple[list[WorkerRecord], list[Bar]]]:
    """Many workers share a lane with their neighbours."""
    size = math.ceil(len(workers) / _MOST_LANES)
    groups = [workers[first : first + size] for first in range(0, len(workers), size)]
    used = [defaultdict[str, list[float]](lambda: [0.0] * _SLICES) for _ in groups]
    used_by = {worker: used[place // size] for place, worker in enumerate(workers)}
    slice_s, top = (end - start) / _SLICES, _SLICES - 1e-9
    for at, run_s, placement, kind, _ in spans:
        slices, cores = used_by[placement.worker][kind], placement.allocation.cores
        right = (at - start) / slice_s
        left = right - run_s / slice_s
        left, right = left if left > 0 else 0, right if right < top else top
        first, last = int(left), int(right)
        if first == last:
            slices[first] += (right - left) * cores
        else:
            for each in range(first, last + 1):
                slices[each] += (min(right, each + 1) - max(left, each)) * cores
    return [(group, _stacks(group, cores, start, slice_s)) for group, cores in zip(groups, used, strict=True)]


def _stacks(
    workers: list[WorkerRecord], used: dict[str, list[float]], start: float, slice_s: float
) -> list[Bar]:
    """The bars of a slice are stacked, and fill the lane if every core was in use."""
    cores, bars = sum(worker.cores for worker in workers), []
    for each in range(_SLICES):
        at, bottom = start + each * slice_s, 0.0
        whole = max(cores, sum(slices[each] for slices in used.values()))
        for kind, slices in sorted(used.items(), reverse=True):
            if slices[each]:
                share = slices[each] / whole
                title = f"{share:.0%} of {count(cores, 'core')}: {kind}"
                bars.append(Bar(at, at + slice_s, kind, title, "", bottom, share))
                bottom += share
    return bars
