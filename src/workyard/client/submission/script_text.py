"""Find the files and variables that a script mentions, so that a resume notices a change to one.

A file's name is a string in quotes or, in a shell script, any word with a dot or a slash. A variable's name
follows a `$` or, in a script that speaks of the environment, is in quotes or braces or follows `env.`.
"""

import contextlib
import functools
import os
import re
import stat
import time
from typing import NamedTuple

from workyard.client.submission.script_modules import FRESH_S, MOST_SCRIPT_BYTES, modules_of
from workyard.system import marks
from workyard.system.trees import likely_paths

_MOST_FILES = 1000
_SYSTEM = (b"/usr/", b"/bin/", b"/sbin/", b"/lib/", b"/etc/")
_COMMENT = re.compile(rb"(?m)(?:^|[ \t])#.*")
_QUOTED = re.compile(rb"""(?="([^"\n]{1,1000})"|'([^'\n]{1,1000})')""")
_is_shell = re.compile(rb"#!.*sh\b").match
_COMPUTED_DIRECTORY = re.compile(rb"(?:\$\w+|[)}])\"?/")
_WORD = re.compile(rb"[\w.~/+@-]+")
_AFTER_A_DOLLAR = re.compile(rb"\$\{?([A-Za-z_]\w*)")
_ENVIRONMENT = re.compile(rb"getenv|environ|\benv[\[.{(]", re.IGNORECASE)
_KEY = re.compile(rb"""(?:["'{]|env\.)([A-Za-z_]\w*)""")


class Mentioned(NamedTuple):
    files: list[bytes]
    variables: frozenset[str]


def mentioned_by(script: bytes, here: bytes) -> Mentioned:
    """Also by its modules, and by the scripts with its suffix that it mentions, as in `source("tools.R")`.

    Files must exist, in `here` or beside the script. The disk is asked again twice a second.
    """
    return _mentioned_by(script, here, time.monotonic() // FRESH_S)


@functools.lru_cache(256)
def _mentioned_by(script: bytes, here: bytes, _moment: float) -> Mentioned:
    scripts, suffix = [script, *modules_of(script, here)], os.path.splitext(script)[1]
    files: dict[bytes, None] = {}
    variables: set[str] = set()
    for one in scripts:
        names, its_variables = _names_in(one)
        variables |= its_variables
        for directory in dict.fromkeys([here, os.path.dirname(one)]):
            for name in sorted(likely_paths(directory, names)):
                path = os.path.normpath(os.path.join(directory, name))
                if len(files) < _MOST_FILES and path not in files and _is_users_file(path):
                    files[path] = None
                    scripts += [path] if suffix and path.endswith(suffix) and path not in scripts else []
    return Mentioned(list(files), frozenset(variables))


def _is_users_file(path: bytes) -> bool:
    return not path.startswith(_SYSTEM) and os.path.isfile(path) and marks.is_stored(path)


def _names_in(script: bytes) -> tuple[list[bytes], set[str]]:
    """Those that could be a file's, and those that could be a variable's."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.stat(script)).st_mode) and status.st_size <= MOST_SCRIPT_BYTES:
            return _read(script, status.st_size, status.st_ctime_ns)
    return [], set()


@functools.lru_cache(4096)
def _read(script: bytes, _size: int, _changed_ns: int) -> tuple[list[bytes], set[str]]:
    with open(script, "rb") as file:
        whole = file.read()
    text = b"" if b"\0" in whole else _COMMENT.sub(b"", whole)
    names = {double or single for double, single in _QUOTED.findall(text)}
    if script.endswith(b".sh") or _is_shell(whole):
        words = _WORD.findall(_COMPUTED_DIRECTORY.sub(b" ", text))
        names.update(word for word in words if b"." in word or b"/" in word)
    variables = _AFTER_A_DOLLAR.findall(text) + (_KEY.findall(text) if _ENVIRONMENT.search(text) else [])
    paths = [os.path.expanduser(name) if name[:2] == b"~/" else name for name in names]
    return paths, set(map(bytes.decode, variables))
