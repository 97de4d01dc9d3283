"""Find the user's modules that a Python script imports, so that a resume notices an edit to one.

They are looked for beside the script and in the command's directory, and followed through their own imports.
"""

import contextlib
import functools
import os
import time
from collections.abc import Iterator

FRESH_S = 0.5
_MOST_MODULES = 1000
MOST_SCRIPT_BYTES = 1 << 20
_FIRST_LINE_BYTES = 256

_Import = tuple[int, tuple[bytes, ...]]
"""The number of leading dots, and the parts of the name."""


def modules_of(script: bytes, here: bytes) -> list[bytes]:
    """Empty for any other program. The disk is asked again twice a second."""
    return _modules_of(script, here, time.monotonic() // FRESH_S)


@functools.lru_cache(256)
def _modules_of(script: bytes, here: bytes, _moment: float) -> list[bytes]:
    files, tried = [os.path.realpath(script)], set[bytes]()
    roots = dict.fromkeys([os.path.dirname(files[0]), here])
    for file in files:
        for stem in _stems(file, list(roots)):
            if stem not in tried and len(files) <= _MOST_MODULES:
                tried.add(stem)
                files += filter(os.path.isfile, (stem + b".py", stem + b"/__init__.py"))
    return files[1:]


def _stems(file: bytes, roots: list[bytes]) -> Iterator[bytes]:
    """Where each module that it imports could be, with each package on the way, and with no suffix."""
    with contextlib.suppress(OSError):
        status = os.stat(file)
        for dots, parts in _imports(file, status.st_size, status.st_ctime_ns):
            for root in [os.path.normpath(file + b"/.." * dots)] if dots else roots:
                yield from (os.path.join(root, *parts[: count + 1]) for count in range(len(parts)))


@functools.lru_cache(2 * _MOST_MODULES)
def _imports(file: bytes, size: int, _changed_ns: int) -> set[_Import]:
    if size > MOST_SCRIPT_BYTES or not os.path.isfile(file):
        return set()
    with open(file, "rb") as stream:
        first = stream.readline(_FIRST_LINE_BYTES)
        if not (file.endswith(b".py") or (first.startswith(b"#!") and b"python" in first)):
            return set()
        text = first + stream.read()
    # Only a Python script pays for this import.
    from workyard.pickling.definitions.bytecode import imports_in

    return {
        (statement.level, tuple(os.fsencode(f"{statement.module}.{member}".strip(".")).split(b".")))
        for statement in imports_in(text)
        for member in statement.members or ("",)
    }
