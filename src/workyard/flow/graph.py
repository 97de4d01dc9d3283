"""Which rules wait for which. Nothing here recurses, so a chain may be as long as the workflow."""

import functools
import os
from collections.abc import Collection, Iterator, Sequence

from workyard.flow.rules import Workflow, file_name
from workyard.model.errors import BadInput
from workyard.model.units import count

_SHOWN = 8
_MOST_COMPARED = 20_000


class Graph:
    """Rules are known by their numbers. Refuses a file with two makers, and a cycle."""

    def __init__(self, workflow: Workflow, targets: Collection[str] = ()) -> None:
        self.workflow = workflow
        self.rules = workflow.rules
        self.maker: dict[str, int] = {}
        # Files that no rule makes, each with the first rule that reads it.
        self.sources: dict[str, int] = {}
        self.parents: list[tuple[int, ...]] = []
        self._here = os.path.join(os.getcwd(), "")
        self._find_makers()
        self._link()
        # Parents before their children, and otherwise as written.
        self.order = self._sort(range(len(self.rules)))
        self.targets = {name for typed in targets for name in self._outputs_meant_by(typed)}
        # The rules that the targets need, as written. With no targets, all.
        self.needed: Sequence[int] = (
            sorted(self._sort([self.maker[name] for name in self.targets]))
            if targets
            else range(len(self.rules))
        )

    def key(self, name: str) -> str:
        """A file in this directory is one file, whether it is named absolutely or not."""
        return name.removeprefix(self._here)

    def _outputs_meant_by(self, target: str) -> list[str]:
        """A target may spell its path in any way, and a directory stands for the outputs in it."""
        if target and (name := self.key(file_name(target))) in self.maker:
            return [name]
        prefix = os.path.join(os.path.abspath(target), "")
        if target and (found := [name for name, path in self._output_paths if path.startswith(prefix)]):
            return found
        import difflib

        close = difflib.get_close_matches(target, list(self.maker)[:_MOST_COMPARED], 1)
        hint = f"did you mean {close[0]}?" if close else "a target is one of a rule's outputs"
        raise BadInput(f"no rule of {self.workflow.path} makes {target!r}", hint)

    @functools.cached_property
    def _output_paths(self) -> list[tuple[str, str]]:
        return [(name, os.path.normpath(os.path.join(self._here, name)) + "/") for name in self.maker]

    def _find_makers(self) -> None:
        maker, here = self.maker, self._here
        for number, rule in enumerate(self.rules):
            for name in rule.outputs:
                if (other := maker.setdefault(name.removeprefix(here), number)) != number:
                    also = f"rule {other} ({self.workflow.place(other)})"
                    raise self.workflow.error(number, f"{name} is made by rule {number} and also by {also}")

    def _link(self) -> None:
        maker_of, here = self.maker.get, self._here
        for number, rule in enumerate(self.rules):
            parents = []
            for name in rule.inputs:
                if (parent := maker_of(name.removeprefix(here))) is None:
                    self.sources.setdefault(name, number)
                else:
                    parents.append(parent)
            self.parents.append(tuple(dict.fromkeys(parents) if len(parents) > 1 else parents))

    def _sort(self, last: Sequence[int]) -> list[int]:
        """These rules and all that they wait for."""
        order: list[int] = []
        new, open_, placed = 0, 1, 2
        state = bytearray(len(self.rules))
        for first in last:
            if state[first]:
                continue
            state[first] = open_
            path: list[tuple[int, Iterator[int]]] = [(first, iter(self.parents[first]))]
            while path:
                for parent in path[-1][1]:
                    if state[parent] == new:
                        state[parent] = open_
                        path.append((parent, iter(self.parents[parent])))
                        break
                    if state[parent] == open_:
                        numbers = [number for number, _ in path]
                        raise self._cycle(numbers[numbers.index(parent) :])
                else:
                    order.append(path.pop()[0])
                    state[order[-1]] = placed
        return order

    def _cycle(self, numbers: list[int]) -> BadInput:
        lines = [f"a cycle of {count(len(numbers), 'rule')} can never start"]
        for number, parent in zip(numbers[:_SHOWN], [*numbers[1:], numbers[0]], strict=False):
            rule = self.rules[number]
            name = next(name for name in rule.inputs if self.maker.get(self.key(name)) == parent)
            lines.append(f"rule {number} ({rule.title()}) needs {name}, from rule {parent}")
        lines += ["..."] * (len(numbers) > _SHOWN)
        return self.workflow.error(numbers[0], "\n  ".join(lines))

    def missing_sources(self, *, allowed: bool) -> set[str]:
        missing = [name for name in self.sources if not os.path.exists(name)]
        if missing and self.targets:
            read = {name for number in self.needed for name in self.rules[number].inputs}
            missing = [name for name in missing if name in read]
        if missing and not allowed:
            shown = ", ".join(missing[:_SHOWN]) + ", ..." * (len(missing) > _SHOWN)
            message = f"{count(len(missing), 'source file')} missing, and made by no rule: {shown}"
            raise self.workflow.error(self.sources[missing[0]], message)
        return set(missing)

    def heights(self) -> list[int]:
        """For each rule, the length of the longest chain of rules that waits for it."""
        heights = [0] * len(self.rules)
        for number in reversed(self.order):
            above = heights[number] + 1
            for parent in self.parents[number]:
                if heights[parent] < above:
                    heights[parent] = above
        return heights
