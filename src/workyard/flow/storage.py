"""Delete intermediate files once every rule that reads them has succeeded, and stay within a limit.

Rules are given room for their outputs in one fixed order, which finishes a branch before it begins the next.
So if they would fit when run one at a time in that order, they never all wait for room. A rule is submitted
when it has room and its parents have ended, so that what those no longer need has gone before it starts.
"""

import os
import shutil
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import PurePath

from workyard.flow.graph import Graph
from workyard.flow.options import StorageOptions
from workyard.flow.outputs import Outputs
from workyard.journal.output_owners import OutputOwners, is_directory
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.units import count
from workyard.system.trees import remove

# Stock's assumption, for a file with no `.SIZE`.
_DEFAULT_BYTES = 1 << 30


class StoragePlan:
    """What the rules' files take, by their stated sizes. Sources do not count."""

    def __init__(self, graph: Graph, outputs: Outputs) -> None:
        self._sizes = {graph.key(name): size for name, size in graph.workflow.sizes.items()}
        wanted = set(map(graph.key, graph.workflow.wanted))
        directories = set(map(graph.key, outputs.containers | outputs.written_sources))
        deletable = {
            name
            for name in graph.maker.keys() - wanted - directories
            # A rule may read a file through the directory that holds it.
            if not directories or directories.isdisjoint(map(str, PurePath(name).parents))
        }
        self.reads = [sorted(deletable.intersection(map(graph.key, rule.inputs))) for rule in graph.rules]
        self.made_bytes = [sum(self.size(graph.key(name)) for name in rule.outputs) for rule in graph.rules]
        self.order = self._branch_by_branch(graph)

    def size(self, name: str) -> int:
        return self._sizes.get(name, _DEFAULT_BYTES)

    def readers(self) -> Counter[str]:
        return Counter(name for names in self.reads for name in names)

    def held_bytes(self) -> Iterator[tuple[int, int]]:
        """Each rule in order, with the bytes on disk as it ends if rules run one at a time."""
        readers, held = self.readers(), 0
        for number in self.order:
            held += self.made_bytes[number]
            yield number, held
            readers.subtract(self.reads[number])
            held -= sum(self.size(name) for name in self.reads[number] if not readers[name])

    def _branch_by_branch(self, graph: Graph) -> list[int]:
        """The branch that needs most room for what it leaves goes first. For a tree, that is least."""
        freed = [0] * len(graph.rules)
        for number in graph.order:
            held = peak = 0
            for parent in sorted(graph.parents[number], key=freed.__getitem__, reverse=True):
                held += self.made_bytes[parent]
                peak = max(peak, held + freed[parent])
            freed[number] = max(peak - self.made_bytes[number], held)
        sooner = lambda number: (freed[number], -number)  # noqa: E731
        last = set(graph.order).difference(*graph.parents)
        order, seen = [], set()
        stack = [(number, False) for number in sorted(last, key=sooner)]
        while stack:
            number, is_due = stack.pop()
            if is_due:
                order.append(number)
            elif number not in seen:
                seen.add(number)
                stack.append((number, True))
                stack += [(one, False) for one in sorted(graph.parents[number], key=sooner)]
        return order


class Storage:
    def __init__(self, graph: Graph, outputs: Outputs, options: StorageOptions, made: OutputOwners) -> None:
        self._plan = plan = StoragePlan(graph, outputs)
        self._options, self._made = options, made
        peak = max((held for _, held in plan.held_bytes()), default=0)
        if options.limit_bytes and peak > options.limit_bytes:
            raise BadInput(
                f"the rules' files need {peak:,} bytes at once, and the limit is {options.limit_bytes:,}",
                hint="raise --storage-limit, or state sizes as `.SIZE FILE 10M`; any other file counts as 1G",
            )
        self._readers = plan.readers()
        self._unneeded: list[str] = []
        self._without_room, self._held_bytes, self._out = deque(plan.order), 0, 0
        self._ready: deque[int] = deque()
        # A rule waits for each of its parents, and for room.
        self._awaited = [len(parents) + 1 for parents in graph.parents]
        self._children: list[list[int]] = [[] for _ in graph.rules]
        for number, parents in enumerate(graph.parents):
            for parent in parents:
                self._children[parent].append(number)

    def take_ready(self, most: int) -> list[int]:
        """The rules to submit now."""
        waiting, sizes, limit = self._without_room, self._plan.made_bytes, self._options.limit_bytes
        while waiting and (not limit or self._held_bytes + sizes[waiting[0]] <= limit):
            self._held_bytes += sizes[waiting[0]]
            self._advance(waiting.popleft())
        if waiting and not (self._ready or self._out):
            rules = count(len(waiting), "rule")
            raise WorkyardError(f"the inputs of failed rules are kept, which leaves no room for {rules}")
        taken = [self._ready.popleft() for _ in range(min(most, len(self._ready)))]
        self._out += len(taken)
        return taken

    def ended(self, number: int, *, succeeded: bool) -> None:
        self._out -= 1
        if succeeded:
            self._readers.subtract(names := self._plan.reads[number])
            self._unneeded += [name for name in names if not self._readers[name]]
        else:
            self._held_bytes -= self._plan.made_bytes[number]
        for child in self._children[number]:
            self._advance(child)

    def collect(self) -> Iterator[str]:
        """Delete the files that are due, and name each. Of a directory, only what its rule put there."""
        if self._unneeded and (self._options.limit_bytes or not self._options.on_demand or self._is_short()):
            while self._unneeded:
                path = os.fsencode(os.path.abspath(name := self._unneeded.pop()))
                self._held_bytes -= self._plan.size(name)
                was_there = os.path.lexists(path)
                if is_directory(path):
                    self._made.clear(path)
                else:
                    remove(path)
                if was_there and not os.path.lexists(path):
                    yield name

    def _advance(self, number: int) -> None:
        self._awaited[number] -= 1
        if not self._awaited[number]:
            self._ready.append(number)

    def _is_short(self) -> bool:
        most_files = self._options.most_files
        is_crowded = most_files is not None and len(os.listdir()) > most_files
        return is_crowded or shutil.disk_usage(".").free < self._options.least_free_bytes
