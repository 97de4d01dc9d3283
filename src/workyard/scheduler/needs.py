"""What tasks need of a worker, and what they are allocated on it."""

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


class Ask(Struct, frozen=True, gc=False):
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

    def covers(self, other: "Ask") -> bool:
        """Whether a worker that fits this one fits the other too."""
        own, theirs = larger(self.request, self.floor), larger(other.request, other.floor)
        return larger(own, theirs) == own and set(self.features) >= set(other.features)


class Need(Struct, frozen=True, gc=False, kw_only=True):
    """An Ask, completed by what its category has learned. Equal needs fit the same workers."""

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
    pairs = zip(astuple(request), astuple(gaps), strict=True)
    return Request(*(other if own is None else own for own, other in pairs))


def larger(one: Request | Resources, other: Request | Resources) -> Resources:
    return Resources(*(max(a or 0, b or 0) for a, b in zip(astuple(one), astuple(other), strict=True)))


def least_allocation(need: Need) -> Allocation:
    """No worker would allocate less."""
    cores, *others = astuple(larger(need.request, need.least))
    may_lack_cores = need.request.cores == 0 or (need.whole_worker and need.request.gpus)
    return Allocation(cores if cores or may_lack_cores else 1, *others)


def allocate(need: Need, offer: Offer) -> Allocation | None:
    """None if the worker could not take such a task even when idle."""
    if mismatch(need, offer):
        return None
    total = astuple(offer.largest or offer.resources)
    wanted = [
        min(guess, has) if stated is None and guess is not None else stated
        for stated, guess, has in zip(astuple(need.request), astuple(need.guess), total, strict=True)
    ]
    if need.whole_worker:
        amounts = _work_queue_share(need, wanted, total)
    else:
        amounts = [amount or 0 for amount in wanted]
        if wanted[0] is None or not any(amounts):
            amounts[0] = 1
    size = astuple(larger(Resources(*amounts), need.least))
    if not any(size) or any(amount > has for amount, has in zip(size, total, strict=True)):
        return None
    cores, memory_mb, disk_mb, gpus = size
    return Allocation(cores, memory_mb, disk_mb, gpus, need.limits.memory_mb or 0, need.limits.disk_mb or 0)


def _work_queue_share(need: Need, wanted: list[int | None], total: tuple[int, ...]) -> list[int]:
    stated = [amount or 0 for amount in wanted]
    if not any(stated):
        return [*total[:3], 0]
    if need.proportional:
        shares = [(amount, has) for amount, has in zip(stated, total, strict=True) if amount]
        part, whole = max(shares, key=lambda share: share[0] / share[1])
        if need.whole_shares:
            part, whole = 1, whole // part
        amounts = [max(stated[i], total[i] * part // whole, min(1, total[i])) for i in range(3)]
    else:
        amounts = [stated[i] or total[i] for i in range(3)]
    if stated[3] and not stated[0]:
        amounts[0] = 0
    return [*amounts, stated[3]]


def mismatch(need: Need, offer: Offer) -> tuple[str, float, float] | None:
    """The first thing that the worker lacks, with the amounts asked for and offered."""
    if need.python and need.python != offer.python:
        return "Python", 1, 0
    if missing := [name for name in need.features if name not in offer.features]:
        return f"the feature {missing[0]}", 1, 0
    if offer.exclusive and not need.features:
        return "a worker that is not kept for a feature", 1, 0
    if offer.worker in need.avoid or offer.host in need.avoid or need.near not in ("", offer.worker):
        return "another worker", 1, 0
    wanted, total = larger(need.request, need.least), offer.largest or offer.resources
    for name, amount, has in zip(NAMES, astuple(wanted), astuple(total), strict=True):
        if amount > has:
            return name, amount, has
    if offer.time_left_s is not None and need.least_s > offer.time_left_s:
        return "wall time", need.least_s, offer.time_left_s
    return None


def why_unfit(need: Need, offers: list[Offer]) -> str:
    """Names what is lacking, the request and the best offer."""
    lacks = [(mismatch(need, offer) or ("cores", 1, 0), offer) for offer in offers]
    (name, amount, has), offer = max(lacks, key=lambda pair: (pair[0][2] / pair[0][1], pair[0][0] in NAMES))
    if name == "Python":
        return f"it needs {need.python}, and {offer.host} has {offer.python or 'no Python for functions'}"
    if name in ("cores", "GPUs"):
        return f"it needs {count(int(amount), name[:-1])}, and the best offer is {has}"
    if name in ("memory", "disk", "wall time"):
        show = show_duration if name == "wall time" else show_size
        return f"it needs {show(amount)} of {name}, and the best offer is {show(has)}"
    return f"it needs {name}, which no worker offers" if "the feature" in name else f"it needs {name}"
