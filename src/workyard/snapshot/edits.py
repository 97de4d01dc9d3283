"""Tell whether a module's file still holds the text that was imported. Python keeps no copy of it."""

import contextlib
import importlib.util
import os
import struct
import sys
import time
import types
import warnings
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import Any

from workyard.model.errors import BadInput, say
from workyard.pickling.definitions.bytecode import nested

_CLOCK_SLACK_S = 1


def check_unedited(spec: ModuleSpec, table: dict[str, Any], text: bytes) -> None:
    """Raises BadInput if there is proof of an edit, and warns if there is no telling."""
    path = str(spec.origin)
    status = os.stat(path)
    # Another loader, such as pytest's, may rewrite what it reads.
    if type(spec.loader) is not SourceFileLoader or status.st_ctime < _start_time() - _CLOCK_SLACK_S:
        return
    cached = _matches_cache(spec, status)
    if _functions_differ(path, table, text) or (cached is False and _cache_is_kept(spec)):
        raise BadInput(
            f"{path} has been edited since it was imported, so tasks would run other code than this program",
            hint=f"start the program again, or call importlib.reload({spec.name})",
        )
    if not cached and status.st_ctime > _start_time():
        say(f"{path} was saved after this program started; tasks use it as it is now, whatever was imported")


def age_s() -> float:
    return time.time() - _start_time()


def _start_time() -> float:
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + (ticks + 1) / os.sysconf("SC_CLK_TCK")


def _matches_cache(spec: ModuleSpec, status: os.stat_result) -> bool | None:
    """Bytecode records the time and size of the text that it was made from. None if there is no record."""
    with contextlib.suppress(OSError, struct.error), open(spec.cached or "", "rb") as file:
        magic, flags, *recorded = struct.unpack("<4sIII", file.read(16))
        if magic == importlib.util.MAGIC_NUMBER and not flags:
            return recorded == [int(status.st_mtime) & 0xFFFFFFFF, status.st_size]
    return None


def _cache_is_kept(spec: ModuleSpec) -> bool:
    return not sys.dont_write_bytecode and os.access(os.path.dirname(spec.cached or ""), os.W_OK)


def _functions_differ(path: str, table: dict[str, Any], text: bytes) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            written = set(nested(compile(text, path, "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return True
    items = list(table.values())
    items += [member for item in items if issubclass(type(item), type) for member in vars(item).values()]
    codes = (item.__code__ for item in items if type(item) is types.FunctionType)
    names = {code.co_name for code in written}
    # A reload leaves behind the functions that the new text no longer has.
    return any(code.co_filename == path and code.co_name in names and code not in written for code in codes)
