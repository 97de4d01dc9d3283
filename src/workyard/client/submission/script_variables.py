"""Find the environment variables that a script may read, so that a resume notices a change to one.

In any language, those are the names after a `$`. If it speaks of the environment, they are also the names in
quotes or braces, and those after `env.`.
"""

import contextlib
import functools
import os
import re
import stat
import time

_FRESH_S = 0.5
_MOST_BYTES = 1 << 20
_AFTER_A_DOLLAR = re.compile(rb"\$\{?([A-Za-z_]\w*)")
_ENVIRONMENT = re.compile(rb"getenv|environ|\benv[\[.{(]", re.IGNORECASE)
_QUOTED = re.compile(rb"""(?:["'{]|env\.)([A-Za-z_]\w*)""")


def variables_of(script: bytes) -> frozenset[str]:
    """Empty for a compiled program. The disk is asked again twice a second."""
    return _variables_of(script, time.monotonic() // _FRESH_S)


@functools.lru_cache(4096)
def _variables_of(script: bytes, _moment: float) -> frozenset[str]:
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.stat(script)).st_mode) and status.st_size <= _MOST_BYTES:
            return _read(script, status.st_size, status.st_ctime_ns)
    return frozenset()


@functools.lru_cache(4096)
def _read(script: bytes, _size: int, _changed_ns: int) -> frozenset[str]:
    with open(script, "rb") as file:
        if b"\0" in (text := file.read()):
            return frozenset()
    quoted = _QUOTED.findall(text) if _ENVIRONMENT.search(text) else []
    return frozenset(map(bytes.decode, _AFTER_A_DOLLAR.findall(text) + quoted))
