"""The scripts and other files that a rule's command names and the rule does not list."""

import os

from workyard.client.submission.command_files import CommandFiles, leave_out_declared
from workyard.flow.graph import Graph
from workyard.flow.rules import Rule
from workyard.model.data import Named, Use
from workyard.model.task import Extra, Spec
from workyard.shell.grammar import read
from workyard.shell.scanner import Unreadable
from workyard.system.trees import is_within


def redirected_into(rule: Rule, levels_above: int) -> list[bytes]:
    """The directories here that a sandbox needs for the like of `2> logs/a.log`."""
    # Most rules redirect only to listed files, and need not be read.
    tails = (tail.split(None, 1)[:1] for tail in rule.command.split(">")[1:])
    if "mkdir" in rule.command or all(
        "/" not in one or one in rule.outputs for tail in tails for one in tail
    ):
        return []
    try:
        commands = read(rule.command).commands
    except Unreadable:
        return []
    targets = (each.target for command in commands for each in command.redirections if ">" in each.operator)
    names = {os.fsencode(os.path.dirname(os.path.normpath(target.text))) for target in targets}
    own = tuple(os.fsencode(f"{name}/") for name in rule.outputs)
    return [
        name
        for name in sorted(names)
        if is_within(name, levels_above) and os.path.isdir(name) and not (name + b"/").startswith(own)
    ]


def _is_only_read(named: bytes | Named) -> bool:
    """An exported function is a variable too, and may stand in for any program."""
    if isinstance(named, bytes):
        return False
    return named.use in (Use.READ, Use.VARIABLE) and not named.path.startswith(b"BASH_FUNC_")


class Unlisted:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._here = graph, os.getcwdb()
        self._env: dict[bytes, bytes | None] = {}
        self._files = CommandFiles(self._here, {}, once=True)

    def watch(self, rule: Rule, spec: Spec, extra: Extra) -> bool:
        """Have the rule run again if one of them changes, or a variable that it names.

        Says whether the command leaves all but its listed files alone, as far as it shows.
        """
        if rule.child:
            return False
        if spec.env != self._env:
            self._env, self._files = spec.env, CommandFiles(self._here, spec.env, once=True)
        listed = {file.name for file in (*(extra.inputs or ()), *(extra.outputs or ()))}
        if not (named := self._files.named_in(os.fsencode(rule.command), listed)):
            return True
        extra.watched, extra.names_unlisted = named, True
        leave_out_declared(extra)
        named, extra.watched = extra.watched, list(filter(self._is_source, extra.watched))
        return all(map(_is_only_read, named))

    def _is_source(self, named: bytes | Named) -> bool:
        """What rules write is the workflow's to list, and so are directories, which they often share."""
        path, use = (named, Use.ARGUMENT) if isinstance(named, bytes) else (named.path, named.use)
        if use in (Use.ARGUMENT, Use.READ, Use.MENTION):
            return self._graph.key(os.fsdecode(path)) not in self._graph.maker and os.path.isfile(path)
        return use in (Use.PROGRAM, Use.VARIABLE)
