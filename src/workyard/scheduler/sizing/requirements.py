"""From what a task states to what it holds on a worker, in three steps.

Stated       memory_mb=2000                  from its spec and its earlier attempts
Requirement  memory_mb=2000, guess disk=500  with its category's policy and learned sizes
Allocation   1 core, 2000 MB, 500 MB         on one worker; a guess is cut down to what that has
"""

import math
from functools import lru_cache

from msgspec import Struct

from workyard.model.offer import Offer
from workyard.model.resources import (
    Allocation,
    Amount,
    Request,
    Resources,
    larger,
    show_amount,
    show_number,
)
from workyard.model.survey import Survey
from workyard.model.units import show_duration, some_of

UNSTATED = Request()
_SHARED = ("cores", "memory", "disk")
"""What Work Queue gives a task its share of, whether or not it asks."""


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
    pin: bool = False
    pooled: Resources | None = None
    """What it needs of the run's own resources. `request` has the rest."""
    nodes: int = 1
    depth: int = 0
    grace_s: float = 0.0
    checkpoint: bool = False
    """It can be done in parts, so the time that the whole takes keeps it off no worker."""

    @property
    def kind(self) -> Kind:
        return self.request, self.features, self.python

    def covers(self, other: "Stated") -> bool:
        """Whether a worker that fits this one fits the other too."""
        own, theirs = larger(self.request, self.floor), larger(other.request, other.floor)
        return theirs.fits(own) and set(self.features) >= set(other.features)


class Requirement(Struct, frozen=True, gc=False, kw_only=True):
    """`Stated`, completed by what the category has learned. Equal requirements fit the same workers."""

    request: Request
    guess: Request
    """Fills the gaps in `request`. It is cut down to fit, so it never rules out a worker. It may be `ALL`."""
    least: Resources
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
    checkpoint: bool = False
    avoid: frozenset[str]
    near: str
    pin: bool
    nodes: int
    pooled: Resources | None
    depth: int
    has_children: bool
    """Tasks of its category and depth have been seen to submit some."""
    category: str | None
    """Set if some worker is barred from the category, so that it cannot share a shape with others."""


def needed(requirement: Requirement) -> Resources:
    """What a worker must have, guesses apart."""
    return larger(requirement.request, requirement.least)


def least_allocation(requirement: Requirement) -> Resources:
    """No worker would allocate less."""
    request = requirement.request
    may_lack_cores = request.cores is not None or (requirement.whole_worker and request.gpus)
    return larger(request, requirement.least, Resources(cores=0 if may_lack_cores else 1))


def allocate(requirement: Requirement, offer: Offer) -> Allocation | None:
    """None if the worker could not take such a task even when idle."""
    if _other_lack(requirement, offer):
        return None
    return _allocate(requirement, offer.largest or offer.resources, offer.sizes, offer.indivisible)


@lru_cache(maxsize=4096)
def _allocate(
    requirement: Requirement, total: Resources, sizes: tuple[Resources, ...], indivisible: tuple[str, ...]
) -> Allocation | None:
    """Workers of one size share the answer."""
    fitting, limits = next(filter(needed(requirement).fits, sizes or (total,)), None), requirement.limits
    if fitting is None:
        return None
    if not requirement.whole_worker:
        total = fitting
    wanted = {name: min(guess, total.get(name)) for name, guess in requirement.guess.amounts.items()}
    wanted.update(requirement.request.amounts)
    if requirement.nodes > 1:
        wanted = dict(total.amounts)
    elif requirement.whole_worker:
        wanted = _work_queue_share(requirement, Resources.of(wanted), total)
    elif "cores" not in wanted or not any(wanted.values()):
        wanted["cores"] = 1
    whole = indivisible + ("cores",) * requirement.pin
    for name, amount in requirement.least.amounts.items():
        wanted[name] = max(amount, wanted.get(name, 0))
    for name in wanted.keys() & whole:
        wanted[name] = math.ceil(wanted[name])
    size = Allocation.of(wanted, memory_limit_mb=limits.get("memory"), disk_limit_mb=limits.get("disk"))
    return _canonical(size) if size.amounts and size.fits(total) else None


@lru_cache(maxsize=4096)
def _canonical(size: Allocation) -> Allocation:
    """One object for equal sizes, so that finding their `units` needs no comparison of fields."""
    return size


