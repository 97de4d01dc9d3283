"""Attempts as the worker's main process holds them: in groups, so that it does little for each."""

import itertools
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass

from workyard.blobs.store import VisibleStore
from workyard.model.data import Blob, Data
from workyard.model.resources import Allocation
from workyard.model.task import Spec, Task
from workyard.worker.cache.cache import Hold

_serials = itertools.count()


def blobs_among(parts: Iterable[Data | None]) -> list[Blob]:
    return [part for part in parts if isinstance(part, Blob)]


class KnownSpec:
    """A spec, and what this worker has learned about it."""

    def __init__(self, spec: Spec, sees_origin: bool) -> None:
        self.spec = spec
        self.serial = next(_serials)
        """Unlike the spec's id, never reused by another run."""
        self.sees_origin = sees_origin
        self.blobs = blobs_among([*spec.function, spec.modules])
        self.mean_s: float | None = None
        self.process: Hashable = None
        """Functions can share a warm process if this is equal. None for commands."""
        if spec.function:
            modules, env = spec.modules and spec.modules.digest, frozenset(spec.env.items())
            options = spec.merge_stderr, spec.fresh_function, spec.stock_variables, spec.initializer
            self.process = (modules, spec.origin, spec.program_env, env, options, spec.checkpoint)


@dataclass(slots=True, eq=False)
class AttemptGroup:
    known_spec: KnownSpec
    allocation: Allocation
    tasks: list[Task]
    hold: Hold | None = None
    in_place: VisibleStore | None = None
    """The manager's store, if the tasks' arguments are to be read there instead of from the cache."""
    slot_index: int | None = None
    """See `Order.slot_index`."""

    def part(self, tasks: list[Task]) -> "AttemptGroup":
        return AttemptGroup(self.known_spec, self.allocation, tasks, self.hold, self.in_place)

    def remove(self, ids: Container[int]) -> list[Task]:
        removed = [task for task in self.tasks if task.id in ids]
        if removed:
            self.tasks = [task for task in self.tasks if task.id not in ids]
        return removed
