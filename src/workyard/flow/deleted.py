"""Which deleted outputs must be made again, and which can stay deleted.

    reads.fq -> [align] -> s.bam -> [call] -> s.vcf

With `s.bam` deleted, `align` runs only if `call` has to, or if `s.bam` is a target. The manager judges rules
parents first, so it could not know that in time. It is therefore asked beforehand which rules would run
if nothing had been deleted.
"""

import functools
import os
from collections.abc import Callable, Iterable, Mapping

from workyard.flow.graph import Graph

Preview = Callable[[set[str]], Mapping[int, list[int]]]
"""Given the deleted files: the rules that are otherwise up to date, each with its `Extra.remakes`."""


def absent_outputs(graph: Graph) -> set[str]:
    """Each directory is read once, which on a network filesystem is far cheaper than a look at each file."""

    @functools.cache
    def names_in(directory: str) -> set[str]:
        try:
            return set(os.listdir(directory or "."))
        except OSError:
            return set()

    def is_absent(name: str) -> bool:
        cut = name.rfind("/") + 1
        return name[cut:] not in names_in(name[:cut]) and not os.path.lexists(name)

    return set(filter(is_absent, graph.maker))


class DeletedFiles:
    """Of the `absent` outputs, those that need not be made."""

    def __init__(self, graph: Graph, absent: set[str], preview: Preview) -> None:
        self.unneeded: set[str] = set()
        self.remakes: dict[int, list[int]] = {}
        """By rule, for those that run only because a file was deleted."""
        self._graph, self._absent = graph, absent
        self._children: dict[int, list[int]] = {}
        self._to_run: set[int] = set()
        if not absent:
            return
        for number in graph.needed:
            for parent in graph.parents[number]:
                self._children.setdefault(parent, []).append(number)
        wanted = absent & graph.targets if graph.targets else absent - self._all_inputs()
        self._add_to_run(graph.maker[name] for name in wanted)
        if graph.targets or self._not_to_be_made():
            up_to_date = preview(absent)
            self._add_to_run(number for number in graph.needed if number not in up_to_date)
            self.unneeded = self._not_to_be_made()
            self.remakes = {number: up_to_date[number] for number in self._to_run & up_to_date.keys()}

    def _all_inputs(self) -> set[str]:
        return {self._graph.key(name) for rule in self._graph.rules for name in rule.inputs}

    def _not_to_be_made(self) -> set[str]:
        return {name for name in self._absent if self._graph.maker[name] not in self._to_run}

    def _add_to_run(self, numbers: Iterable[int]) -> None:
        """With them run their dependants, and the makers of the absent files that any of these read."""
        graph, pending = self._graph, list(numbers)
        while pending:
            if (number := pending.pop()) not in self._to_run:
                self._to_run.add(number)
                pending += self._children.get(number, ())
                inputs = map(graph.key, graph.rules[number].inputs)
                pending += [graph.maker[name] for name in inputs if name in self._absent]
