"""What is free on this worker, and which of its GPUs, items and CPUs each running order has.

The manager counts amounts, and says which fractions should share a GPU. Only the worker knows the devices.
Workers of one run that share a host may offer the same items, so each claims an item before it uses it.
"""

import hashlib
import itertools
import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from workyard.model.resources import Allocation, FreeResources, variable_for
from workyard.worker.machine.detect import Capacity
from workyard.worker.slots.claims import Claims
from workyard.worker.slots.pinning import Cpus


class Holding(NamedTuple):
    items: tuple[tuple[str, int], ...] = ()
    """Each resource's name, and the place of an item in its list. GPUs are among them."""
    cpus: tuple[int, ...] = ()


NOTHING = Holding()


class Devices:
    def __init__(self, capacity: Capacity, root: Path = Path("/")) -> None:
        self._free = FreeResources(capacity.resources)
        self._gpus = capacity.gpus
        self._items = {"gpus": capacity.gpus.ids, **capacity.items}
        self._free_items = {name: set(range(len(items))) for name, items in self._items.items()}
        self._shared: dict[int, int] = {}
        """The place of each GPU that fractions share, by `Allocation.shared_gpu`."""
        self._holders: Counter[tuple[str, int]] = Counter()
        self._cpus = Cpus(capacity.gpus.variable, root)
        self._claims = Claims()
        self._claimed: dict[tuple[str, int], str] = {}
        """The name of each item's claim."""
        self._no_gpu = self._variables(NOTHING)

    def fits(self, need: Allocation, pin: bool) -> bool:
        return self._free.count(need) > 0 and not (pin and need.cores > len(self._cpus.free))

    def lend(self, held: Allocation, number: int) -> None:
        """Free its cores alone, or with -1 take them back."""
        self._free.take(Allocation(held.cores), -number)

    def claim(self, need: Allocation, run: str) -> bool:
        """Whether other workers have left enough items. Those not then taken are kept until `drop_claims`."""
        self.drop_claims()
        for name, amount in need.named:
            free = sorted(self._free_items.get(name, ()))
            wanted = min(len(free), math.ceil(amount))
            claimed = (place for place in free if self._claim(name, place, run))
            if len(list(itertools.islice(claimed, wanted))) < wanted:
                self.drop_claims()
                return False
        return True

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

    def _claim(self, name: str, place: int, run: str) -> bool:
        claim = hashlib.sha256(repr((run, name, self._items[name][place])).encode()).hexdigest()
        if is_ours := self._claims.take(claim):
            self._claimed[name, place] = claim
        return is_ours

    def _take_items(self, name: str, need: Allocation, cpus: int) -> list[int]:
        label = need.shared_gpu if name == "gpus" else 0
        if label in self._shared:
            return [self._shared[label]]
        free = sorted(self._free_items[name]) if need.get(name) else []
        free.sort(key=lambda place: (name, place) not in self._claimed)
        if cpus and name == "gpus":
            free.sort(key=lambda place: self._cpus.free_near(self._gpus.ids[place]) < cpus)
        if len(free) < need.get(name):
            # It is a child, and shares with tasks that wait for their children.
            held = set(range(len(self._items[name]))) - set(free)
            free += sorted(held, key=lambda place: self._holders[name, place])
        taken = free[: math.ceil(need.get(name))]
        self._free_items[name].difference_update(taken)
        if label and taken:
            self._shared[label] = taken[0]
        return taken
