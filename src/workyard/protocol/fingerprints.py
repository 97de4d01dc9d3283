"""Digests of code and data that are the same in every run of a program, so that a resume can match them."""

import os
import pickle
import types
from collections.abc import Callable
from typing import Any

from workyard.protocol.calls import describe
from workyard.protocol.pickling import Pickler, Pieces, by_value, cell_value, global_names

_TABLE_ITEMS = 1000
_CLASS_NOISE = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}
_CLASS_NOISE |= {"__annotate_func__", "__annotations_cache__"}
_CODE_FIELDS = "code consts names varnames freevars cellvars argcount posonlyargcount kwonlyargcount flags"


class _NotPlain(Exception):
    pass


class _PlainPickler(pickle.Pickler):
    """For numbers, text and their containers. Before protocol 4, a set too comes to `reducer_override`."""

    def reducer_override(self, item: Any) -> Any:
        raise _NotPlain


def _plain_digest(container: object) -> bytes:
    """Empty if it holds anything else."""
    sink = Pieces(float("inf"))
    try:
        _PlainPickler(sink, 3).dump(container)
    except (_NotPlain, OverflowError):
        return b""
    return describe(sink.chunks).digest


class _Fingerprinter(Pickler):
    """Writes what no one will load, leaving out all that differs between two runs of one program."""

    def __init__(self, stand_in: Callable[[Any], object] | None) -> None:
        super().__init__()
        self.stand_in = stand_in
        self._tables: dict[int, tuple[bytes, object]] = {}

    def persistent_id(self, item: Any) -> Any:
        if type(item) is str:
            # Whether two equal strings are one object depends on how their module was loaded.
            return bytearray(item.encode(errors="surrogatepass"))
        if type(item) in (set, frozenset):
            return [type(item), *sorted(item, key=_rank)]
        if type(item) in (list, tuple, dict) and len(item) >= _TABLE_ITEMS:
            # This method is called for every item, which makes a table of data five times as slow.
            if id(item) not in self._tables:
                self._tables[id(item)] = _plain_digest(item), item
            return self._tables[id(item)][0] or None
        return None

    def reducer_override(self, item: Any) -> Any:
        state: Any
        if self.stand_in and (described := self.stand_in(item)):
            state = [described]
        elif isinstance(item, types.CodeType):
            state = [getattr(item, f"co_{field}") for field in _CODE_FIELDS.split()]
            state.append(getattr(item, "co_exceptiontable", b""))
        elif isinstance(item, types.FunctionType) and by_value(item):
            scope = {} if self.stand_in and self.stand_in(item.__globals__) else item.__globals__
            used = [(name, scope[name]) for name in global_names(item) if name in scope]
            cells = [cell_value(cell) for cell in item.__closure__ or ()]
            state = [item.__code__, used, cells, item.__defaults__, item.__kwdefaults__, vars(item)]
        elif isinstance(item, type) and by_value(item):
            members = sorted(pair for pair in vars(item).items() if pair[0] not in _CLASS_NOISE)
            state = [item.__qualname__, type(item), item.__bases__, members]
        elif isinstance(item, types.MemberDescriptorType):
            state = [item.__name__]
        else:
            return super().reducer_override(item)
        return tuple, (), state


def _rank(member: Any) -> str:
    text = repr(member)
    return type(member).__qualname__ if " at 0x" in text else text


def fingerprint(item: Any, stand_in: Callable[[Any], object] | None = None) -> bytes:
    """A digest of code, closures and the globals used, that is the same in every run of a program."""
    pickler = _Fingerprinter(stand_in)
    try:
        pickler.dump(item)
    except (pickle.PicklingError, TypeError, AttributeError):
        # What cannot be told from a changed program is run again.
        return os.urandom(32)
    return describe(pickler.sink.chunks + pickler.sink.buffers).digest
