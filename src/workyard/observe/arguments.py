"""A call's arguments as a line of text.

The pickle is read with every class and function replaced by `_Object`, so nothing is imported and none of
the user's code runs.
"""

import functools
import io
import itertools
import os
import pickle
import pickletools
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from workyard.model.data import Data

_MOST_PIECES = 200
_LONGEST = 500
_DEEPEST = 4
_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_NUMPY_FORMATS = {"f8": "d", "f4": "f", "i8": "q", "i4": "i", "b1": "?"}
_WITHOUT_MEMO = {
    "FRAME": b"",
    "BINGET": pickle.NONE + pickle.BINPERSID,
    "LONG_BINGET": pickle.NONE + pickle.BINPERSID,
    "STACK_GLOBAL": pickle.TUPLE2 + pickle.BINPERSID,  # Either of its names may be unknown.
}


class _Object:
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "_Object":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def _ignore(self, *_: Any) -> None:
        """A pickle may call it, or fill it as a list or a dict."""

    __call__ = __setitem__ = extend = _ignore


@functools.lru_cache(maxsize=1024)
def _stand_in(module: str, name: str) -> type[_Object]:
    return type(name, (_Object,), {"__module__": module})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Object]:
        return _stand_in(module, name)

    def persistent_load(self, key: Any) -> type[_Object]:
        return _stand_in(*map(str, key)) if type(key) is tuple and type(key[1]) is str else _Object


def _without_memo(last: bytes) -> bytes:
    """A pickle that shares a memo with missing ones, rewritten to have an unknown for each reference."""
    steps = list(pickletools.genops(last))
    ends = [*(start for _, _, start in steps[1:]), None]
    return b"".join(
        _WITHOUT_MEMO.get(code.name, last[start:end])
        for (code, _, start), end in zip(steps, ends, strict=True)
    )


def _load(body: bytes, parts: Sequence[Data]) -> Any:
    """As `pickling.loading.load`, from only the parts that are small enough to be in the journal."""
    wanted = parts[: int(body[1:])] if parts else [body]
    if not isinstance(last := wanted[-1], bytes):
        raise pickle.UnpicklingError("the call itself is large")
    pickles = [part for part in wanted if isinstance(part, bytes)]
    if len(pickles) < len(wanted):
        pickles = [_without_memo(last)]
    unpickler = _Unpickler(io.BytesIO(b"".join(pickles)), buffers=itertools.repeat(b""))
    for _ in pickles:
        call = unpickler.load()
    return call


def show_arguments(body: bytes, parts: Sequence[Data] = ()) -> str:
    try:
        call = _load(body, parts)
        if type(call) is tuple and _PLAIN.issuperset(map(type, call)):
            text = ", ".join(map(repr, call))
        else:
            args, kwargs = (call, {}) if type(call) is tuple else call[:2]
            text = "".join(itertools.islice(_listed(args, kwargs, 0), _MOST_PIECES))
    except Exception:  # A pickle can fail in any way where its own classes are missing.
        return "(...)"
    return f"({text})" if len(text) <= _LONGEST else f"({text[:_LONGEST]}...)"


def _listed(values: Iterable[Any], named: dict[Any, Any], depth: int) -> Iterator[str]:
    items = itertools.chain(
        (("", value) for value in values),
        ((f"{name if type(name) in _PLAIN else '...'}=", value) for name, value in named.items()),
    )
    for place, (name, value) in enumerate(items):
        yield ", " * bool(place) + name
        yield from _pieces(value, depth + 1)


def _numpy_number(value: _Object) -> object:
    """Such as a sweep takes from `numpy.linspace`. Its classes' names may be unknown."""
    match value.arguments:
        case (_Object(arguments=(str(code), False, True)), bytes(content)) if code in _NUMPY_FORMATS:
            return struct.unpack(_NUMPY_FORMATS[code], content)[0]
    return None


def _pieces(value: Any, depth: int) -> Iterator[str]:
    kind = type(value)
    if kind in _PLAIN:
        yield repr(value)
    elif isinstance(value, _Object) and kind.__module__.startswith("pathlib"):
        yield repr(os.path.join("", *value.arguments))
    elif isinstance(value, _Object) and (number := _numpy_number(value)) is not None:
        yield repr(number)
    elif depth < _DEEPEST and kind in (list, tuple, set, frozenset):
        yield from itertools.chain("[", _listed(value, {}, depth), "]")
    elif depth < _DEEPEST and kind is dict:
        yield from itertools.chain("{", _listed((), value, depth), "}")
    elif depth < _DEEPEST and isinstance(value, _Object) and type(value.state) is dict:
        yield from itertools.chain(
            ["...(" if kind is _Object else f"{kind.__name__}("], _listed((), value.state, depth), ")"
        )
    else:
        yield "..."
