"""The least that a workflow can take: its programs, started in order, with no shell, sandbox or journal."""

import graphlib
import os
from collections import deque

_REDIRECTIONS = {"<": (0, os.O_RDONLY), ">": (1, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)}


def run(rules, cores):
    """Each rule is its output, its inputs and its command, which may have a spaced `|`, `<` or `>`."""
    commands = {made: command for made, _, command in rules}
    order = graphlib.TopologicalSorter({made: commands.keys() & read.split() for made, read, _ in rules})
    order.prepare()
    ready, running, environment = deque(), {}, dict(os.environb)
    while order.is_active():
        ready += order.get_ready()
        while ready and len(running) < cores:
            made = ready.popleft()
            running[_start(commands[made], environment)] = made
        if made := running.pop(os.wait()[0], None):
            order.done(made)


def _start(command, environment):
    """Returns the id of its last stage."""
    stages, source = command.split(" | "), None
    for place, stage in enumerate(stages, 1):
        reader, writer = os.pipe() if place < len(stages) else (None, None)
        ends = {to: end for to, end in enumerate((source, writer)) if end}
        actions, words = [(os.POSIX_SPAWN_DUP2, end, to) for to, end in ends.items()], stage.split()
        while len(words) > 2 and words[-2] in _REDIRECTIONS:
            *words, operator, path = words
            descriptor, flags = _REDIRECTIONS[operator]
            actions.append((os.POSIX_SPAWN_OPEN, descriptor, path, flags, 0o666))
        pid = os.posix_spawnp(words[0], words, environment, file_actions=actions)
        for end in ends.values():
            os.close(end)
        source = reader
    return pid
