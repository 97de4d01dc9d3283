"""Amounts of resources by name, and the sums that everyone does with them.

    node = Resources.of({"cores": 8, "gpus": 2, "fpga": 4})
    task = Resources.of({"cores": 0.5, "gpus": 0.25, "fpga": 1})
    task.count_in(node)       # 4, for want of FPGAs
    str(node.minus(task, 4))  # "6 cores, 1 GPU"

Sums are in whole ten-thousandths, so ten tenths make exactly one. A `Request` is what was stated, and may
leave amounts open. An `Allocation` is what one attempt holds. `FreeResources` is what a worker has left.

Any name will do. Those in `KINDS` also have an option, a flag and a variable of their own. The first four of
them have fields too, because journals store them by position.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import astuple, replace

from workyard.model.units import count, show_size


class ResourceKind(NamedTuple):
    noun: str
    default: str = "none"
    """What a task gets if it does not say, in words."""
    is_size: bool = False
    """It is counted in whole MB."""

    @property
    def plural(self) -> str:
        return self.noun if self.is_size else f"{self.noun}s"

    @property
    def metavar(self) -> str:
        return "SIZE" if self.is_size else "N"


KINDS = {
    "cores": ResourceKind("core", "1"),
    "memory": ResourceKind("memory", "learned", is_size=True),
    "disk": ResourceKind("disk", "learned", is_size=True),
    "gpus": ResourceKind("GPU"),
}
POSITIONAL = ("cores", "memory", "disk", "gpus")
"""The kinds that have fields, in order. They are also all that Work Queue knows."""

ONE = 10_000
"""The units in one core, MB or anything else."""
ALL = 1 << 60
"""More than there is of anything."""

Amount = int | Annotated[float, Meta(ge=0, le=float(ALL))]
_A = TypeVar("_A", bound="_Amounts")


def from_units(units: int) -> Amount:
    return units / ONE if units % ONE else units // ONE


class _Amounts(Struct, array_like=True, frozen=True, gc=False, kw_only=True, cache_hash=True):
    named: tuple[tuple[str, Amount], ...] = ()
    """All but the positional kinds, sorted. It is stored after every field of a subclass."""

    @classmethod
    def of(cls: type[_A], amounts: Mapping[str, Amount | None], **fields: Any) -> _A:
        named = tuple(sorted((name, n) for name, n in amounts.items() if n and name not in POSITIONAL))
        absent = None if cls is Request else 0
        return cls(*(amounts.get(name, absent) for name in POSITIONAL), named=named, **fields)

    @property
    @lru_cache(maxsize=4096)  # noqa: B019
    def amounts(self) -> Mapping[str, Amount]:
        """Only a request lists an amount of zero."""
        absent = None if isinstance(self, Request) else 0
        pairs = (*zip(POSITIONAL, astuple(self), strict=False), *self.named)
        return {name: amount for name, amount in pairs if amount != absent}

    @property
    @lru_cache(maxsize=4096)  # noqa: B019
    def units(self) -> tuple[tuple[str, int], ...]:
        return tuple((name, units) for name, n in self.amounts.items() if (units := round(n * ONE)))

    def get(self, name: str) -> Amount:
        return self.amounts.get(name, 0)

    def shortfall(self, total: "Resources") -> str | None:
        """The first name of which `total` has too little."""
        return next((name for name, amount in self.amounts.items() if amount > total.get(name)), None)

    def fits(self, total: "Resources") -> bool:
        return self.shortfall(total) is None

    def rounded_up(self, names: Collection[str]) -> dict[str, Amount]:
        return {name: math.ceil(amount) if name in names else amount for name, amount in self.amounts.items()}

    def __str__(self) -> str:
        return ", ".join(show_amount(name, amount) for name, amount in self.amounts.items() if amount)


class Resources(_Amounts, frozen=True, order=True):
    cores: Amount = 0
    memory_mb: int = 0
    disk_mb: int = 0
    gpus: Amount = 0

    def count_in(self, total: "Resources") -> int:
        """How many of these fit at once."""
        return FreeResources(total).count(self)

    def minus(self, other: _Amounts, times: int = 1) -> "Resources":
        free = FreeResources(self)
        free.take(other, times)
        return free.left()

    def scaled(self, times: int) -> "Resources":
        return Resources().minus(self, -times)


class Allocation(Resources, frozen=True):
    """What one attempt holds on its worker. Zero memory or disk reserves none."""

    cores: Amount = 1
    memory_limit_mb: int = 0
    disk_limit_mb: int = 0
    """The worker kills an attempt that passes either limit. Zero means none."""
    shared_gpu: int = 0
    """With a fraction of a GPU: a worker's attempts that have the same number here are on one device."""


