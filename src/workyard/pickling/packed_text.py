"""Read the text in arrays and table columns, which neither the collector nor a pickle shows as strings."""

import functools
from collections.abc import Callable
from typing import Any


@functools.lru_cache(1024)
def reader_for(kind: type) -> Callable[[Any], list[Any]] | None:
    """Gives the items of an array of that type, unless they are numbers. None if it is no array."""
    bases = {(str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__}
    if ("numpy", "ndarray") in bases:
        return _numpy_items
    return _arrow_items if bases & {("pyarrow", "Array"), ("pyarrow", "ChunkedArray")} else None


def strings_of(arrays: list[Any]) -> set[str]:
    readers = [(reader_for(array.__class__), array) for array in arrays]
    return {item for read, array in readers if read for item in read(array) if type(item) is str}


def _numpy_items(array: Any) -> list[Any]:
    array = array.__array__()
    if array.dtype.names:
        return [item for name in array.dtype.names for item in _numpy_items(array[name])]
    return array.ravel().tolist() if array.dtype.kind in "OUT" else []


def _arrow_items(array: Any) -> list[Any]:
    return array.unique().to_pylist() if str(array.type) in ("string", "large_string") else []
