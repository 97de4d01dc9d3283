"""What the Work Queue module keeps for the whole process: debugging, the port range, scratch space."""

import functools
import os
import shutil
import tempfile
import time
import weakref

from workyard.model.errors import say
from workyard.workqueue.debug_log import debug
from workyard.workqueue.options import STOCK_VERSION

__all__ = [
    "cctools_debug_config",
    "cctools_debug_config_file",
    "cctools_debug_config_file_size",
    "cctools_debug_flags_clear",
    "cctools_debug_flags_set",
    "cctools_version_string",
    "cleanup_staging_directory",
    "set_debug_flag",
    "specify_debug_log",
    "specify_port_range",
    "staging_directory",
    "timestamp_get",
]
_QUIET_FLAGS = """
    notice info error debug tcp dns ssl http batch rmon jx process remote auth cache makeflow chirp
"""
staging_directory = tempfile.mkdtemp(prefix="wq-py-staging-", dir=os.environ.get("CCTOOLS_TEMP"))


def cleanup_staging_directory(owner: int = os.getpid()) -> None:
    if os.getpid() == owner:
        shutil.rmtree(staging_directory, ignore_errors=True)


weakref.finalize(debug, cleanup_staging_directory)


def cctools_debug_flags_set(flag: str) -> int:
    if flag.lower() in ("all", "wq", "clear"):
        debug.on = flag.lower() != "clear"
        return 1
    return int(flag.lower() in _QUIET_FLAGS.split())


def cctools_debug_flags_clear() -> None:
    debug.on = False


def cctools_debug_config(name: str) -> None:
    debug.name = os.path.basename(name)


def cctools_debug_config_file(path: str | None) -> None:
    debug.send_to(os.fspath(path or ":stderr"))


def cctools_debug_config_file_size(size: int) -> None:
    debug.limit = size


def cctools_version_string() -> str:
    return STOCK_VERSION


def set_debug_flag(*flags: str) -> None:
    for flag in flags:
        cctools_debug_flags_set(flag)


def specify_debug_log(logfile: str) -> None:
    debug.on, debug.limit = True, 0
    cctools_debug_config_file(logfile)


def specify_port_range(low_port: int, high_port: int) -> None:
    if low_port > high_port:
        raise TypeError(f"the range of ports ends at {high_port}, before it begins at {low_port}")
    os.environ.update(TCP_LOW_PORT=str(low_port), TCP_HIGH_PORT=str(high_port))


def timestamp_get() -> int:
    return time.time_ns() // 1000


@functools.cache
def no_effect(what: str, instead: str) -> None:
    say(f"{what} has no effect here: {instead}")


def text(value: str, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {value!r}")
    if "\0" in value:
        raise ValueError(f"{what} cannot hold a NUL character")
    return value


def label(value: str, what: str) -> str:
    """Text that any message can carry."""
    return text(value, what).encode(errors="backslashreplace").decode()


def integer(value: int, what: str) -> int:
    if not isinstance(value, int):
        raise TypeError(f"{what} must be an int, not {value!r}")
    if abs(value) >= 2**63:
        raise OverflowError(f"{what} is too large")
    return int(value)
