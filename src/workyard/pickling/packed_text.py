"""Read the text in arrays and table columns, which neither the collector nor a pickle shows as strings."""

import copyreg
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

PATH_LIMIT = 4096
_FEW = 16
_PICKLED_OPENLY = {"builtins", "pandas"}
"""Their objects' pickles have each string or array that they hold, as it is."""


def texts_among(items: Iterable[Any]) -> list[str]:
    """The strings, and as strings the bytes that could be paths."""
    return [
        item if type(item) is str else os.fsdecode(item)
        for item in items
        if type(item) is str or (type(item) is bytes and len(item) < PATH_LIMIT and 0 not in item)
    ]


@functools.lru_cache(1024)
def reader_for(kind: type) -> Callable[[Any], list[Any]] | None:
    """Gives the items of an array of that type, unless they are numbers. None if it is no array."""
    bases = {(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__}
    if ("numpy", "ndarray") in bases:
        return _numpy_items
    return _arrow_items if bases & {("pyarrow", "Array"), ("pyarrow", "ChunkedArray")} else None


@functools.lru_cache(1024)
def may_hide_text(kind: Any) -> bool:
    """Whether an instance may hold a string, or stand for a path, that is no string of its pickle."""
    if str(kind.__module__).partition(".")[0] in _PICKLED_OPENLY:
        return False
    hooks = "__reduce__", "__reduce_ex__", "__getstate__", "__fspath__"
    has_hook = any(getattr(kind, hook, None) is not getattr(object, hook, None) for hook in hooks)
    return has_hook or kind in copyreg.dispatch_table


def strings_of(arrays: list[Any]) -> set[str]:
    """Each is an array, or bytes."""
    readers = [(reader_for(array.__class__), array) for array in arrays if type(array) is not bytes]
    return set(texts_among(arrays)).union(*(texts_among(read(array)) for read, array in readers if read))


def _numpy_items(array: Any) -> list[Any]:
    array = array.__array__()
    if array.dtype.names:
        return [item for name in array.dtype.names for item in _numpy_items(array[name])]
    return array.ravel().tolist() if array.dtype.kind in "OUTS" else []


def _arrow_items(array: Any) -> list[Any]:
    if str(array.type) not in ("string", "large_string"):
        return []
    return list((array.unique() if len(array) > _FEW else array).to_pylist())
