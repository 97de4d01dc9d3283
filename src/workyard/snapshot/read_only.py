"""Keep this process from changing any file, while letting code that writes files run to its end.

What Python would write goes to /dev/null. Compiled code and other programs are stopped by Landlock.
On a kernel that lacks it, no other program may start.
"""

import builtins
import ctypes
import io
import os
import struct
import sys
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES = "mkdir rmdir remove unlink rename replace link symlink chmod chown utime truncate mkfifo"
_REFUSED = {"socket.connect", "socket.sendto", "os.kill", *(f"os.{name}" for name in _CHANGES.split())}
_STARTS_PROGRAMS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"}
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _MAKE_OR_REMOVE, _TRUNCATE = 1 << 1, (1 << 13) - (1 << 4), 1 << 14
_NO_NEW_PRIVILEGES = 38


def enter() -> None:
    is_locked = _lock()
    os_open, io_open = os.open, io.open

    def open_descriptor(path: Any, flags: int, *rest: Any, **options: Any) -> int:
        return os_open(os.devnull, os.O_RDWR) if flags & _WRITING else os_open(path, flags, *rest, **options)

    def open_file(file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        if not isinstance(file, int) and not set(mode).isdisjoint("wax+"):
            file, mode, options["opener"] = os.devnull, mode.replace("x", "w"), None
        return io_open(file, mode, *rest, **options)

    def refuse(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            is_refused = (
                arguments[2] & _WRITING and not isinstance(arguments[0], int) and arguments[0] != os.devnull
            )
        elif is_locked:
            is_refused = event in _REFUSED
        else:
            is_database = event == "sqlite3.connect" and arguments[0] != ":memory:"
            is_refused = event in _REFUSED or event in _STARTS_PROGRAMS or is_database
        if is_refused:
            raise PermissionError(f"{event} is not allowed in a trial import")

    vars(os).update(dict.fromkeys(_CHANGES.split(), lambda *_, **__: None), open=open_descriptor)
    vars(io)["open"] = vars(builtins)["open"] = open_file
    sys.addaudithook(refuse)


def _lock() -> bool:
    """Forbid all writing, except to devices. False if the kernel cannot."""
    libc = ctypes.CDLL(None)
    if (version := libc.syscall(_CREATE_RULESET, None, 0, 1)) < 1:
        return False
    rights = _WRITE_FILE | _MAKE_OR_REMOVE | (_TRUNCATE if version >= 3 else 0)
    rules = libc.syscall(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, os.open("/dev", os.O_PATH)), 0)
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    return bool(libc.syscall(_RESTRICT_SELF, rules, 0) == 0)
