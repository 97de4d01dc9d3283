"""Answer a manager's surveys, and tell it which programs this worker's PATH leads commands to."""

import asyncio
import os
import shutil
import socket
import sys
from collections import Counter
from collections.abc import Callable, Iterable

from workyard.model.survey import Finding, Survey
from workyard.model.task import Spec, Task
from workyard.system import environment, shared_directory, threads
from workyard.system.libraries import versions_of
from workyard.wire.messages import Resolved
from workyard.worker import background

_LOOK_AGAIN_S = (1, 2, 4, 8, 16, 32)
"""NFS may remember for a minute that a name was not there, and an automounter may fail at first."""
_NAMES_KEPT = 10_000
_LINES_OF_A_KIND = 100
"""How many commands with the same first word are read. Reading them all would slow short ones down."""
_START_BYTES, _LONGEST_LINE = 64, 1 << 16


async def answer(survey: Survey, tell: Callable[[Finding], None]) -> None:
    tell(finding := await threads.shared.run(_find, survey))
    for pause_s in _LOOK_AGAIN_S if survey.origin and not finding.sees_origin else ():
        await asyncio.sleep(pause_s)
        if (finding := await threads.shared.run(_find, survey)).sees_origin:
            tell(finding)
            return


def _find(survey: Survey) -> Finding:
    versions = {}
    if survey.versions:
        path = [*os.fsdecode(survey.python_path).split(":"), *sys.path]
        versions = versions_of(dict(survey.versions), list(filter(os.path.isabs, path)))
    if not (survey.origin and shared_directory.sees(survey.origin)):
        return Finding(versions=versions)
    proof = shared_directory.read_proof(survey.origin)
    return Finding(True, bool(proof) or survey.origin.uid == os.geteuid(), proof, versions)


def home_search_path(spec: Spec) -> bytes:
    """The program's PATH, if its commands get another here. Else empty."""
    if spec.function or b"PATH" in spec.env or b"PATH" in spec.inherited_env:
        return b""
    theirs = environment.unpack(spec.program_env).get(b"PATH", b"")
    return b"" if theirs == os.environb.get(b"PATH") else theirs


class Programs:
    """Reports each program once, for the manager to compare with the one at home."""

    def __init__(self, tell: Callable[[Resolved], None]) -> None:
        self._tell = tell
        self._seen: set[tuple[str, bytes]] = set()
        self._lines_read = Counter[tuple[bytes, bytes]]()

    def see(self, search_path: bytes, tasks: Iterable[Task]) -> None:
        names = set()
        for task in tasks:
            kind = task.body[:_START_BYTES].partition(b" ")[0], search_path
            if self._lines_read[kind] < _LINES_OF_A_KIND and len(self._lines_read) < _NAMES_KEPT:
                self._lines_read[kind] += 1
                names |= {(name, search_path) for name in _possible_programs(task.body)}
        if (new := names - self._seen) and len(self._seen) < _NAMES_KEPT:
            self._seen |= new
            background.start(self._report(new))

    def forget(self) -> None:
        self._seen.clear()
        self._lines_read.clear()

    async def _report(self, names: Iterable[tuple[str, bytes]]) -> None:
        for name, search_path in names:
            if path := await threads.shared.run(shutil.which, name):
                self._tell(Resolved(socket.gethostname(), name, os.fsencode(path), search_path))


def _possible_programs(line: bytes) -> list[str]:
    """Any bare word may be one, as after `timeout 5` or `xargs`."""
    # These take 13 ms to import, and few workers need them.
    from workyard.shell.grammar import read
    from workyard.shell.mentions import Mentions
    from workyard.shell.scanner import Unreadable

    try:
        mentions = Mentions(read(os.fsdecode(line[:_LONGEST_LINE])), lambda name: None).paths
    except Unreadable:
        return []
    return [one.text for one in mentions if one.search is not None and one.text.isprintable()]