def _work_queue_share(requirement: Requirement, own: Resources, total: Resources) -> dict[str, Amount]:
    if not own.amounts:
        return {name: total.get(name) for name in _SHARED}
    if requirement.proportional:
        shares = [(amount, total.get(name)) for name, amount in own.amounts.items()]
        part, whole = max(shares, key=lambda share: share[0] / share[1])
        if requirement.whole_shares:
            part, whole = 1, whole // part
        amounts = {
            name: max(own.get(name), int(total.get(name) * part // whole), min(1, total.get(name)))
            for name in _SHARED
        }
    else:
        amounts = {name: own.get(name) or total.get(name) for name in _SHARED}
    if own.gpus and not own.cores:
        amounts["cores"] = 0
    return {**own.amounts, **amounts}


def mismatch(requirement: Requirement, offer: Offer) -> bool:
    return bool(_other_lack(requirement, offer)) or not any(map(needed(requirement).fits, _sizes(offer)))


def _sizes(offer: Offer) -> tuple[Resources, ...]:
    return offer.sizes or (offer.largest or offer.resources,)


def _other_lack(requirement: Requirement, offer: Offer) -> str:
    """The first thing that the worker lacks, amounts apart, in words that follow "it needs"."""
    if requirement.python and requirement.python != offer.python:
        return f"{requirement.python}, and {offer.host} has {offer.python or 'no Python for functions'}"
    if missing := [name for name in requirement.features if name not in offer.features]:
        return f"the feature {missing[0]}"
    if offer.exclusive and not requirement.features:
        return "a worker that is not kept for a feature"
    if (
        offer.worker in requirement.avoid
        or offer.host in requirement.avoid
        or requirement.near not in ("", offer.worker)
    ):
        return "another worker"
    if requirement.checkpoint and not offer.python:
        return f"a worker that can keep checkpoints, and the one on {offer.host} is a stock worker"
    if requirement.pin and not offer.pins:
        why = "it has fewer CPUs, or is a stock worker"
        return f"CPUs of its own, and the worker on {offer.host} cannot pin each core that it offers ({why})"
    if offer.time_left_s is not None and requirement.least_s > offer.time_left_s:
        best = show_duration(offer.time_left_s)
        return f"{show_duration(requirement.least_s)} of wall time, and the best offer is {best}"
    return ""


def why_unfit(requirement: Requirement, offers: list[Offer]) -> str:
    """The request and the nearest offer. All that it says of the offer is true of one worker."""
    wanted, features = needed(requirement), set(requirement.features)
    if lacking := features.difference(*(offer.features for offer in offers)):
        return f"it needs the feature {min(lacking)}, which no worker offers"
    suitable = [offer for offer in offers if not _other_lack(requirement, offer)]
    if not suitable:
        nearest = max(offers, key=lambda offer: (len(features & set(offer.features)), offer.time_left_s or 0))
        if missing := features.difference(nearest.features):
            listed = " and ".join(sorted(features))
            return f"it needs the features {listed}, and the nearest offer lacks {min(missing)}"
        return f"it needs {_other_lack(requirement, nearest)}"
    asked = wanted.amounts or {"cores": 1}
    size, host = max(
        ((size, offer.host) for offer in suitable for size in _sizes(offer)),
        key=lambda pair: sum(min(1, pair[0].get(name) / amount) for name, amount in asked.items()),
    )
    request = " and ".join(show_amount(name, amount) for name, amount in asked.items())
    if len(asked) > 1:
        offered = " and ".join(show_amount(name, size.get(name)) for name in asked)
        why = f"it needs {request}, and the nearest offer is {offered}, on {host}"
    else:
        [name] = asked
        why = f"it needs {request}, and the best offer is {show_number(name, size.get(name))}"
    if any(wanted.fits(size) for offer in offers for size in _sizes(offer)) and len(suitable) < len(offers):
        why += ", among the workers that could otherwise take it"
    known = sorted({name for offer in offers for name, _ in offer.resources.named})
    if unknown := [name for name, _ in wanted.named if name not in known]:
        why += f". No worker offers {unknown[0]}" + (f", only {some_of(known)}" if known else "")
    return why


def why_no_group(requirement: Requirement, offers: list[Offer]) -> str:
    """`offers` are those of the largest group's workers that could each be one of the nodes."""
    each = f" with {size} each" if (size := needed(requirement)).amounts else ""
    if not offers:
        best = "no worker that fits is in a batch job or was started with --group"
    else:
        best = f"the best offer is {len(offers):,}, in the group {offers[0].group}"
    return f"it needs {requirement.nodes:,} nodes of one group{each}, and {best}"


def coarse_s(seconds: float) -> float:
    """Rounded down by at most a tenth; zero if under a second."""
    return float(1.1 ** math.floor(math.log(seconds, 1.1))) if seconds >= 1 else 0.0
