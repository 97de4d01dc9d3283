"""Pickle a raised exception whatever it holds. A value that cannot travel is replaced by its text."""

import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import cloudpickle

from workyard.pickling import exception_fields
from workyard.pickling.dumping import ResultPickler
from workyard.pickling.loading import ATOMS

_DEPTH_SEARCHED = 5


class LeftBehind:
    """Prints as the value did, so that the exception's message stays the same."""

    def __init__(self, value: object) -> None:
        self._str, self._repr = _text(str, value), _text(repr, value)

    def __str__(self) -> str:
        return self._str

    def __repr__(self) -> str:
        return self._repr


def _text(show: Callable[[object], str], value: object) -> str:
    try:
        return show(value)
    except Exception:
        return object.__repr__(value)


def can_copy(value: object) -> bool:
    """Whether it pickles and loads again, leaving aside definitions and the other exceptions within it."""
    aside: list[object] = []

    class Writer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> int | None:
            is_other = isinstance(item, BaseException) and item is not value
            if is_other or isinstance(item, type | types.FunctionType | types.ModuleType):
                aside.append(item)
                return len(aside) - 1
            return None

    class Reader(pickle.Unpickler):
        def persistent_load(self, place: int) -> object:
            return aside[place]

    file = io.BytesIO()
    try:
        Writer(file, 5).dump(value)
        file.seek(0)
        Reader(file).load()
    except Exception:
        return False
    return True


class SalvagingPickler(ResultPickler):
    def __init__(self, can_travel: Callable[[object], bool]) -> None:
        super().__init__()
        self._can_travel = can_travel

    def reducer_override(self, item: Any) -> Any:
        if not isinstance(item, BaseException):
            return super().reducer_override(item)
        if exception_fields.has_own_pickling(type(item)) and self._can_travel(item):
            return exception_fields.reduce(item)
        return exception_fields.reduce_by_fields(item, self._salvage)

    def _salvage(self, value: Any, depth: int = 0) -> Any:
        if type(value) in ATOMS or isinstance(value, BaseException) or self._can_travel(value):
            return value
        if depth < _DEPTH_SEARCHED and type(value) in (tuple, list):
            return type(value)(self._salvage(item, depth + 1) for item in value)
        if depth < _DEPTH_SEARCHED and type(value) is dict:
            return {
                self._salvage(key, depth + 1): self._salvage(item, depth + 1) for key, item in value.items()
            }
        return LeftBehind(value)
