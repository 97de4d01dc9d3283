"""Amounts of resources by name, and the sums that everyone does with them.

    node = Resources.of({"cores": 8, "gpus": 2, "fpga": 4})
    task = Resources.of({"cores": 0.5, "gpus": 0.25, "fpga": 1})
    task.count_in(node)       # 4, for want of FPGAs
    str(node.minus(task, 4))  # "6 cores, 1 GPU"

Sums are in whole ten-thousandths, so ten tenths make exactly one. A `Request` is what was stated, and may
leave amounts open. An `Allocation` is what one attempt holds. A `Room` counts what is free on a worker.

Any name will do. Those in `KINDS` also have an option, a flag and a variable of their own. The first four of
them have fields too, because journals store them by position.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import astuple

from workyard.model.errors import BadInput
from workyard.model.units import count, parse_size_mb, show_size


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
_MOST = 1_000_000
_NUMBER = re.compile(r"[0-9]{1,9}\.?[0-9]*|\.[0-9]+")

Amount = int | Annotated[float, Meta(ge=0, le=float(ALL))]
_A = TypeVar("_A", bound="_Amounts")


def _amount(units: int) -> Amount:
    return units / ONE if units % ONE else units // ONE


class _Amounts(Struct, array_like=True, frozen=True, gc=False, kw_only=True):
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

    def __str__(self) -> str:
        return ", ".join(show_amount(name, amount) for name, amount in self.amounts.items() if amount)


class Resources(_Amounts, frozen=True, order=True):
    cores: Amount = 0
    memory_mb: int = 0
    disk_mb: int = 0
    gpus: Amount = 0

    def count_in(self, total: "Resources") -> int:
        """How many of these fit at once."""
        return Room(total).count(self)

    def minus(self, other: _Amounts, times: int = 1) -> "Resources":
        room = Room(self)
        room.take(other, times)
        return room.left()

    def scaled(self, times: int) -> "Resources":
        return Resources().minus(self, -times)


class Allocation(Resources, frozen=True):
    """What one attempt holds on its worker. Zero memory or disk reserves none."""

    cores: Amount = 1
    memory_limit_mb: int = 0
    disk_limit_mb: int = 0
    """The worker kills an attempt that passes either limit. Zero means none."""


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
    return Resources.of({name: _amount(how(row.get(name, 0) for row in rows)) for name in names})


def larger(*sizes: _Amounts) -> Resources:
    return combine(max, sizes)


class Room:
    """What is free on one worker. It goes below zero if more is taken than fits."""

    __slots__ = ("free",)

    def __init__(self, total: Resources) -> None:
        self.free = defaultdict(int, total.units)

    def count(self, need: _Amounts) -> int:
        """How many more such tasks fit."""
        number, free = ALL, self.free
        for name, each in need.units:
            if (fitting := free[name] // each) < number:
                number = fitting
        return number if number > 0 else 0

    def take(self, need: _Amounts, number: int) -> None:
        """A negative number gives room back."""
        free = self.free
        for name, each in need.units:
            free[name] -= each * number

    def left(self) -> Resources:
        return Resources.of({name: _amount(units) for name, units in self.free.items()})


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


def parse_amount(name: str, value: Any, what: str = "") -> Amount:
    """A whole amount of a resource, as a user typed or passed it. `what` is the user's word for it."""
    what, least = what or name, int(name == "cores")
    if is_size(name):
        return parse_size_mb(value, what)
    if not (_NUMBER.fullmatch(str(value).strip()) and least <= float(value) <= _MOST) or float(value) % 1:
        raise BadInput(f"{what} must be a whole number from {least} to {_MOST:,}, not {value!r}")
    return int(float(value))
