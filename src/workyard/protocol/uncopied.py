"""Objects of which a copy would give a wrong result, and what is pickled in their place."""

import functools
import linecache
import mmap
import os
import re
import sys
import types
from typing import Any

from workyard.model.errors import BadInput
from workyard.protocol.origin import boot_id

KINDS = frozenset({"method", "builtin_function_or_method", "Generator", "Random", "RandomState", "memmap"})
"""The names of the types that `stand_in` may have something to say about."""
_GIVEN_SEED_BITS = 96
_unseeded = re.compile(r"(\w+) *= *[\w.]*\b(?:default_rng|Random|RandomState)\(\)").findall

Reduced = tuple[Any, ...]


def stand_in(item: Any) -> Reduced | None:
    if module := home_of_generator(item):
        return getattr, (module, item.__name__)
    if type(item).__name__ == "memmap" and type(item).__module__.startswith("numpy"):
        return _by_file(item)
    return _afresh(item) if type(item).__module__.partition(".")[0] in ("random", "numpy") else None


def home_of_generator(item: Any) -> types.ModuleType | None:
    """`random.gauss` is a method of a hidden generator. A copy would give each process the same numbers."""
    if type(item) in (types.MethodType, types.BuiltinMethodType):
        for module in map(sys.modules.get, ("random", "numpy.random")):
            if module and vars(module).get(getattr(item, "__name__", "")) is item:
                return module
    return None


def _afresh(generator: Any) -> Reduced | None:
    """Nobody can expect particular numbers of a generator with no seed, but all expect new ones."""
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    names = _unseeded_names(main.get("__file__") or "", len(main.get("_ih", ())))
    if type(generator).__name__ != "Generator":
        return (type(generator), ()) if any(main.get(name) is generator for name in names) else None
    seed = getattr(generator.bit_generator, "_seed_seq", None)
    entropy = None if getattr(seed, "spawn_key", True) else getattr(seed, "entropy", None)
    if names and isinstance(entropy, int) and entropy.bit_length() > _GIVEN_SEED_BITS:
        return sys.modules["numpy.random"].default_rng, ()
    return None


@functools.lru_cache(1)
def _unseeded_names(path: str, _cells: int) -> list[str]:
    """What the program makes with no seed. None count if it seeds any generator, which could be that one."""
    text = "\n".join(getattr(sys.modules.get("__main__"), "_ih", None) or linecache.getlines(path))
    is_seeded = re.search(
        r"(?:default_rng|Random|RandomState|Generator)\(\s*[^\s)]|\.state *=|set_?state\(", text
    )
    return [] if is_seeded else [name for name in _unseeded(text) if f"{name}.seed(" not in text]


def _by_file(array: Any) -> Reduced | None:
    """What a task writes to a mapped file must reach the file."""
    whole = array
    while type(whole.base) is type(array):
        whole = whole.base
    if not (isinstance(whole.base, mmap.mmap) and array.mode in ("r+", "w+") and array.flags.writeable):
        return None
    try:
        status = os.stat(path := os.fspath(array.filename))
    except (OSError, TypeError):
        return _read_only, (array.view(sys.modules["numpy"].ndarray),)
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    layout = (array.shape, array.dtype, offset, array.strides)
    # The time is there for resume, which must not take one content for another.
    return _map_again, (path, status.st_ino, status.st_mtime_ns, boot_id(), layout)


def _read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array


def _map_again(path: str, inode: int, _written_at: int, machine: str, layout: tuple[Any, ...]) -> Any:
    import numpy

    if not os.path.exists(path) or os.stat(path).st_ino != inode:
        raise BadInput(
            f"{path} is mapped for writing, and this worker does not see it",
            hint="to send a copy, open it with mode='r'",
        )
    # Two hosts that write to one page of a shared file undo each other's writes.
    whole = numpy.memmap(path, mode="r+" if machine == boot_id() else "r")
    shape, dtype, offset, strides = layout
    array = numpy.ndarray.__new__(numpy.memmap, shape, dtype, whole, offset, strides)
    vars(array).update(vars(whole))
    return array
