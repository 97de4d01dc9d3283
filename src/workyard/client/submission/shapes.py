"""Pickle arguments quickly when they differ from an earlier call's only in their numbers and text.

The *shape* of a call's arguments is the type of each object in their pickle, in order, with its classes,
functions and names of attributes. Slices of one table have one shape. Arguments of one shape need the same
code, and have their strings in the same places. That is worked out once, and later calls need a plain pickle.
"""

import pickle
from collections.abc import Callable, Collection
from typing import Any

from workyard.client.submission.strings import strings_in
from workyard.model.data import INLINE_LIMIT
from workyard.pickling import packed_text
from workyard.pickling.definitions import cloud
from workyard.pickling.definitions.homes import Key, is_class
from workyard.pickling.dumping import DEFINITIONS, SETS, Pieces, is_ordinary
from workyard.snapshot.arguments import PickledArguments, dump_arguments, values_in
from workyard.snapshot.reach import marked_names

_FIRST_PAUSE, _LONGEST_PAUSE = 4, 1024
"""In calls. A program whose shapes do not repeat is looked at less and less often."""


class _Tracer(pickle.Pickler):
    """Lists every object that it writes, with no Python call for each."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.sink = Pieces(INLINE_LIMIT)
        super().__init__(self.sink, 5, buffer_callback=self.sink.in_band)

    @property
    def persistent_id(self) -> Callable[[Any], None]:
        return self.objects.append


class _Shape:
    def __init__(self, objects: list[Any], strings: set[str], needs: frozenset[Key]) -> None:
        """`objects` are those of one call's pickle, and `strings` are all that its arguments hold."""
        self.needs = needs
        self._kinds: list[Any] = list(map(type, objects))
        self._text_places, self._fixed_places = list[int](), list[int]()
        for place, (item, kind) in enumerate(zip(objects, self._kinds, strict=True)):
            if item not in strings if kind is str else kind in DEFINITIONS or is_class(item):
                self._fixed_places.append(place)
            elif issubclass(kind, bytes | str) or packed_text.may_hide_text(kind):
                self._text_places.append(place)
        self._fixed = list(map(objects.__getitem__, self._fixed_places))

    def strings_in(self, objects: list[Any]) -> list[str] | None:
        """None if they have another shape."""
        if list(map(type, objects)) != self._kinds:
            return None
        if list(map(objects.__getitem__, self._fixed_places)) != self._fixed:
            return None
        return strings_in(map(objects.__getitem__, self._text_places))


class LastShape:
    """That of one function's calls."""

    def __init__(self) -> None:
        self._shape: _Shape | None = None
        self._pause = self._calls_left = _FIRST_PAUSE

    def pickle(self, call: Any, own: Collection[str]) -> PickledArguments | None:
        """What `dump_arguments` would give, with the strings too. None if the shape is new."""
        if self._calls_left > 0 or cloud.SENT_BY_VALUE:
            self._calls_left -= 1
            return None
        try:
            given = self._match(call, own)
        except Exception:
            given = None  # The full way may succeed, and otherwise says why not.
        self._pause = max(self._pause - 1, _FIRST_PAUSE) if given else min(2 * self._pause, _LONGEST_PAUSE)
        self._calls_left = 0 if given else self._pause
        return given

    def _match(self, call: Any, own: Collection[str]) -> PickledArguments | None:
        (tracer := _Tracer()).dump(call)
        if tracer.sink.buffers:
            return None
        objects, body, shape = tracer.objects, b"".join(tracer.sink.chunks), self._shape
        if shape and (strings := shape.strings_in(objects)) is not None and not marked_names(strings):
            return PickledArguments(body, [], shape.needs, strings=strings)
        self._shape = _learn(call, own, objects, body)
        return None


def _learn(call: Any, own: Collection[str], objects: list[Any], body: bytes) -> _Shape | None:
    """None unless the plain pickle `body` is all that such arguments need."""
    kinds, text = set(map(type, objects)), [it for it in objects if type(it) is str]
    # A set's order, and what `@name` refers to, may differ from one call to the next.
    if not all(map(is_ordinary, kinds)) or kinds & SETS or marked_names(text):
        return None
    full = dump_arguments(call, own, _unused, _unused)
    return _Shape(objects, set(strings_in(values_in(call))), full.needs) if full.body == body else None


def _unused(_: Any) -> Any:
    raise TypeError("small and ordinary arguments hold no blob and no future")
