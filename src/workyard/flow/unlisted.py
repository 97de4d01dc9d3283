"""The scripts and other files that a rule's command names and the rule does not list."""

import os

from workyard.client.command_files import CommandFiles, leave_out_declared
from workyard.flow.graph import Graph
from workyard.flow.rules import Rule
from workyard.model.data import Named, Use
from workyard.model.task import Extra, Spec


class Unlisted:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._here = graph, os.getcwdb()
        self._env: dict[bytes, bytes | None] = {}
        self._files = CommandFiles(self._here, {}, once=True)

    def watch(self, rule: Rule, spec: Spec, extra: Extra) -> None:
        """Have the rule run again if one of them changes, or a variable that it names."""
        if rule.child:
            return
        if spec.env != self._env:
            self._env, self._files = spec.env, CommandFiles(self._here, spec.env, once=True)
        listed = {file.name for file in (*(extra.inputs or ()), *(extra.outputs or ()))}
        if named := self._files.named_in(os.fsencode(rule.command), listed):
            extra.watched = list(filter(self._is_source, named))
            leave_out_declared(extra)

    def _is_source(self, named: bytes | Named) -> bool:
        """What rules write is the workflow's to list, and so are directories, which they often share."""
        path, use = (named, Use.ARGUMENT) if isinstance(named, bytes) else (named.path, named.use)
        if use in (Use.ARGUMENT, Use.READ):
            return self._graph.key(os.fsdecode(path)) not in self._graph.maker and os.path.isfile(path)
        return use in (Use.PROGRAM, Use.VARIABLE)
