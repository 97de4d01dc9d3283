"""Find the files and directories among a call's strings, so that a resume notices a change to one."""

import os
import re
import stat
from collections.abc import Sequence

from workyard.model.data import Named, Use
from workyard.model.task import Spec
from workyard.pickling.packed_text import PATH_LIMIT
from workyard.system import marks
from workyard.system.trees import likely_paths

_FEW = 32
_MOST_REPEATED = 8
_PROGRAM = re.compile(rb"[\s({]*(?:\w+=\S*\s+)*['\"]?([^\s;|&<>()'\"]*)")


def program_of(line: bytes) -> str:
    found = _PROGRAM.match(line)
    return os.path.basename(found[1] if found else b"").decode(errors="replace") or "command"


def named_files(strings: list[str]) -> list[bytes]:
    """The files and directories that they name, as whole paths."""
    if len(strings) > _FEW:
        strings = likely_paths(".", strings)
    return sorted(set(filter(None, map(_path_in, strings)))) if strings else []


def is_group(paths: Sequence[bytes]) -> bool:
    """Whether the paths that a function can see are too many to repeat for each call, and go in its spec."""
    return len(paths) > _MOST_REPEATED


def as_watched(spec: Spec, paths: Sequence[bytes]) -> list[Named]:
    """Not as bare paths, which a worker would take for the call's own arguments."""
    return [Named(b"", Use.GROUP)] if spec.watched else list(map(Named, paths))


def _path_in(path: str) -> bytes:
    try:
        if path[:2] == "~/":
            path = os.path.expanduser(path)
        # `access` first, since most text names nothing and it raises nothing.
        if len(path) < PATH_LIMIT and os.access(path, os.F_OK):
            whole = os.fsencode(os.path.abspath(path))
            return whole if counts(whole, os.getcwdb()) else b""
    except (OSError, ValueError):
        pass
    return b""


def counts(path: bytes, here: bytes) -> bool:
    """Whether a path that exists holds a task's data. `here` is the program's directory.

    That directory, the home directory, those above them and those open to all, such as /tmp, change for
    reasons of their own.
    """
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    if stat.S_ISDIR(mode):
        real, home = os.path.join(os.path.realpath(path), b""), os.path.realpath(os.path.expanduser(b"~"))
        is_above = any(os.path.join(own, b"").startswith(real) for own in (here, home))
        return not is_above and not mode & stat.S_ISVTX and marks.is_stored(path)
    return stat.S_ISREG(mode) and marks.is_stored(path)
