"""Pickle each function once, and again whenever anything that it would take with it has changed."""

import dis
import functools
import operator
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from workyard.client.guard import Guard
from workyard.client.own_modules import ANY_MODULE, OwnModules
from workyard.model.data import Blob, Data
from workyard.model.errors import BadInput, WorkyardError
from workyard.model.task import Spec
from workyard.protocol.calls import PYTHON, Keep, describe
from workyard.protocol.pickling import Pickler, by_value, dump, fingerprint

_TABLE_ENTRIES = 256
_TABLE_BYTES = 64 << 20


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__qualname__


class Packed:
    """A function as it was at one moment."""

    def __init__(self, name: str, function: list[Data], code: bytes, modules: Blob | None) -> None:
        self.name = name
        self.fields = {"function": function, "code": code, "modules": modules, "python": PYTHON}
        """For a Spec."""
        self.specs: dict[object, Spec] = {}
        """For the caller to keep its specs of this function in."""


class Functions:
    """`identify` also works out `Spec.code`, which only a journal needs."""

    def __init__(self, keep: Keep, identify: bool) -> None:
        self._keep, self._identify = keep, identify
        self._modules = OwnModules(keep)
        self._lock = threading.RLock()
        self._seen: dict[object, tuple[Guard | None, Packed, list[Any], Any]] = {}
        """The entries hold their functions, so that no id is used again."""
        self._by_content: dict[tuple[object, ...], Packed] = {}
        self._bytes = 0

    def pack(self, function: Callable[..., Any]) -> Packed:
        key = (
            (id(function.__self__), id(function.__func__))
            if type(function) is types.MethodType
            else id(function)
        )
        try:
            guard, packed, met, _ = self._seen.get(key) or (None, None, None, None)
            if guard and packed and guard.holds() and self._modules.unchanged():
                return packed
            if not callable(function):
                raise TypeError("it is not callable")
            with self._lock:
                return self._pack_again(function, key, met)
        except WorkyardError:
            raise
        except Exception as error:
            raise BadInput(f"the function {name_of(function)} cannot be sent to a worker: {error}") from error

    def _pack_again(self, function: Callable[..., Any], key: object, met: list[Any] | None) -> Packed:
        # A function that is seen once pays for no guard. One that is made first cannot miss a change.
        guard = None if met is None else Guard(function, met)
        pickler = Pickler()
        body, parts = dump(function, self._keep, pickler=pickler)
        if met is None or len(met) != len(pickler.met) or not all(map(operator.is_, met, pickler.met)):
            guard = None
        if self._modules.refresh(_imports(pickler.met)):
            self._forget()
        content = (body, *parts)
        packed = self._by_content.get(content)
        if len(self._seen) + len(self._by_content) > _TABLE_ENTRIES or (
            self._bytes > _TABLE_BYTES and not packed
        ):
            self._forget()
        if packed is None:
            code = describe([fingerprint(function), self._modules.digest]).digest if self._identify else b""
            packed = Packed(name_of(function), [body, *parts], code, self._modules.blob)
        if key not in self._seen or content not in self._by_content:
            self._bytes += sum(len(data) if isinstance(data, bytes) else data.size for data in content)
        self._by_content[content] = packed
        self._seen[key] = (guard, packed, pickler.met, function)
        return packed

    def _forget(self) -> None:
        self._seen, self._by_content, self._bytes = {}, {}, 0


def _imports(met: Iterable[Any]) -> Iterator[str]:
    """The top-level modules that the functions may import when they run."""
    for item in met:
        if isinstance(item, types.FunctionType) and by_value(item):
            yield from _imported_in(item.__code__)


@functools.lru_cache(_TABLE_ENTRIES)
def _imported_in(code: types.CodeType) -> set[str]:
    names = {
        step.argval.partition(".")[0] for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"
    }
    if not {"import_module", "__import__"}.isdisjoint(code.co_names):
        words = (text.partition(".")[0] for text in code.co_consts if isinstance(text, str))
        names |= {ANY_MODULE, *filter(str.isidentifier, words)}
    return names.union(
        *(_imported_in(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    ) - {""}
