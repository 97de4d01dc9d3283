"""How each category's run time and memory are spread, beside what its tasks asked for."""

import bisect
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec import Struct

from workyard.model.result import Outcome
from workyard.model.task import Spec
from workyard.model.units import show_duration, show_size
from workyard.observe.index.table import TaskIndex

_BINS = 30
_FAR_OFF = 4
_MOST_CATEGORIES = 50
_NOT_ITS_OWN_END = (Outcome.EVICTED, Outcome.LOST, Outcome.CANCELLED)


class Mark(Struct):
    place: float | None
    """From 0 to 1 along the axis. None if it is so far off that it would squeeze the rest together."""
    label: str


class Spread(Struct):
    succeeded: list[int]
    failed: list[int]
    """This and `succeeded` count attempts, in bins of one width from zero."""
    edges: list[str]
    asked: list[Mark]
    summary: str
    measured: int


class CategorySpread(Struct):
    category: str
    attempts: int
    core_s: float
    time: Spread | None
    memory: Spread | None


def spreads(index: TaskIndex) -> list[CategorySpread]:
    """Those that took the most core time, in that order. Interrupted attempts are left out."""
    ended = index.attempts
    by_category: defaultdict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for attempt, (row, outcome) in enumerate(zip(ended.rows, ended.outcomes, strict=True)):
        if not outcome or outcome not in _NOT_ITS_OWN_END:
            by_category[index.specs[row].category][outcome > 0].append(attempt)
    specs: defaultdict[str, list[Spec]] = defaultdict(list)
    for spec in index.specs_by_id.values():
        specs[spec.category].append(spec)
    cores = map(operator.attrgetter("allocation.cores"), ended.placements)
    core_s = list(map(operator.mul, ended.run_s, cores))
    totals = {name: sum(map(core_s.__getitem__, itertools.chain(*it))) for name, it in by_category.items()}

    def of(name: str) -> CategorySpread:
        groups = by_category[name]
        times = [sorted(map(ended.run_s.__getitem__, group)) for group in groups]
        sizes = [sorted(filter(None, map(ended.memory_mb.__getitem__, group))) for group in groups]
        asked_s = [
            *_ends("expected", (spec.expected_s for spec in specs[name])),
            *_ends("limit", (spec.timeout_s for spec in specs[name])),
        ]
        asked_mb = _ends("asked for", (spec.request.memory_mb for spec in specs[name]))
        time, memory = _spread(times, asked_s, show_duration), _spread(sizes, asked_mb, show_size)
        return CategorySpread(name, sum(map(len, groups)), totals[name], time, memory)

    return [of(name) for name in sorted(totals, key=lambda name: -totals[name])[:_MOST_CATEGORIES]]


def _ends(word: str, amounts: Iterable[float | None]) -> list[tuple[str, float]]:
    """The least and the most of those that were stated."""
    stated = [amount for amount in amounts if amount]
    return [(word, end) for end in sorted({min(stated), max(stated)})] if stated else []


def _spread(
    groups: list[list[float]], asked: list[tuple[str, float]], show: Callable[[float], str]
) -> Spread | None:
    """`groups` are the sorted values of the successes and of the failures."""
    succeeded, failed = groups
    if not (values := sorted(succeeded + failed)):
        return None
    top = 1.04 * max([values[-1], *(amount for _, amount in asked if amount <= _FAR_OFF * values[-1])]) or 1
    edges = [top * step / _BINS for step in range(_BINS + 1)]

    def counts(group: list[float]) -> list[int]:
        below: Iterable[int] = (bisect.bisect_left(group, edge) for edge in edges)
        return [high - low for low, high in itertools.pairwise(below)]

    shares = {"least": 0, "median": 0.5, "95% within": 0.95, "most": 1}
    words = [f"{word} {show(values[round(share * (len(values) - 1))])}" for word, share in shares.items()]
    marks = [
        Mark(amount / top, f"{word} {show(amount)}")
        if amount <= top or not values[-1]
        else Mark(None, f"{word} {show(amount)}, {amount / values[-1]:,.0f} times the most")
        for word, amount in asked
    ]
    return Spread(
        counts(succeeded), counts(failed), list(map(show, edges)), marks, ", ".join(words), len(values)
    )
