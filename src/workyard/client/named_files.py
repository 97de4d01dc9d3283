"""Find the files that a call's arguments name, so that a resumed run notices when one has changed."""

import os
import stat
from collections.abc import Iterable
from typing import Any

_PLAIN = frozenset({int, float, bool, complex, bytes, type(None)})
_ITEM_LIMIT = 10_000
_PATH_LIMIT = 4096


def named_files(arguments: Iterable[Any]) -> list[bytes]:
    """Looks into containers and plain objects, at the first 10,000 items."""
    items, files, seen = list(arguments), {}, set()
    for item in items:
        if isinstance(item, str | os.PathLike):
            if _is_file(path := os.fspath(item)):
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
    if callable(item) or hasattr(type(item), "add_done_callback"):
        return ()
    if fields := getattr(type(item), "__dataclass_fields__", None):
        return [getattr(item, name, None) for name in fields]
    return getattr(item, "__dict__", {}).values()


def _is_file(path: str | bytes) -> bool:
    try:
        # `access` first, since most text names nothing and it raises nothing.
        return len(path) < _PATH_LIMIT and os.access(path, os.F_OK) and stat.S_ISREG(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False
