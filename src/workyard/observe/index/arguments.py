"""A call's arguments as a line of text.

The pickle is read with every class and function replaced by `_Object`, so nothing is imported and none of
the user's code runs.
"""

import functools
import io
import itertools
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

_MOST_PIECES = 200
_LONGEST = 500
_DEEPEST = 4
_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})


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

    def persistent_load(self, _: Any) -> Any:
        return ...


def show_arguments(body: bytes) -> str:
    try:
        call = _Unpickler(io.BytesIO(body), buffers=itertools.repeat(b"")).load()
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


def _pieces(value: Any, depth: int) -> Iterator[str]:
    kind = type(value)
    if kind in _PLAIN:
        yield repr(value)
    elif isinstance(value, _Object) and kind.__module__.startswith("pathlib"):
        yield repr(os.path.join("", *value.arguments))
    elif depth < _DEEPEST and kind in (list, tuple, set, frozenset):
        yield from itertools.chain("[", _listed(value, {}, depth), "]")
    elif depth < _DEEPEST and kind is dict:
        yield from itertools.chain("{", _listed((), value, depth), "}")
    elif depth < _DEEPEST and isinstance(value, _Object) and type(value.state) is dict:
        yield from itertools.chain([f"{kind.__name__}("], _listed((), value.state, depth), ")")
    else:
        yield "..."
