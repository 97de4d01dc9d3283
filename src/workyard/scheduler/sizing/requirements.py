"""From what a task states to what it holds on a worker, in three steps.

Stated       memory_mb=2000                  from its spec and its earlier attempts
Requirement  memory_mb=2000, guess disk=500  with its category's policy and learned sizes
Allocation   1 core, 2000 MB, 500 MB         on one worker; a guess is cut down to what that has
"""

import math

from msgspec import Struct
from msgspec.structs import astuple

from workyard.model.offer import Offer
from workyard.model.survey import Survey
from workyard.model.task import Allocation, Request, Resources
from workyard.model.units import count, show_duration, show_size

UNSTATED = Request()
ALL = 1 << 60
"""As a guess, all that the worker has."""
NAMES = ("cores", "memory", "disk", "GPUs")


Kind = tuple[Request, tuple[str, ...], str]
"""What a task states about itself. Tasks of two kinds may well be two programs."""


class Stated(Struct, frozen=True, gc=False):
    """What a task's spec and its earlier attempts say. Tasks of a category queue together if they agree."""

    request: Request
    features: tuple[str, ...]
    python: str
    whole_worker: bool
    enforce: bool
    survey: Survey | None
    in_origin: bool
    expected_s: float
    prefetch: bool
    grown: Request = UNSTATED
    """Replaces a guess that proved too low."""
    floor: Request = UNSTATED
    """More than all of a worker that proved too small."""
    avoid: frozenset[str] = frozenset()
    """Workers and hosts."""
    near: str = ""
    """The one worker that will do, for now."""
    is_probe: bool = False
    """The breaker picked it, so it runs while its category is paused."""

    @property
    def kind(self) -> Kind:
        return self.request, self.features, self.python

    def covers(self, other: "Stated") -> bool:
        """Whether a worker that fits this one fits the other too."""
        own, theirs = larger(self.request, self.floor), larger(other.request, other.floor)
        return larger(own, theirs) == own and set(self.features) >= set(other.features)


class Requirement(Struct, frozen=True, gc=False, kw_only=True):
    """`Stated`, completed by what the category has learned. Equal requirements fit the same workers."""

    request: Request
    guess: Request
    """Fills the gaps in `request`. It is cut down to fit, so it never rules out a worker."""
    least: Request
    limits: Request
    features: tuple[str, ...]
    python: str
    whole_worker: bool
    survey: Survey | None
    in_origin: bool
    proportional: bool
    whole_shares: bool
    least_s: float
    typical_s: float
    avoid: frozenset[str]
    near: str
    category: str | None
    """Set if some worker is barred from the category, so that it cannot share a shape with others."""


def filled(request: Request, gaps: Request) -> Request:
    """`request`, with what it leaves unstated taken from `gaps`."""
    pairs = zip(astuple(request), astuple(gaps), strict=True)
    return Request(*(other if own is None else own for own, other in pairs))


def larger(one: Request | Resources, other: Request | Resources) -> Resources:
    return Resources(*(max(a or 0, b or 0) for a, b in zip(astuple(one), astuple(other), strict=True)))


def least_allocation(requirement: Requirement) -> Allocation:
    """No worker would allocate less."""
    cores, *others = astuple(larger(requirement.request, requirement.least))
    may_lack_cores = requirement.request.cores == 0 or (requirement.whole_worker and requirement.request.gpus)
    return Allocation(cores if cores or may_lack_cores else 1, *others)


