"""Find the files and directories among a call's strings, so that a resume notices a change to one."""

import functools
import itertools
import os
import re
import stat
import types
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from workyard.model.data import Named, Use
from workyard.model.task import Spec
from workyard.system import marks

_PLAIN = frozenset({int, float, bool, complex, bytes, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset)
_CODE = (types.FunctionType, types.ModuleType, type)
_ITEM_LIMIT = 10_000
_SAMPLE = 100
_MOST_REPEATED = 8
_PATH_LIMIT = 4096
_PROGRAM = re.compile(rb"[\s({]*(?:\w+=\S*\s+)*['\"]?([^\s;|&<>()'\"]*)")


def program_of(line: bytes) -> str:
    found = _PROGRAM.match(line)
    return os.path.basename(found[1] if found else b"").decode(errors="replace") or "command"


def named_files(values: Iterable[Any]) -> list[bytes]:
    """Looks into containers and plain objects. Past 10,000 items, only into those that begin with a path."""
    items, files, seen = list(values), set(), set()
    for item in items:
        if _is_path(type(item)):
            if path := _path_in(item):
                files.add(path)
        elif type(item) not in _PLAIN and id(item) not in seen:
            seen.add(id(item))
            for inside in _inside(item):
                if len(items) + len(inside) > _ITEM_LIMIT:
                    sample = itertools.islice(inside, _SAMPLE)
                    if any(_is_path(type(one)) and _path_in(one) for one in sample):
                        items += inside
                elif not _PLAIN.issuperset(map(type, inside)):
                    items += inside
    return sorted(files)


def is_group(paths: Sequence[bytes]) -> bool:
    """Whether the paths that a function can see are too many to repeat for each call, and go in its spec."""
    return len(paths) > _MOST_REPEATED


def as_watched(spec: Spec, paths: Sequence[bytes]) -> list[Named]:
    """Not as bare paths, which a worker would take for the call's own arguments."""
    return [Named(b"", Use.GROUP)] if spec.watched else list(map(Named, paths))


_is_path: Callable[[type], bool] = functools.lru_cache(1024)(lambda kind: issubclass(kind, str | os.PathLike))
"""Asking an abstract class takes a microsecond."""


def _inside(item: Any) -> list[Collection[Any]]:
    if isinstance(item, _COLLECTIONS):
        return [item]
    if isinstance(item, dict):
        return [item.keys(), item.values()]
    if isinstance(item, functools.partial):
        return [[item.func, *item.args, *item.keywords.values()]]
    if isinstance(item, types.MethodType):
        return [[item.__self__]]
    if isinstance(item, _CODE) or hasattr(type(item), "add_done_callback"):
        return []
    if fields := getattr(type(item), "__dataclass_fields__", None):
        return [[getattr(item, name, None) for name in fields]]
    return [getattr(item, "__dict__", {}).values()]


def _path_in(text: "str | os.PathLike[Any]") -> bytes:
    try:
        path = os.fspath(text)
        if path[:2] == "~/":
            path = os.path.expanduser(path)
        # `access` first, since most text names nothing and it raises nothing.
        if len(path) < _PATH_LIMIT and os.access(path, os.F_OK):
            whole = os.fsencode(os.path.abspath(path))
            return whole if counts(whole, os.getcwdb()) else b""
    except (OSError, ValueError):
        pass
    return b""


def counts(path: bytes, here: bytes) -> bool:
    """Whether a path that exists holds a task's data. `here` is the program's directory.

    That directory, those above it and those open to all, such as /tmp, change for reasons of their own.
    """
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    if stat.S_ISDIR(mode):
        is_above = os.path.join(here, b"").startswith(os.path.join(os.path.realpath(path), b""))
        return not is_above and not mode & stat.S_ISVTX and marks.is_stored(path)
    return stat.S_ISREG(mode) and marks.is_stored(path)
