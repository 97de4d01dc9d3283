"""A category's size, learned from what its tasks used. docs/reference/resources.md gives the rules.

What is learned is only a guess, for amounts that a task does not state. A task that outgrows a guess runs
again with more. By default the guess is a little over the 95th percentile of recent peaks: if those lie
around 900 MB, tasks are allocated 960 MB. Work Queue's modes choose from a histogram of all peaks instead.
"""

import math
from collections import deque

from msgspec.structs import astuple, replace

from workyard.model.policy import CategoryPolicy, Sizing
from workyard.model.resources import ALL, Request, Resources, larger
from workyard.model.result import Usage
from workyard.scheduler.sizing.requirements import UNSTATED, Stated

WHOLE = Request(ALL, ALL, ALL)
BUCKETS = (1, 250, 250)
NEGLIGIBLE_MB = 64
RECENT = 200

Histogram = dict[int, tuple[int, float]]
"""For each bucket's upper edge, how many tasks peaked in it and their summed run time."""


class LearnedSizes:
    def __init__(self) -> None:
        self.peak = Resources()
        self.learned = UNSTATED
        self.steady = False
        self._recent: deque[tuple[float, float]] = deque(maxlen=RECENT)
        self._histograms: tuple[Histogram, ...] = ({}, {}, {})
        self._seen = 0
        self._next_estimate = 1
        self._calm = 0
        """Successes since the last new peak."""

    def observe(self, usage: Usage, run_s: float, mode: Sizing) -> bool:
        """Whether the guess has changed."""
        cores = max(1, math.ceil(usage.cpu_s / run_s - 0.25)) if run_s > 0.1 else 1
        used = (cores, math.ceil(usage.memory_mb), math.ceil(usage.disk_mb))
        peak = self.peak
        rose = cores > peak.cores or used[1] > peak.memory_mb or used[2] > peak.disk_mb
        if rose:
            self.peak = larger(peak, Resources(*used))
        if mode == "auto":
            self._recent.append(used[1:])
            self._seen += 1
            return (rose or self._seen >= self._next_estimate) and self._estimate_recent()
        for amount, bucket, histogram in zip(used, BUCKETS, self._histograms, strict=True):
            edge = max(1, math.ceil(amount / bucket)) * bucket
            if edge > max(histogram, default=0):
                self._calm = 0
            number, total_s = histogram.get(edge, (0, 0.0))
            histogram[edge] = (number + 1, total_s + run_s)
        return False

    def _estimate_recent(self) -> bool:
        self._next_estimate = self._seen + min(RECENT, 1 + self._seen // 4)
        memory_mb, disk_mb = (_covering(sorted(peaks)) for peaks in zip(*self._recent, strict=True))
        return self._learn(Request(None, memory_mb, disk_mb))

    def completed(self, number: int, policy: CategoryPolicy, steady_tasks: int) -> bool:
        """Count successes in one of Work Queue's modes. Says whether the guess has changed."""
        self._calm += number
        if self._calm < steady_tasks:
            return False
        self._calm = 0
        was_steady, self.steady = self.steady, True
        columns = zip(self._histograms, BUCKETS, astuple(self.peak), astuple(policy.most), strict=False)
        first = [_first_allocation(policy.sizing, *column) for column in columns]
        return self._learn(Request(*first)) or not was_steady

    def _learn(self, guess: Request) -> bool:
        changed, self.learned = guess != self.learned, guess
        return changed

    def complete(self, stated: Stated, policy: CategoryPolicy) -> tuple[Request, Request]:
        """The amounts that a task must have, and guesses for the rest."""
        mode, most = policy.sizing, policy.most
        if mode == "fixed" or (mode == "auto" and stated.whole_worker):
            return stated.request.filled(most), stated.grown
        if mode == "auto" or self.steady or policy.first_guess != UNSTATED:
            guess = self.learned.filled(policy.first_guess)
        else:
            return stated.request.filled(most), UNSTATED if stated.whole_worker else WHOLE
        guesses = stated.grown.filled(guess).amounts
        capped = Request.of({name: min(amount, most.get(name) or ALL) for name, amount in guesses.items()})
        return stated.request.filled(replace(most, cores=None, memory_mb=None, disk_mb=None)), capped.filled(
            Request(most.cores)
        )


def _covering(peaks: list[float]) -> int | None:
    """A little over the 95th percentile, in coarse steps so that the guess seldom changes."""
    peak = peaks[len(peaks) * 95 // 100]
    if peak < NEGLIGIBLE_MB:
        return None
    step = 1 << (int(peak).bit_length() - 4)
    return math.ceil(peak * 1.05 / step) * step


def _first_allocation(
    mode: Sizing, histogram: Histogram, bucket: int, peak: int, most: int | None
) -> int | None:
    if not histogram:
        return most
    if mode == "max":
        # Cores are whole already, so a margin would only halve the packing of one-core tasks.
        margin = bucket / 3 if bucket > 1 else 0
        return min(math.ceil((peak + margin) / bucket) * bucket, most or ALL)
    top = most or max(histogram)
    total = sum(number for number, _ in histogram.values())
    mean_s = above_s = sum(run_s for _, run_s in histogram.values()) / total
    below = 0
    costs = {}
    for edge, (number, run_s) in sorted(histogram.items()):
        below += number
        above_s = max(0.0, above_s - run_s / total)
        if mode == "min-waste":
            costs[edge] = edge * mean_s + top * above_s
        else:
            costs[edge] = (mean_s + above_s) / (below * top / edge + total - below)
    return min(min(costs, key=costs.__getitem__), top)
