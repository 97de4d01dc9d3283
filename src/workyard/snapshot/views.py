"""Keep NumPy arrays that share memory together, as after `weights = theta[:4]`. Pickle would copy each."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any


def owner_of(item: Any) -> Any:
    """The array whose memory it uses, which may be itself. None unless it is a plain array."""
    if type(item) is not getattr(sys.modules.get("numpy"), "ndarray", None) or item.dtype.hasobject:
        return None
    return item.base if type(item.base) is type(item) else item


def as_views(arrays: Iterable[Any]) -> dict[int, Any]:
    """By id, how to pickle each array that lies within another of them."""
    by_owner = defaultdict[int, dict[int, Any]](dict)
    for array in arrays:
        by_owner[id(owner_of(array))][id(array)] = array
    reduced = {}
    for related in by_owner.values():
        whole = max(related.values(), key=lambda it: (it.flags.forc, it.nbytes, it.flags.writeable))
        for array in related.values():
            if array is not whole and (offset := _offset_in(whole, array)) is not None:
                layout = array.shape, array.dtype, offset, array.strides
                reduced[id(array)] = view_of, (whole, layout, array.flags.writeable)
    return reduced


def _offset_in(whole: Any, array: Any) -> int | None:
    if not (whole.flags.forc and array.size) or array.flags.writeable > whole.flags.writeable:
        return None
    offset: int = array.ctypes.data - whole.ctypes.data
    spans = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    first = offset + sum(span for span in spans if span < 0)
    end = offset + sum(span for span in spans if span > 0) + array.itemsize
    return offset if first >= 0 and end <= whole.nbytes else None


def view_of(whole: Any, layout: tuple[Any, ...], is_writeable: bool) -> Any:
    shape, dtype, offset, strides = layout
    array = type(whole)(shape, dtype, whole, offset, strides)
    array.flags.writeable = is_writeable
    return array
