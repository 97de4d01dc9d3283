"""Answer a manager's surveys, and tell it which programs this worker's PATH leads commands to."""

import asyncio
import os
import re
import shutil
import socket
import sys
from collections.abc import Callable, Iterable

from workyard.model.survey import Finding, Survey
from workyard.model.task import Spec, Task
from workyard.protocol import environment, origin, threads
from workyard.protocol.libraries import versions_of
from workyard.protocol.messages import Resolved
from workyard.worker import chores

_LOOK_AGAIN_S = (1, 2, 4, 8, 16, 32)
"""NFS may remember for a minute that a name was not there, and an automounter may fail at first."""
_PROGRAMS_KEPT = 10_000
_PROGRAM = re.compile(rb"(?:^|[|;&(\n]|\b(?:do|then|else)\s)\s*(?:\w+=\S*\s+)*([\w.+-]+)(?![^\s|;&)<>])")
"""A word in the place of a program. A false match costs a look-up, and at worst a needless notice."""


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
    if not (survey.origin and origin.sees(survey.origin)):
        return Finding(versions=versions)
    proof = origin.read_proof(survey.origin)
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
        self._seen: set[tuple[bytes, bytes]] = set()

    def see(self, search_path: bytes, tasks: Iterable[Task]) -> None:
        names = {(name, search_path) for task in tasks for name in _PROGRAM.findall(task.body, 0, 4096)}
        if (new := names - self._seen) and len(self._seen) < _PROGRAMS_KEPT:
            self._seen |= new
            chores.start(self._report(new))

    def forget(self) -> None:
        self._seen.clear()

    async def _report(self, names: Iterable[tuple[bytes, bytes]]) -> None:
        for name, search_path in names:
            if path := await threads.shared.run(shutil.which, name.decode()):
                self._tell(Resolved(socket.gethostname(), name.decode(), os.fsencode(path), search_path))