class Request(_Amounts, frozen=True):
    """What the user stated. None leaves the choice to Workyard."""

    cores: Amount | None = None
    memory_mb: int | None = None
    disk_mb: int | None = None
    gpus: Amount | None = None

    def filled(self, gaps: "Request") -> "Request":
        """With what this leaves open taken from `gaps`."""
        return Request.of({**gaps.amounts, **self.amounts})


def combine(how: Callable[[Iterable[int]], int], sizes: Iterable[_Amounts]) -> Resources:
    """The `sum`, `min` or `max` of each amount."""
    rows = [dict(size.units) for size in sizes]
    names = {name for row in rows for name in row}
    return Resources.of({name: from_units(how(row.get(name, 0) for row in rows)) for name in names})


@lru_cache(maxsize=4096)
def larger(*sizes: _Amounts) -> Resources:
    most: dict[str, Amount] = {}
    for size in sizes:
        most.update({name: amount for name, amount in size.amounts.items() if amount > most.get(name, 0)})
    return Resources.of(most)


class FreeResources:
    """What is free on one worker. It goes below zero if more is taken than fits.

    A fraction of a GPU lies on one device. Two devices with 0.4 free on each have no room for 0.5.
    """

    __slots__ = ("shared_gpus", "units")

    def __init__(self, total: Resources) -> None:
        self.units = defaultdict(int, total.units)
        self.shared_gpus: dict[int, int] = {}
        """What is free on each device that holds fractions, by `Allocation.shared_gpu`."""

    def count(self, need: _Amounts) -> int:
        """How many more such tasks fit."""
        number, free = ALL, self.units
        for name, each in need.units:
            if (fitting := free[name] // each if name != "gpus" else self._count_gpus(each)) < number:
                if fitting <= 0:
                    return 0
                number = fitting
        return number

    def _count_gpus(self, each: int) -> int:
        parts = self.shared_gpus.values()
        whole, rest = divmod(max(0, self.units["gpus"] - sum(parts)), ONE)
        if each >= ONE:
            return whole * ONE // each
        number = whole * (ONE // each) + rest // each
        for part in parts:
            if part >= each:
                number += part // each
        return number

    def on_one_gpu(self, need: Allocation) -> tuple[Allocation, int]:
        """A fraction with its device, and how many such that device has room for.

        It keeps the device that it has if it can. Otherwise it gets the fullest that has room, so that whole
        devices stay free.
        """
        each, shared, label = round(need.gpus * ONE), self.shared_gpus, need.shared_gpu
        if not label or shared.get(label, ONE * self._count_gpus(ONE)) < each:
            roomy = [(part, label) for label, part in shared.items() if part >= each]
            label = min(roomy)[1] if roomy else next(n for n in itertools.count(1) if n not in shared)
        return _on_gpu(need, label), shared.get(label, ONE) // each

    def take(self, need: _Amounts, number: int) -> None:
        """A negative number gives room back."""
        free = self.units
        for name, each in need.units:
            free[name] -= each * number
            if name == "gpus" and isinstance(need, Allocation) and (label := need.shared_gpu):
                part = self.shared_gpus.pop(label, ONE) - each * number
                if part != ONE:
                    self.shared_gpus[label] = part

    def left(self) -> Resources:
        return Resources.of({name: from_units(units) for name, units in self.units.items()})


@lru_cache(maxsize=4096)
def _on_gpu(need: Allocation, label: int) -> Allocation:
    return replace(need, shared_gpu=label)


def is_size(name: str) -> bool:
    return name in KINDS and KINDS[name].is_size


def show_amount(name: str, amount: Amount) -> str:
    """ "2 cores", "8 GB of memory", "1 fpga"."""
    if name not in KINDS:
        return f"{amount:,} {name}"
    noun = KINDS[name].noun
    return f"{show_size(amount)} of {noun}" if is_size(name) else count(amount, noun)


def show_number(name: str, amount: Amount) -> str:
    """The same without the noun: "2", "8 GB"."""
    return show_size(amount) if is_size(name) else f"{amount:,}"


def variable_for(name: str) -> str:
    """Where a task finds its items of a named resource."""
    return f"WORKYARD_RESOURCE_{name.upper()}"
