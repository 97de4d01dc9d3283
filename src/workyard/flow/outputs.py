"""Which outputs may be deleted. A source file never is, under any of its names."""

import functools
import os
from collections.abc import Iterable, Iterator

from workyard.flow.graph import Graph
from workyard.journal.output_owners import HELD_PREFIX
from workyard.model.settings import RUNS


def _ancestors(directories: Iterable[str]) -> set[str]:
    """Each ends with a slash, and counts as its own ancestor."""
    found = {"/"}
    for directory in directories:
        while directory not in found:
            found.add(directory)
            directory = directory[: directory.rindex("/", 0, -1) + 1]
    return found


class Outputs:
    """Refuses a workflow in which an output is a source under another name."""

    def __init__(self, graph: Graph, more_sources: Iterable[str] = ()) -> None:
        self._real_directory = functools.cache(lambda path: os.path.join(os.path.realpath(path), ""))
        sources = {}
        for name in (*graph.sources, *more_sources, graph.workflow.path, f"{RUNS}/any"):
            sources[self._real(name)] = name
            if os.path.islink(name):
                sources[os.path.realpath(name)] = name
        # The way to a source counts too, since it may lead through a link.
        ways = {os.path.dirname(name) for name in sources.values()}
        above_sources = _ancestors(
            {path[: path.rindex("/") + 1] for path in sources}
            | {os.path.join(os.path.abspath(way), "") for way in ways}
        )
        real = {name: self._real(name) for rule in graph.rules for name in rule.outputs}
        above_outputs = _ancestors({path[: path.rindex("/") + 1] for path in real.values()})

        # Directories that hold a source. They are never deleted, moved or replaced.
        self.kept: set[str] = set()
        # Directories that other files of the workflow live in, so that their content says nothing.
        self.containers: set[str] = set()
        for name, path in real.items():
            if path in sources:
                message = f"the output {name} would overwrite the source file {sources[path]}"
                raise graph.workflow.error(graph.maker[graph.key(name)], message)
            path = path.rstrip("/") + "/"
            if path in above_sources:
                self.kept.add(name)
            if path in above_sources or path in above_outputs:
                self.containers.add(name)
        # Source directories that outputs are written into.
        self.written_sources = {name for name in graph.sources if f"{self._real(name)}/" in above_outputs}
        self._made = {*real.values(), self._real(RUNS)} if self.written_sources else set()
        self._above_outputs = above_outputs
        self._sources_in: dict[str, list[str]] = {}

    def _real(self, name: str) -> str:
        directory, slash, base = name.rpartition("/")
        if base in (".", ".."):
            return os.path.realpath(name)
        return self._real_directory(directory + slash) + base

    def sources_in(self, directory: str) -> list[str]:
        """What is in one of `written_sources`, less the outputs, which would have it change on every run."""
        if directory not in self._sources_in:
            self._sources_in[directory] = list(self._list_sources(directory))
        return self._sources_in[directory]

    def _list_sources(self, directory: str) -> Iterator[str]:
        for name in sorted(os.path.join(directory, name) for name in os.listdir(directory)):
            is_held = os.fsencode(os.path.basename(name)).startswith(HELD_PREFIX)
            if is_held or (path := self._real(name)) in self._made or not os.path.exists(name):
                continue
            yield from self._list_sources(name) if f"{path}/" in self._above_outputs else [name]