def allocate(requirement: Requirement, offer: Offer) -> Allocation | None:
    """None if the worker could not take such a task even when idle."""
    if mismatch(requirement, offer):
        return None
    total = astuple(offer.largest or offer.resources)
    wanted = [
        min(guess, has) if own is None and guess is not None else own
        for own, guess, has in zip(
            astuple(requirement.request), astuple(requirement.guess), total, strict=True
        )
    ]
    if requirement.whole_worker:
        amounts = _work_queue_share(requirement, wanted, total)
    else:
        amounts = [amount or 0 for amount in wanted]
        if wanted[0] is None or not any(amounts):
            amounts[0] = 1
    size = astuple(larger(Resources(*amounts), requirement.least))
    if not any(size) or any(amount > has for amount, has in zip(size, total, strict=True)):
        return None
    cores, memory_mb, disk_mb, gpus = size
    return Allocation(
        cores, memory_mb, disk_mb, gpus, requirement.limits.memory_mb or 0, requirement.limits.disk_mb or 0
    )


def _work_queue_share(
    requirement: Requirement, wanted: list[int | None], total: tuple[int, ...]
) -> list[int]:
    own = [amount or 0 for amount in wanted]
    if not any(own):
        return [*total[:3], 0]
    if requirement.proportional:
        shares = [(amount, has) for amount, has in zip(own, total, strict=True) if amount]
        part, whole = max(shares, key=lambda share: share[0] / share[1])
        if requirement.whole_shares:
            part, whole = 1, whole // part
        amounts = [max(own[i], total[i] * part // whole, min(1, total[i])) for i in range(3)]
    else:
        amounts = [own[i] or total[i] for i in range(3)]
    if own[3] and not own[0]:
        amounts[0] = 0
    return [*amounts, own[3]]


def mismatch(requirement: Requirement, offer: Offer) -> tuple[str, float, float] | None:
    """The first thing that the worker lacks, with the amounts asked for and offered."""
    if requirement.python and requirement.python != offer.python:
        return "Python", 1, 0
    if missing := [name for name in requirement.features if name not in offer.features]:
        return f"the feature {missing[0]}", 1, 0
    if offer.exclusive and not requirement.features:
        return "a worker that is not kept for a feature", 1, 0
    if (
        offer.worker in requirement.avoid
        or offer.host in requirement.avoid
        or requirement.near not in ("", offer.worker)
    ):
        return "another worker", 1, 0
    wanted, total = larger(requirement.request, requirement.least), offer.largest or offer.resources
    for name, amount, has in zip(NAMES, astuple(wanted), astuple(total), strict=True):
        if amount > has:
            return name, amount, has
    if offer.time_left_s is not None and requirement.least_s > offer.time_left_s:
        return "wall time", requirement.least_s, offer.time_left_s
    return None


def why_unfit(requirement: Requirement, offers: list[Offer]) -> str:
    """Names what is lacking, the request and the best offer."""
    lacks = [(mismatch(requirement, offer) or ("cores", 1, 0), offer) for offer in offers]
    (name, amount, has), offer = max(lacks, key=lambda pair: (pair[0][2] / pair[0][1], pair[0][0] in NAMES))
    if name == "Python":
        return (
            f"it needs {requirement.python}, and {offer.host} has {offer.python or 'no Python for functions'}"
        )
    if name in ("cores", "GPUs"):
        return f"it needs {count(int(amount), name[:-1])}, and the best offer is {has}"
    if name in ("memory", "disk", "wall time"):
        show = show_duration if name == "wall time" else show_size
        return f"it needs {show(amount)} of {name}, and the best offer is {show(has)}"
    return f"it needs {name}, which no worker offers" if "the feature" in name else f"it needs {name}"


def how_many(allocation: Allocation, cores: int, memory_mb: int, disk_mb: int, gpus: int) -> int:
    number = cores // allocation.cores if allocation.cores else ALL
    if allocation.memory_mb:
        number = min(number, memory_mb // allocation.memory_mb)
    if allocation.disk_mb:
        number = min(number, disk_mb // allocation.disk_mb)
    if allocation.gpus:
        number = min(number, gpus // allocation.gpus)
    return number if number > 0 else 0


def coarse_s(seconds: float) -> float:
    """Rounded down by at most a tenth; zero if under a second."""
    return float(1.1 ** math.floor(math.log(seconds, 1.1))) if seconds >= 1 else 0.0
