"""Find the files that a call's arguments name, so that a resumed run notices when one has changed."""

import functools
import os
import re
import stat
import types
from collections.abc import Iterable
from typing import Any

_PLAIN = frozenset({int, float, bool, complex, bytes, type(None)})
_CODE = (types.FunctionType, types.ModuleType, type)
_ITEM_LIMIT = 10_000
_PATH_LIMIT = 4096
_PROGRAM = re.compile(rb"[\s({]*(?:\w+=\S*\s+)*['\"]?([^\s;|&<>()'\"]*)")
# What a command writes to, such as a shared log, is passed over. So is a system program at its start.
_WORD = re.compile(rb"\A/(?:usr/)?s?bin/\S+|>+\s*[^\s;|&]+|'([^']*)'|\"([^\"]*)\"|([^\s;|&<>()='\"]+)")


def program_of(line: bytes) -> str:
    found = _PROGRAM.match(line)
    return os.path.basename(found[1] if found else b"").decode(errors="replace") or "command"


def files_in(line: bytes) -> list[bytes]:
    """The files that a command line names."""
    return named_files(os.fsdecode(b"".join(word)) for word in _WORD.findall(line))


def named_files(arguments: Iterable[Any]) -> list[bytes]:
    """Looks into containers and plain objects, at the first 10,000 items."""
    items, files, seen = list(arguments), {}, set()
    for item in items:
        if isinstance(item, str | os.PathLike):
            if is_file(path := os.fspath(item)):
                files[os.fsencode(os.path.abspath(path))] = True
        elif type(item) not in _PLAIN and id(item) not in seen and len(items) < _ITEM_LIMIT:
            seen.add(id(item))
            inside = _inside(item)
            if len(inside) <= _ITEM_LIMIT and not _PLAIN.issuperset(map(type, inside)):
                items += inside
    return sorted(files)


def _inside(item: Any) -> Any:
    if isinstance(item, list | tuple | set | frozenset):
        return item
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, types.MethodType):
        return [item.__self__]
    if isinstance(item, _CODE) or hasattr(type(item), "add_done_callback"):
        return ()
    if fields := getattr(type(item), "__dataclass_fields__", None):
        return [getattr(item, name, None) for name in fields]
    return getattr(item, "__dict__", {}).values()


def is_file(path: str | bytes) -> bool:
    try:
        # `access` first, since most text names nothing and it raises nothing.
        return len(path) < _PATH_LIMIT and os.access(path, os.F_OK) and stat.S_ISREG(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False
