"""A function that stays loaded in a warm process, and that no other task's data may alter."""

import functools
import io
import mmap
import os
import pickle
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle

from workyard.model.data import Data
from workyard.protocol import calls, module_state, pickling
from workyard.protocol.memory import memory_file

_SHARED = (types.FunctionType, types.ModuleType, type)
_LARGE_BYTES = 1 << 17


class Loaded:
    def __init__(self, pieces: Sequence[Data], find: calls.Find) -> None:
        def load() -> Any:
            self._state = calls.load_state(pieces, find)
            module_state.assign(self._state)
            return calls.load_function(pieces, find)

        function, self._classes = pickling.load_holding_classes(load)
        self._call = _Fresh(function) if _carries_data(function) else function

    def activate(self) -> Callable[..., Any]:
        """Classes and modules are shared by all that a process loads, so this one's values are put back."""
        module_state.assign(self._state)
        pickling.hold_classes(self._classes)
        return self._call


def _carries_data(item: Any) -> bool:
    """Whether it is a partial, a method or a callable object with something that a call could change."""
    if isinstance(item, functools.partial):
        given = (*item.args, *item.keywords.values())
        return _carries_data(item.func) or not all(map(_is_shared, given))
    if isinstance(item, types.MethodType):
        return not _is_shared(item.__self__)
    return not _is_shared(item) and isinstance(type(item).__call__, types.FunctionType)


def _is_shared(item: Any) -> bool:
    return isinstance(item, _SHARED) or pickling.is_constant(item)


class _Fresh:
    """Calls a new copy each time, so that what a callable carries behaves as an argument does."""

    def __init__(self, function: Any) -> None:
        self._shared: list[Any] = []
        self._extents: list[tuple[int, int]] = []
        self._file = -1
        pickled = io.BytesIO()
        _Copier(pickled, self._shared, self._in_band).dump(function)
        self._pickled = pickled.getvalue()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        buffers = []
        if self._extents:
            mapped = memoryview(mmap.mmap(self._file, 0, access=mmap.ACCESS_COPY))
            buffers = [mapped[start:end] for start, end in self._extents]
        reader = _Reader(io.BytesIO(self._pickled), buffers=buffers)
        reader.shared = self._shared
        return reader.load()(*args, **kwargs)

    def _in_band(self, buffer: pickle.PickleBuffer) -> bool:
        """Large arrays go to a file, which each call maps without copying."""
        view = buffer.raw()
        if len(view) <= _LARGE_BYTES:
            return True
        if self._file < 0:
            self._file = memory_file("function")
            weakref.finalize(self, os.close, self._file)
        with open(self._file, "ab", closefd=False) as file:
            file.write(bytes(-file.tell() % mmap.PAGESIZE))
            self._extents.append((file.tell(), file.tell() + len(view)))
            file.write(view)
        return False


class _Copier(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, shared: list[Any], in_band: Callable[..., bool]) -> None:
        super().__init__(file, 5, in_band)
        self._shared = shared

    def persistent_id(self, item: Any) -> int | None:
        if isinstance(item, _SHARED) or (type(item) in (str, bytes) and len(item) > _LARGE_BYTES):
            self._shared.append(item)
            return len(self._shared) - 1
        return None


class _Reader(pickle.Unpickler):
    shared: list[Any]

    def persistent_load(self, place: int) -> Any:
        return self.shared[place]
