"""What is free on this worker, and which of its GPUs, items and CPUs each running order has.

The manager counts amounts, and says which fractions should share a GPU. Only the worker knows the devices.
Workers of one run that share a host may offer the same items and GPUs, so each claims one before it uses it.
While its holder waits for children, a child on another worker may borrow it, or both would wait for ever.
"""

import hashlib
import itertools
import math
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from workyard.model.places import home
from workyard.model.resources import Allocation, FreeResources, variable_for
from workyard.worker.machine.detect import Capacity
from workyard.worker.machine.gpus import claim_scope
from workyard.worker.slots.claims import Claims
from workyard.worker.slots.pinning import Cpus


class Holding(NamedTuple):
    items: tuple[tuple[str, int], ...] = ()
    """Each resource's name, and the place of an item in its list. GPUs are among them."""
    cpus: tuple[int, ...] = ()


NOTHING = Holding()
_LENT = "-lent"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Devices:
    def __init__(self, capacity: Capacity, root: Path = Path("/")) -> None:
        self._free = FreeResources(capacity.resources)
        self._claims = Claims()
        self._claims_gpus, self._gpu_scope = bool(capacity.granted_gpus), claim_scope(os.environ)
        self._gpus = capacity.gpus._replace(ids=self._choose_gpus(capacity))
        self._items = {"gpus": self._gpus.ids, **capacity.items}
        self._free_items = {name: set(range(len(items))) for name, items in self._items.items()}
        self._shared: dict[int, int] = {}
        """The place of each GPU that fractions share, by `Allocation.shared_gpu`."""
        self._holders: Counter[tuple[str, int]] = Counter()
        self._lenders: Counter[tuple[str, int]] = Counter()
        self._cpus = Cpus(capacity.gpus.variable, root)
        self._claimed: dict[tuple[str, int], str] = {}
        """The name of each item's claim."""
        self._no_gpu = self._variables(NOTHING)

    def _choose_gpus(self, capacity: Capacity) -> tuple[str, ...]:
        """A worker that offers some of the devices prefers those that the user's other workers do not."""
        number, granted = len(capacity.gpus.ids), capacity.granted_gpus
        if number >= len(granted):
            return capacity.gpus.ids
        unoffered = (gpu for gpu in granted if self._claims.take(_digest(home(), self._gpu_scope, gpu)))
        chosen = list(itertools.islice(unoffered, number))
        return (*chosen, *(gpu for gpu in granted if gpu not in chosen))[:number]

    def fits(self, need: Allocation, pin: bool) -> bool:
        return self._free.count(need) > 0 and not (pin and need.cores > len(self._cpus.free))

    def lend(self, held: Allocation, holding: Holding, number: int) -> None:
        """Free its cores, and let children borrow its items; or with -1 take them back."""
        self._free.take(Allocation(held.cores), -number)
        for item in self._claimed.keys() & holding.items:
            self._lenders[item] += number
            (self._claims.take if self._lenders[item] else self._claims.release)(self._claimed[item] + _LENT)

    def claim(self, need: Allocation, run: str, pin: bool = False, *, borrows: bool = False) -> bool:
        """Whether other workers have left enough items. Those not then taken are kept until `drop_claims`."""
        self.drop_claims()
        for name, amount in (*need.named, *self._gpus_to_claim(need)):
            free = self._free_places(name, math.ceil(need.cores) if pin else 0)
            wanted = min(len(free), math.ceil(amount))
            claimed = (place for place in free if self._claim(name, place, run, borrows))
            if len(list(itertools.islice(claimed, wanted))) < wanted:
                self.drop_claims()
                return False
        return True

    def _gpus_to_claim(self, need: Allocation) -> list[tuple[str, float]]:
        """A fraction that joins others on their device needs no new claim."""
        joins = need.gpus % 1 and self._free.on_one_gpu(need)[0].shared_gpu in self._shared
        return [("gpus", need.gpus)] if need.gpus and self._claims_gpus and not joins else []

    def drop_claims(self) -> None:
        """On the items that no order has."""
        for name, place in list(self._claimed):
            if place in self._free_items[name]:
                self._claims.release(self._claimed.pop((name, place)))

    def take(self, need: Allocation, pin: bool) -> tuple[Allocation, Holding]:
        """Give both back together."""
        if not (need.gpus or need.named or pin):
            self._free.take(need, 1)
            return need, NOTHING
        if need.gpus % 1:
            need = self._free.on_one_gpu(need)[0]
        self._free.take(need, 1)
        cpus = math.ceil(need.cores) if pin else 0
        items = [(name, place) for name in self._items for place in self._take_items(name, need, cpus)]
        self._holders.update(items)
        gpus = [self._gpus.ids[place] for name, place in items if name == "gpus"]
        return need, Holding(tuple(items), self._cpus.take(cpus, gpus) if cpus else ())

    def give_back(self, need: Allocation, holding: Holding) -> None:
        self._free.take(need, -1)
        if holding is NOTHING:
            return
        self._cpus.give_back(holding.cpus)
        if need.shared_gpu not in self._free.shared_gpus:
            self._shared.pop(need.shared_gpu, None)
        self._holders.subtract(holding.items)
        for name, place in holding.items:
            if not self._holders[name, place]:
                self._free_items[name].add(place)
        self.drop_claims()

    def variables(self, holding: Holding) -> dict[bytes, bytes]:
        return self._no_gpu if holding is NOTHING else self._variables(holding)

    def _variables(self, holding: Holding) -> dict[bytes, bytes]:
        places: dict[str, list[int]] = {"gpus": []}
        for name, place in holding.items:
            places.setdefault(name, []).append(place)
        return self._gpus.selection(places.pop("gpus")) | {
            variable_for(name).encode(): ",".join(self._items[name][place] for place in held).encode()
            for name, held in places.items()
        }

    def _claim(self, name: str, place: int, run: str, borrows: bool) -> bool:
        items = self._items[name]
        # A worker that offers more GPUs than there are lists a device several times.
        which = (self._gpu_scope, items[:place].count(items[place])) if name == "gpus" else None
        claim = _digest(run, name, items[place], which)
        while not self._claims.take(claim):
            if not (borrows and self._claims.is_taken(claim + _LENT)):
                return False
            claim = _digest(claim)  # The borrower's own claim, which it may lend in turn.
        self._claimed[name, place] = claim
        return True

    def _free_places(self, name: str, cpus: int) -> list[int]:
        """Best first, for a task that is pinned to so many CPUs."""
        free = sorted(self._free_items.get(name, ()))
        if cpus and name == "gpus":
            free.sort(key=lambda place: self._cpus.free_near(self._gpus.ids[place]) < cpus)
        return free

    def _take_items(self, name: str, need: Allocation, cpus: int) -> list[int]:
        label = need.shared_gpu if name == "gpus" else 0
        if label in self._shared:
            return [self._shared[label]]
        free = self._free_places(name, cpus) if need.get(name) else []
        free.sort(key=lambda place: (name, place) not in self._claimed)
        if len(free) < need.get(name):
            # It is a child, and shares with tasks that wait for their children.
            held = set(range(len(self._items[name]))) - set(free)
            free += sorted(held, key=lambda place: self._holders[name, place])
        taken = free[: math.ceil(need.get(name))]
        self._free_items[name].difference_update(taken)
        if label and taken:
            self._shared[label] = taken[0]
        return taken
